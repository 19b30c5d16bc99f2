"""Counts the evaluations that a solver needs on a constrained problem, in any form.

An evaluation is a distinct point. A solver is a function of a simulator, a design, a budget and a
seed. The simulator gives the value, the inequalities and the equalities of a flat vector.
"""

import contextlib
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import popem
from harness import Finished, Problem, distortion
from scipy import optimize

#: A peer's point may break a constraint by this much. popem's may break an equality only.
SLACK = 1e-6


class Design(NamedTuple):
    outputs: Callable
    #: `Reals`, or a dict of `Integers` under "whole" and `Reals` under "real".
    space: Any
    least: float
    x0: Any = None

    def bounds(self):
        parts = self.space.values() if isinstance(self.space, dict) else [self.space]
        return [
            np.concatenate([getattr(part, end) for part in parts]) for end in ("lower", "upper")
        ]


def evaluations(solver, design, form, budget, seed):
    """Until a feasible point is within 1e-4 of the optimum, or 1e-3 under rounding or noise.

    It is infinite if none is. Constraints are rounded as the value is, but not bent or noisy.
    """
    size = abs(design.least) or 1
    goal = design.least + size * (1e-3 if form in ("rounded", "noisy") else 1e-4)
    distort = distortion(form, Problem(None, None), seed)
    if form == "bent":

        def distort(value):
            return math.asinh((value - design.least) / size)

    known, solved = {}, []
    slack = 0 if getattr(solver, "func", solver) is ours else SLACK

    def simulate(x):
        if (key := x.tobytes()) not in known:
            if len(known) >= budget:
                raise Finished
            value, *both = design.outputs(x)
            below, equal = both = [np.asarray(each, float) for each in both]
            if value <= goal and (below <= slack).all() and (abs(equal) <= SLACK).all():
                solved.append(len(known) + 1)
                raise Finished
            if form in ("float32", "rounded"):
                both = [np.array([distort(each) for each in part]) for part in both]
            known[key] = distort(value), *both
        return known[key]

    with contextlib.suppress(Finished), warnings.catch_warnings(action="ignore"):
        solver(simulate, design, budget, seed)
    return solved[0] if solved else math.inf


def ours(simulate, design, budget, seed, **keywords):
    def objective(x):
        is_mixed = isinstance(x, dict)
        return popem.Output(*simulate(np.append(x["whole"], x["real"]) if is_mixed else x))

    popem.minimize(objective, design.space, x0=design.x0, max_evals=budget, seed=seed, **keywords)


def _restarted(simulate, design, seed, descend):
    """Descends in the unit box, with a scaled objective: from popem's start, then at random."""
    rng, (lower, upper) = np.random.default_rng(seed), design.bounds()

    def outputs(u):
        return simulate(lower + np.clip(u, 0, 1) * (upper - lower))

    start = rng.uniform(0.45, 0.55, len(lower))
    start = start if design.x0 is None else (design.x0 - lower) / (upper - lower)
    while True:
        value, below, equal = outputs(start)
        size = abs(value) if 0 < abs(value) < np.inf else 1
        constraints = [{"type": "ineq", "fun": lambda u: -outputs(u)[1]}] * (len(below) > 0)
        constraints += [{"type": "eq", "fun": lambda u: outputs(u)[2]}] * (len(equal) > 0)
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):
            descend(lambda u, size=size: outputs(u)[0] / size, start, constraints)
        start = rng.random(len(lower))


def slsqp(simulate, design, budget, seed, step=1.49e-8):
    def descend(objective, start, constraints):
        keywords = {"bounds": [(0, 1)] * len(start), "constraints": constraints}
        options = {"ftol": 1e-10, "eps": step}
        optimize.minimize(objective, start, method="SLSQP", options=options, **keywords)

    _restarted(simulate, design, seed, descend)


def coarse_slsqp(simulate, design, budget, seed):
    """Its differences take a step that suits values with few digits."""
    slsqp(simulate, design, budget, seed, step=1e-3)


def cobyqa(simulate, design, budget, seed):
    def descend(objective, start, constraints):
        keywords = {"bounds": [(0, 1)] * len(start), "constraints": constraints}
        options = {"initial_tr_radius": 0.2, "final_tr_radius": 1e-8}
        optimize.minimize(objective, start, method="COBYQA", options=options, **keywords)

    _restarted(simulate, design, seed, descend)


def cma_lagrangian(simulate, design, budget, seed):
    import cma

    seeds = iter(range(1000 * seed + 1, 10**9))

    def descend(objective, start, constraints):
        def limits(u):
            rows = [(each["fun"](u), each["type"] == "eq") for each in constraints]
            return np.concatenate([abs(row) - SLACK if is_eq else -row for row, is_eq in rows])

        options = {"verbose": -9, "verb_log": 0, "bounds": [0, 1], "seed": next(seeds)}
        lagrangian = cma.ConstrainedFitnessAL(objective, limits, logging=0, archives=())
        cma.fmin2(lagrangian, start, 0.2, options, callback=lagrangian.update)

    _restarted(simulate, design, seed, descend)


def scipy_evolution(simulate, design, budget, seed):
    """It starts again whenever its population has converged."""
    rng, bounds = np.random.default_rng(seed), optimize.Bounds(*design.bounds())
    limits = optimize.NonlinearConstraint(lambda x: simulate(x)[1], -np.inf, 0)
    is_whole = np.arange(len(bounds.lb)) < design.space["whole"].n
    keywords = {"integrality": is_whole, "constraints": limits, "tol": 1e-6, "polish": False}
    while True:
        optimize.differential_evolution(lambda x: simulate(x)[0], bounds, rng=rng, **keywords)
