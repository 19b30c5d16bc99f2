"""Markov chain Monte Carlo."""

from ._chains import Chains, ConvergenceWarning
from ._sample import sample

__all__ = ["Chains", "ConvergenceWarning", "sample"]
