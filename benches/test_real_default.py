"""The default on reals and mixed spaces, in every form. Nothing here was used in tuning.

The peers' results do not depend on popem and take long, so they are kept in `.peers_cache`.
"""

import functools
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import model_tuning
import numpy as np
import popem
import pytest
import real_families as families
import real_solvers as solvers
from harness import FORMS, chance_of_beating, geometric_mean, in_parallel, run

FUNCTIONS = range(1, 25)
TARGETS = np.logspace(2, -8, 51)
pytestmark = pytest.mark.filterwarnings("ignore")


def regrets_of(solver, make, key, form, budgets, seed, enough=-np.inf):
    """The regret at each budget of the problem `make(*key)`, from one run."""
    trace = run(getattr(solvers, solver), make(*key), form, budgets[-1], seed, enough)
    return [*map(trace.regret_after, budgets[:-1]), trace.regret]


remembered = joblib.Memory(Path(__file__).parent / ".peers_cache", verbose=0).cache(regrets_of)


def _regrets(solver, *arguments):
    return (regrets_of if solver == "ours" else remembered)(solver, *arguments)


def regrets(solver, make, cases, form, budgets, enough=-np.inf):
    """A row for each case, which is a problem's key and a seed."""
    runs = [(solver, make, key, form, budgets, seed, enough) for key, seed in cases]
    return in_parallel(_regrets, runs)


def bbob_cases(n, instances):
    return [((f, i, n), 4 * f + i) for i in instances for f in FUNCTIONS]


@pytest.mark.parametrize("n", [2, 5, 10])
def test_small_budgets(target, n):
    """`Bo` is so slow that it runs on one of the three instances at n=5, and not at all at 10."""
    cases, budgets = bbob_cases(n, [11, 12, 13]), [6 * n, 20 * n]
    peers = {"cobyqa": cases, "tpe": cases, "genoxide_bo": cases[: {2: 72, 5: 24, 10: 0}[n]]}
    for form in FORMS:
        ours = np.hstack([regrets("ours", families.bbob, cases, form, [b]) for b in budgets])
        ratios = {
            peer: geometric_mean(ours[: len(own)], axis=0)
            / geometric_mean(regrets(peer, families.bbob, own, form, budgets), axis=0)
            for peer, own in peers.items()
            if own
        }
        for i, bound in enumerate([1, 0.5]):
            best = max(ratios, key=lambda peer: ratios[peer][i])
            work = f"BBOB, n={n}, {budgets[i]} evaluations, {form}: regret, x the best peer's"
            target(work, ratios[best][i], "<=", bound, best)


def test_model_tuning(target):
    names = model_tuning.REPORTING
    cases, budgets = list(itertools.product(zip(names), range(8))), [30, 50, 100, 300]
    ours, theirs = (
        regrets(solver, model_tuning.task, cases, "exact", budgets).reshape(len(names), -1, 4)
        for solver in ("ours", "tpe")
    )
    for mine, peer, bound in [(0, 0, 0.65), (2, 2, 0.65), (3, 3, 0.65), (1, 2, 0.5)]:
        chances = list(map(chance_of_beating, ours[:, :, mine], theirs[:, :, peer]))
        target(
            f"Tuning, {budgets[mine]} evaluations: chance of beating TPE's {budgets[peer]}",
            np.mean(chances),
            ">=",
            bound,
            ", ".join(f"{name} {chance:.2f}" for name, chance in zip(names, chances, strict=True)),
        )


def solves_more_wild(index, form, seed):
    problem = families.more_wild()[index]
    enough = 1e-3 * problem.scale
    return run(solvers.ours, problem, form, 10 * (problem.space.n + 1), seed).regret <= enough


@pytest.mark.parametrize(("form", "bound"), list(zip(FORMS, [38, 35, 35, 0, 0], strict=True)))
def test_more_wild(target, form, bound):
    count = len(families.more_wild())
    solved = in_parallel(solves_more_wild, itertools.product(range(count), [form], range(6)))
    work = f"Moré-Wild within 10(n+1), {form}: solved of {count}"
    target(work, solved.sum() / 6, ">=" if bound else None, bound)


@pytest.mark.parametrize("form", ["exact", "rounded", "noisy"])
def test_ode_fits(target, form):
    cases = list(itertools.product(zip(families.ODE_FITS), range(3)))
    ours, theirs = (
        geometric_mean(regrets(solver, families.ode_fit, cases, form, [200]), 1e-6)
        for solver in ("ours", "cobyqa")
    )
    target(f"ODE fits at rtol 1e-3, 200 evaluations, {form}: regret, x COBYQA's", ours / theirs)


def bbob_shares(solver, n, instances, form, budgets):
    found = regrets(solver, families.bbob, bbob_cases(n, instances), form, budgets, TARGETS[-1])
    return (found[:, :, None] <= TARGETS).mean(axis=(0, 2))


def test_large_budgets(target):
    for budget, bound in [(1000, 0.45), (10_000, 0.75), (100_000, 0.91)]:
        (exact,), (bent,) = (
            bbob_shares("ours", 10, range(11, 17), form, [budget]) for form in ("exact", "bent")
        )
        work = f"BBOB, n=10, {budget:,} evaluations"
        target(f"{work}: share of targets", exact, ">=", bound)
        target(f"{work}, bent: share of targets", bent, ">=", round(exact - 0.04, 3))


@pytest.mark.parametrize(
    ("n", "form"), [*((n, "exact") for n in (2, 5, 20, 40)), *((5, form) for form in FORMS[1:])]
)
def test_shares_against_cma(target, n, form):
    (ours,), (theirs,) = (bbob_shares(s, n, [11], form, [1000 * n]) for s in ("ours", "cma_es"))
    work = f"BBOB, n={n}, {1000 * n:,} evaluations, {form}: share, against cma's"
    target(work, ours, ">=", round(theirs, 3))


def unlimited_run(name, seed):
    problem = families.unlimited()[name]
    result = popem.minimize(problem.loss, problem.space, x0=problem.x0, seed=seed)
    return result.stop == "converged", not result.fun <= 1e-6 * problem.scale, result.nfev


def test_converged_is_earned(target):
    names = list(families.unlimited())
    runs = in_parallel(unlimited_run, itertools.product(names, range(20))).reshape(-1, 20, 3)
    wrong = (runs[:, :, 0] * runs[:, :, 1]).sum(axis=1)
    target(
        f'No limit, {len(names)} fits and wide boxes: share "converged" on a wrong answer',
        wrong.sum() / runs[:, :, 0].size,
        "<",
        0.01,
        f"{np.median(runs[:, :, 2]):,.0f} evaluations in the median"
        + "".join(f"; {name} {count}" for name, count in zip(names, wrong, strict=True) if count),
    )


@pytest.mark.parametrize(
    ("name", "make", "key"),
    [
        ("Rosetta", families.trajectory, "Rosetta"),
        ("Cassini2", families.trajectory, "Cassini2"),
        ("FM sound", families.cec2011, 1),
    ],
)
def test_against_arrde(target, name, make, key):
    cases = [((key,), seed) for seed in range(21)]
    ours, theirs = (
        np.median(regrets(solver, make, cases, "exact", [30_000])) for solver in ("ours", "arrde")
    )
    work = f"{name}, 30,000 evaluations: median value, against ARRDE's"
    target(work, round(ours, 3), "<=", round(theirs, 3))


@pytest.mark.parametrize("make", [families.network, families.chain])
@pytest.mark.parametrize(
    ("n", "form"), [*((1050, form) for form in FORMS), (10_500, "exact"), (105_000, "exact")]
)
def test_many_variables(target, n, make, form):
    """Larger budgets would take hours at the larger sizes."""
    budgets = [b for b in (n // 10, n, 20 * n) if b * n < 1.2e9]
    ours, theirs = (
        regrets(solver, make, [((n, 0), 0)], form, budgets)[0] for solver in ("ours", "separable")
    )
    target(
        f"{make.__name__}, n={n:,}, {form}: worst regret, x separable CMA-ES's",
        (ours.clip(1e-12) / theirs.clip(1e-12)).max(),
        "<=",
        1,
        ", ".join(
            f"{a:.3g} against {b:.3g} at {budget:,}"
            for a, b, budget in zip(ours, theirs, budgets, strict=True)
        ),
    )


#: BBOB's sphere, attractive sector, Rosenbrock, ellipsoid, bent cigar, sharp ridge and powers.
UNIMODAL = [1, 6, 9, 10, 12, 13, 14]


def rounds(is_ours, function, batch_size, seed):
    problem = families.bbob(function, 11 + seed, 10)
    solver = solvers.ours if is_ours else solvers.cma_es

    def batched(*arguments):
        return solver(*arguments, batch_size=batch_size)

    return len(run(batched, problem, "exact", 200_000, seed, 1e-4).seen) / batch_size


@pytest.mark.parametrize("batch_size", [8, 32, 128])
def test_rounds(target, batch_size):
    runs = in_parallel(rounds, itertools.product([True, False], UNIMODAL, [batch_size], range(3)))
    ours, theirs = geometric_mean(runs.reshape(2, -1), axis=1)
    work = f"Batches of {batch_size}, unimodal BBOB, n=10: rounds to 1e-4, x cma's"
    target(work, ours / theirs, "<", 1, f"{ours:.0f} against {theirs:.0f}")


def test_uneven_workers(target):
    """Durations are log-normal with a mean of 20 ms. One worker's time follows from its count."""
    rng, gains = np.random.default_rng(0), []
    for function in [*UNIMODAL, 7, 17]:
        problem = families.bbob(function, 11, 10)

        def sleeping(x, problem=problem):
            time.sleep(0.02 * rng.lognormal(-0.125, 0.5))
            return problem.loss(x)

        keywords = {"target": problem.least + 1e-2, "max_evals": 100_000}
        alone = [popem.minimize(problem.loss, problem.space, seed=s, **keywords) for s in range(5)]
        with ThreadPoolExecutor(32) as executor:
            started = time.perf_counter()
            popem.minimize(sleeping, problem.space, executor=executor, seed=0, **keywords)
            seconds = time.perf_counter() - started
        gains.append(0.02 * np.median([result.nfev for result in alone]) / seconds)
    work = "32 workers, uneven durations, BBOB, n=10: the target, x sooner than on one"
    target(work, geometric_mean(gains), ">=", 10, ", ".join(f"{gain:.1f}" for gain in gains))


def test_own_time(race, target):
    problem = families.bbob(15, 11, 5)

    def timed(solver):
        return lambda seed: len(run(solver, problem, "exact", 100, seed).seen)

    work = "Own time in a run of 100, n=5: x `Bo`"
    race(work, timed(solvers.ours), timed(solvers.genoxide_bo), 25, rounds=3)
    for n, budget in itertools.product([2, 10, 40], [100, 100_000]):
        problem, times = families.bbob(15, 11, n), []
        for seed in range(3):
            started = time.perf_counter()
            popem.minimize(problem.loss, problem.space, max_evals=budget, seed=seed)
            times.append((time.perf_counter() - started) / budget * 1e6)
        work = f"Time an evaluation in a run of {budget:,}, BBOB f15 included, n={n}: µs"
        target(work, min(times), "<" if budget == 100 else None, 1000)


@pytest.mark.parametrize("method", [None, "trust-region", "bayesian", "de"])
def test_interfaces(target, method):
    def by_hand(loss, space, **keywords):
        search = popem.Optimizer(space, direction="minimize", **keywords)
        while len(points := search.ask()):
            search.tell(points, loss(points))

    def bumpy(x):
        return (np.abs(x - 1) + np.cos(3 * x)).sum(axis=-1)

    calls = {"per point": popem.minimize, "ask/tell": by_hand}
    calls["vectorized"] = functools.partial(popem.minimize, vectorized=True)
    times = {}
    for (name, call), n in itertools.product(calls.items(), [3, 30]):
        started = time.perf_counter()
        call(bumpy, popem.Reals(n, lower=-5, upper=5), method=method, max_evals=100, seed=0)
        times[f"{name} n={n}"] = (time.perf_counter() - started) * 1e4
    target(
        f"`{method or 'default'}`, a run of 100: worst time an evaluation, µs",
        max(times.values()),
        "<",
        1000,
        ", ".join(f"{name}: {time:.0f}" for name, time in times.items()),
    )
