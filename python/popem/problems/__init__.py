"""Objectives that run in the core, without the GIL.

Each has a `space`, a `direction` and an `optimum` (None where it is unknown), and can be called
on a point or on a batch.
"""

from ._base import Problem
from ._classic import NK, FourPeaks, LeadingOnes, OneMax, SixPeaks, Trap
from ._knapsack import Knapsack
from ._maxsat import MaxSAT
from ._pairwise import QUBO, Ising, MaxCut
from ._tour import TSP

__all__ = [
    "NK",
    "QUBO",
    "TSP",
    "FourPeaks",
    "Ising",
    "Knapsack",
    "LeadingOnes",
    "MaxCut",
    "MaxSAT",
    "OneMax",
    "Problem",
    "SixPeaks",
    "Trap",
]
