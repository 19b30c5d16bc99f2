"""Runs any solver on any problem, in each form that real objectives take, and scores true values.

A solver is a function of an objective, a problem, a budget and a seed. It may return its answer;
if it does not, its answer is the point that looked best.
"""

import contextlib
import math
import multiprocessing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

FORMS = ("exact", "float32", "rounded", "noisy", "bent")


class Problem(NamedTuple):
    loss: Callable
    #: A space of popem, or a dict of spaces of one variable each.
    space: Any
    #: The lowest loss, or a bound below it.
    least: float = 0.0
    x0: Any = None
    #: A typical distance above `least`, which keeps the bent forms within the range of floats.
    scale: float = 1.0
    #: The function whose squares add up to the loss, if it is such a sum.
    residuals: Callable | None = None


def distortion(form, problem, seed):
    """The function from a true value to what the objective returns in this form."""
    rng, least = np.random.default_rng([seed, 13]), problem.least
    bends = [
        lambda f: math.log1p(max(f - least, 0)),
        lambda f: min(f - least + 1, 1e100) ** 3,
        lambda f: math.expm1(min((f - least) / problem.scale, 300)) + (f - least) / problem.scale,
    ]
    return {
        "exact": float,
        "float32": lambda f: float(np.float32(min(f, 3e38))),
        "rounded": lambda f: float(f"{f:.4g}"),
        "noisy": lambda f: f * (1 + 0.001 * rng.normal()),
        "bent": bends[seed % 3],
    }[form]


class Finished(Exception):
    pass


class Run(NamedTuple):
    #: The true loss of the answer above `least`, and of each evaluation in turn.
    regret: float
    regrets: np.ndarray
    #: What the solver was told for each.
    seen: np.ndarray

    def regret_after(self, evaluations):
        """That of the point that looked best by then."""
        return self.regrets[np.nan_to_num(self.seen[:evaluations], nan=np.inf).argmin()]


def run(solver, problem, form, budget, seed, enough=-np.inf):
    """The run ends early once a true regret is at most `enough`."""
    distort, regrets, seen = distortion(form, problem, seed), [], []

    def objective(x):
        if len(seen) >= (budget or math.inf):
            raise Finished
        with np.errstate(all="ignore"):
            value = float(problem.loss(x))
        regrets.append(value - problem.least)
        seen.append(distort(value))
        if regrets[-1] <= enough:
            raise Finished
        return seen[-1]

    answer = None
    with contextlib.suppress(Finished):
        answer = solver(objective, problem, budget, seed)
    trace = Run(math.nan, np.array(regrets), np.array(seen))
    if answer is None:
        return trace._replace(regret=trace.regret_after(len(seen)))
    return trace._replace(regret=problem.loss(answer) - problem.least)


def run_on_residuals(solver, problem, form, budget, seed, enough=-np.inf):
    """The true regret of each evaluation of a solver that sees each residual in this form."""
    distort, regrets = distortion(form, problem, seed), []

    def residuals(x):
        if len(regrets) >= (budget or math.inf):
            raise Finished
        with np.errstate(all="ignore"):
            values = problem.residuals(x)
            regrets.append(values @ values - problem.least)
            if regrets[-1] <= enough:
                raise Finished
            return values if form == "exact" else np.array([distort(each) for each in values])

    with contextlib.suppress(Finished):
        solver(residuals, problem, budget, seed)
    return np.array(regrets)


def in_parallel(function, arguments):
    with multiprocessing.Pool() as pool:
        return np.array(pool.starmap(function, arguments, 1))


def geometric_mean(regrets, floor=1e-3, axis=None):
    return np.exp(np.log(np.maximum(regrets, floor)).mean(axis=axis))


def chance_of_beating(ours, theirs):
    """Over all pairs of runs; a tie counts half."""
    return np.mean(np.sign(np.subtract.outer(theirs, ours))) / 2 + 0.5
