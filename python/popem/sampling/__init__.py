"""Markov chain Monte Carlo, and the probabilities of rare events."""

from ._chains import Chains, ConvergenceWarning
from ._rare import RareEvent, rare_event
from ._sample import sample

__all__ = ["Chains", "ConvergenceWarning", "RareEvent", "rare_event", "sample"]
