"""Constraints and least squares, beside the best local solvers. Nothing here was used in tuning.

The peers' results do not depend on popem and take long, so they are kept in `.peers_cache`.
"""

from pathlib import Path

import constrained_harness as solvers
import joblib
import pytest
from constrained_families import FAMILIES, design
from harness import in_parallel

pytestmark = pytest.mark.filterwarnings("ignore")
BUDGETS = {"engineering": 10_000, "CEC 2006": 10_000, "bbob-constrained": 3000, "integers": 100_000}


def needed(solver, family, key, form, seed):
    problem = design(family, key)
    return solvers.evaluations(getattr(solvers, solver), problem, form, BUDGETS[family], seed)


remembered = joblib.Memory(Path(__file__).parent / ".peers_cache", verbose=0).cache(needed)


def _needed(solver, *arguments):
    return (needed if solver == "ours" else remembered)(solver, *arguments)


def counts(solver, family, form, seeds):
    """A row for each problem, and a column for each seed."""
    runs = [(solver, family, key, form, seed) for key in FAMILIES[family] for seed in range(seeds)]
    return in_parallel(_needed, runs).reshape(-1, seeds)
