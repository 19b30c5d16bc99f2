"""Constraints and least squares, beside the best local solvers. No constant was tuned on these.

The peers' results do not depend on popem and take long, so they are kept in `.peers_cache`.
"""

import contextlib
import functools
import time
from pathlib import Path

import constrained_harness as solvers
import joblib
import nist
import numpy as np
import popem
import pytest
import real_families
import real_solvers
from conftest import duration
from constrained_families import FAMILIES, design
from harness import FORMS, Finished, geometric_mean, in_parallel, run_on_residuals
from scipy import optimize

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


def mean_and_solved(family, needs):
    """A run that fails counts as twice the budget."""
    solved = np.isfinite(needs).mean(axis=1).sum()
    return geometric_mean(np.minimum(needs, 2 * BUDGETS[family])), solved


@pytest.mark.parametrize("family", ["engineering", "CEC 2006", "bbob-constrained"])
@pytest.mark.parametrize("form", FORMS)
def test_designs(target, family, form):
    """COBYQA and cma are so slow that they get one seed."""
    peers = {"slsqp": 5} if form in ("exact", "bent") else {"coarse_slsqp": 5}
    peers |= {"cobyqa": 1, "cma_lagrangian": 1} if form in ("float32", "rounded") else {}
    theirs = {
        peer: mean_and_solved(family, counts(peer, family, form, seeds))
        for peer, seeds in peers.items()
    }
    mean, solved = mean_and_solved(family, counts("ours", family, form, 11))
    best, most = min(theirs, key=theirs.get), max(each[1] for each in theirs.values())
    bound = {"exact": 1, "float32": 0.5, "rounded": 0.5}.get(form)
    detail = f"{mean:,.0f} against {theirs[best][0]:,.0f} of `{best}`"
    work = f"{family}, {form}"
    target(
        f"{work}: evaluations, x the best peer's",
        mean / theirs[best][0],
        bound and "<=",
        bound,
        detail,
    )
    least = {"float32": most, "rounded": most, "exact": 20 if family == "CEC 2006" else None}.get(
        form
    )
    detail = f"the best peer solves {most:.3g}"
    target(
        f"{work}: solved of {len(FAMILIES[family])}",
        solved,
        least and ">=",
        least and round(least, 1),
        detail,
    )


def test_integers(target):
    ours, theirs = (
        np.median(np.minimum(counts(solver, "integers", "exact", seeds), BUDGETS["integers"]), 1)
        for solver, seeds in [("ours", 11), ("scipy_evolution", 5)]
    )
    for name, mine, peer in zip(FAMILIES["integers"], ours, theirs, strict=True):
        work = f"With integers, {name}: evaluations, x differential evolution's"
        target(work, mine / peer, "<=", 0.1, f"{mine:,.0f} against {peer:,.0f}")


@pytest.mark.parametrize("method", ["cma-es", "de"])
def test_named_methods(target, method):
    solver = functools.partial(solvers.ours, method=method)
    runs = [(solver, key, seed) for key in FAMILIES["CEC 2006"] for seed in range(3)]
    solved = np.isfinite(in_parallel(_cec_needs, runs)).sum() / 3
    target(f"`{method}` on CEC 2006: solved of 21 in 10,000", solved)


def _cec_needs(solver, key, seed):
    return solvers.evaluations(solver, design("CEC 2006", key), "exact", 10_000, seed)


def fit_needs(solver, problem, form, budget, seed, enough):
    regrets = run_on_residuals(getattr(real_solvers, solver), problem, form, budget, seed, enough)
    return len(regrets) if regrets[-1] <= enough else np.inf


@pytest.mark.parametrize("form", FORMS[:4])
def test_more_wild_residuals(target, form):
    def solved(solver, seed):
        problems = real_families.more_wild()
        needs = (
            fit_needs(solver, p, form, 10 * (p.space.n + 1), seed, 1e-3 * p.scale) for p in problems
        )
        return sum(map(np.isfinite, needs))

    work = f"`least_squares`, Moré-Wild within 10(n+1), {form}: solved of 53"
    ours = np.mean([solved("our_fit", seed) for seed in range(5)])
    target(work, ours, ">=", 50, f"DFO-LS {solved('dfols', 0)}")


@pytest.mark.parametrize("name", real_families.ODE_FITS)
def test_ode_residuals(target, name):
    """The goal is twice the least loss that the loose solver allows, or 1e-4."""
    problem = real_families.ode_fit(name)
    least = run_on_residuals(real_solvers.dfols, problem, "exact", 1000, 0).min()
    ours, theirs = (
        np.median(
            [fit_needs(solver, problem, "exact", 1000, s, max(2 * least, 1e-4)) for s in range(7)]
        )
        for solver in ("our_fit", "dfols")
    )
    work = f"`least_squares`, ODE fit, {name}: evaluations, x DFO-LS's"
    target(work, ours / theirs, "<", 1, f"{ours:.0f} against {theirs:.0f}")


def _nist_fit(key, seed):
    """The absolute allowance is for Lanczos1, whose sum of 1e-25 is within reach of rounding."""
    problem = nist.regressions()[key]
    fit = popem.least_squares(problem.residuals, x0=problem.x0, seed=seed)
    return fit.success and fit.fun <= problem.least * (1 + 1e-9) + 1e-27, fit.nfev


def test_nist(target):
    results = in_parallel(
        _nist_fit, [(key, seed) for key in nist.regressions() for seed in range(2)]
    )
    work = "`least_squares`, NIST from both starts, no limit: certified, of 54"
    detail = f"median {np.median(results[:, 1]):,.0f} evaluations"
    target(work, results[:, 0].sum() / 2, ">=", 54, detail)


def own_time(solve, function):
    """The seconds an evaluation that `solve` spends outside `function`."""
    inside = []

    def timed(x):
        started = time.perf_counter()
        outputs = function(x)
        inside.append((x.tobytes(), time.perf_counter() - started))
        if len(inside) >= 10_000:
            raise Finished
        return outputs

    started = time.perf_counter()
    with contextlib.suppress(Finished):
        solve(timed)
    return (time.perf_counter() - started - sum(each for _, each in inside)) / len(dict(inside))


def _compare_times(target, work, ours, theirs, function):
    pairs = [
        [own_time(functools.partial(solve, seed=seed), function) for solve in (ours, theirs)]
        for seed in range(3)
    ]
    mine, peer = np.min(pairs, axis=0)
    target(work, peer / mine, ">=", 20, f"{duration(mine)} against {duration(peer)}")


@pytest.mark.parametrize("number", [6, 4, 7, 19])
def test_own_time_under_constraints(target, number):
    problem = design("CEC 2006", number)

    def solve(solver, timed, seed):
        solvers.evaluations(
            solver, problem._replace(outputs=timed, least=-1e300), "exact", 200, seed
        )

    work = f"Own time in a run of 200, g{number:02}, n={problem.space.n}: x COBYQA"
    both = (functools.partial(solve, solver) for solver in (solvers.ours, solvers.cobyqa))
    _compare_times(target, work, *both, problem.outputs)


def _curve(count):
    times = np.linspace(0, 10, count)
    data = (
        3 * np.exp(-times / 2) + np.sin(2 * times) + np.random.default_rng(0).normal(0, 0.01, count)
    )

    def residuals(p):
        return p[0] * np.exp(-p[1] * times) + p[2] * np.sin(p[3] * times) + p[4] - data

    return real_families.squares(residuals, popem.Reals(5), np.array([2, 1, 1.2, 1.9, 0.5]))


def _valleys(n):
    def residuals(x):
        return np.r_[10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]]

    return real_families.squares(residuals, popem.Reals(n), np.tile([-1.2, 1], n // 2))


@pytest.mark.parametrize(
    ("make", "size"), [(_valleys, 2), (_curve, 50), (_valleys, 50), (_curve, 100_000)]
)
def test_own_time_on_residuals(target, make, size):
    problem = make(size)
    budget, count = 10 * (problem.space.n + 1), len(problem.residuals(problem.x0))
    both = (
        functools.partial(solver, problem=problem, budget=budget)
        for solver in (real_solvers.our_fit, real_solvers.dfols)
    )
    work = f"Own time in a run of {budget}, n={problem.space.n}, {count:,} residuals: x DFO-LS"
    _compare_times(target, work, *both, problem.residuals)


def _crowded(n, count):
    """A quartic bowl under curved constraints, of which about half are active."""
    rng = np.random.default_rng(0)
    matrix, centre, weights = rng.normal(size=(count, n)), rng.normal(size=n), 10 ** rng.random(n)

    def objective(x):
        return (x - centre) ** 2 @ weights + 0.1 * ((x - centre) ** 4).sum(axis=-1)

    return objective, lambda x: x @ matrix.T + 0.05 * (x * x).sum(axis=-1, keepdims=True) - 1


def test_two_hundred_variables_and_constraints(target):
    objective, limits = _crowded(200, 200)
    constraints = {"type": "ineq", "fun": lambda x: -limits(x)}
    options = {"ftol": 1e-10, "maxiter": 500}
    peer = optimize.minimize(objective, np.zeros(200), constraints=constraints, options=options)
    started = time.perf_counter()
    keywords = {"constraints": limits, "target": peer.fun * (1 + 1e-4), "max_evals": 20_000}
    result = popem.minimize(objective, [(-5, 5)] * 200, seed=0, **keywords)
    detail = f"{result.nfev:,} evaluations; SLSQP ends after {peer.nfev:,}"
    work = "200 variables and 200 constraints, to 1e-4: seconds"
    target(work, time.perf_counter() - started if result.success else np.inf, "<", 60, detail)


def test_constraints_through_each_interface(target):
    def by_hand(objective, space, **keywords):
        search = popem.Optimizer(space, direction="minimize", **keywords)
        while len(points := search.ask()):
            search.tell(points, objective(points))

    def through_scipy(objective, space, constraints, max_evals, seed):
        limits = optimize.NonlinearConstraint(constraints, -np.inf, 0)
        keywords = {"bounds": space, "constraints": limits, "method": popem.scipy_method}
        options = {"max_evals": max_evals, "seed": seed}
        optimize.minimize(objective, np.ones(len(space)), options=options, **keywords)

    calls = {"per point": popem.minimize, "ask/tell": by_hand, "SciPy": through_scipy}
    calls["vectorized"] = functools.partial(popem.minimize, vectorized=True)
    calls["`keep_feasible`"] = functools.partial(popem.minimize, keep_feasible=True)
    for n in 3, 30:
        (objective, limits), times = _crowded(n, n), {}
        for name, call in calls.items():
            started = time.perf_counter()
            call(objective, [(-5, 5)] * n, constraints=limits, max_evals=500, seed=0)
            times[name] = (time.perf_counter() - started) / 500 * 1e6
        detail = ", ".join(f"{name} {each:.0f}" for name, each in times.items())
        work = f"A run of 500, {n} variables and constraints: worst time an evaluation, µs"
        target(work, max(times.values()), detail=detail)
