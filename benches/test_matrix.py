"""No slow corner: each method, through each interface, at three sizes.

A row's figure is its worst ratio. Python objectives hand out ready-made values on both sides, so
their own time is left out; on bits both sides hand over int64 rows, the default.
"""

import os
import subprocess
import sys
import time
from functools import cache, partial

import genoxide
import numba
import numpy as np
import popem
import pytest
from numba import types
from popem import baselines, methods, models, problems

POPULATION, GENERATIONS = 200, 20
VALUES = np.random.default_rng(0).random(10**4)
FLOATS = VALUES.tolist()
# A method's preset and its NumPy baseline.
BIT_METHODS = {
    "umda": (methods.UMDA, baselines.umda),
    "pbil": (methods.PBIL, partial(baselines.umda, learning_rate=0.1)),
    "cross-entropy": (methods.CrossEntropy, partial(baselines.umda, keep=0.1, learning_rate=0.7)),
    "mixture": (partial(methods.Mixture, 5), baselines.mixture),
    "mimic": (methods.MIMIC, partial(baselines.tree, chain=True)),
    "tree": (methods.DependencyTree, baselines.tree),
    "ga": (methods.GeneticAlgorithm, baselines.ga),
    "hill-climbing": (methods.HillClimbing, partial(baselines.ga, crossover=None)),
}
REAL_METHODS = [None, "cma-es", "one-plus-one", "gaussian-adaptation", "xnes", "ga", "annealing"]
REAL_METHODS += ["hill-climbing", "cross-entropy", "mixture", "particle-filter"]


def compiled_sum(element):
    @numba.cfunc(types.float64(types.CPointer(element), types.uintp, types.voidptr))
    def total(x, n, data):
        return numba.carray(x, n).sum()

    return popem.Compiled(total)


def ready_made(points):
    return VALUES[: len(points)]


def cost(run, seconds=0.03):
    """The best time for a unit of work, where `run` returns its amount."""
    best, began, rounds = np.inf, time.perf_counter(), 0
    while rounds < 2 or time.perf_counter() - began < seconds:
        started = time.perf_counter()
        amount = run()
        best, rounds = min(best, (time.perf_counter() - started) / amount), rounds + 1
    return best


# Cells that share a peer's run time it once.
peer_cost = cache(cost)


def record(target, work, cells):
    ratios = {name: peer_cost(theirs) / cost(ours) for name, (ours, theirs) in cells.items()}
    detail = ", ".join(f"{name} {ratio:.1f}" for name, ratio in ratios.items())
    target(work, min(ratios.values()), ">=", 2, detail)


def interfaces(space, method, budget, compiled):
    keywords = {"method": method, "max_evals": budget, "seed": 0, "threads": 1}

    def whole(objective, **more):
        return lambda: popem.maximize(objective, space, **keywords | more).nfev

    def per_point():
        values = iter(FLOATS)
        return whole(lambda x: next(values))()

    def by_hand():
        optimizer, count = popem.Optimizer(space, direction="maximize", **keywords), 0
        while count < budget and len(points := optimizer.ask(min(POPULATION, budget - count))):
            optimizer.tell(points, ready_made(points))
            count += len(points)
        return count

    return whole, {
        "compiled": whole(compiled),
        "vectorized": whole(ready_made, vectorized=True),
        "per point": per_point,
        "ask/tell": by_hand,
    }


@pytest.fixture(scope="module")
def sums():
    return {"bits": compiled_sum(types.uint8), "reals": compiled_sum(types.float64)}


@pytest.mark.parametrize("n", [10, 100, 1000])
@pytest.mark.parametrize("name", BIT_METHODS)
def test_bits(target, sums, name, n):
    preset, baseline = BIT_METHODS[name]
    method = preset(population=POPULATION)
    whole, ours = interfaces(popem.Bits(n), method, POPULATION * GENERATIONS, sums["bits"])

    def numpy(objective, generations=GENERATIONS):
        settings = {"population": POPULATION, "generations": generations, "seed": 0}
        return lambda: baseline(objective, n, **settings).nfev

    def one_at_a_time(points):
        values = iter(FLOATS)
        return np.fromiter(map(lambda x: next(values), points.astype(np.int64)), float)  # noqa: C417

    batched = numpy(lambda points: ready_made(points.astype(np.int64)))
    cells = {
        "built-in": (whole(problems.OneMax(n)), numpy(baselines.one_max)),
        "compiled": (ours["compiled"], numpy(baselines.one_max)),
        "vectorized": (ours["vectorized"], batched),
        "per point": (ours["per point"], numpy(one_at_a_time)),
        "ask/tell": (ours["ask/tell"], batched),
        "200 evaluations": (whole(problems.OneMax(n), max_evals=200), numpy(baselines.one_max, 1)),
    }
    record(target, f"`{name}`, {n:,} bits: x NumPy", cells)


@pytest.mark.parametrize("n", [10, 100, 1000])
def test_annealing(target, sums, n):
    whole, ours = interfaces(popem.Bits(n), "annealing", 2000, sums["bits"])
    ours |= {"built-in": whole(problems.OneMax(n))}

    def numpy():
        return baselines.annealing(ready_made, n, steps=2000, seed=0).nfev

    record(target, f"`annealing`, {n:,} bits: x NumPy", {k: (v, numpy) for k, v in ours.items()})


@cache
def genoxide_cma_es(n, is_batch):
    def run():
        values = iter(FLOATS)
        objective = ready_made if is_batch else lambda x: next(values)
        search = genoxide.Cmaes(genoxide.Real((-5, 5), length=n), seed=0)
        return search.run(objective, batch=is_batch, evaluations=2000).evaluations

    return run


@pytest.mark.parametrize("n", [2, 10, 100])
@pytest.mark.parametrize("name", REAL_METHODS)
def test_reals(target, sums, name, n):
    """No peer has all of these methods, so each meets the fastest one that adapts a Gaussian."""
    _, ours = interfaces(popem.Reals(n, lower=-5, upper=5), name, 2000, sums["reals"])

    cells = {kind: (run, genoxide_cma_es(n, kind != "per point")) for kind, run in ours.items()}
    record(target, f"`{name or 'default'}`, {n} reals: x genoxide's CMA-ES", cells)


@pytest.mark.parametrize("n", [10, 100, 1000])
def test_standalone_model(target, n):
    rng, model = np.random.default_rng(0), models.Bernoulli(np.full(n, 0.3))
    points, weights = model.sample(1000, 0), rng.random(1000)

    def once(function):
        return lambda: function() is not None

    cells = {
        "sample": (
            once(lambda: model.sample(1000, 0)),
            once(lambda: (rng.random((1000, n), np.float32) < 0.3).astype(np.int64)),
        ),
        "fit": (
            once(lambda: model.fit(points, weights)),
            once(lambda: weights @ points / weights.sum()),
        ),
    }
    record(target, f"`Bernoulli` alone, {n:,} bits: x NumPy", cells)


def seconds_in_a_new_process(setup, statement, **environment):
    program = f"import time; {setup}; t = time.perf_counter(); {statement}"
    command = [sys.executable, "-c", program + "; print(time.perf_counter() - t)"]
    runs = (subprocess.check_output(command, env=os.environ | environment) for _ in range(5))
    return min(map(float, runs))


def test_import(target, tmp_path):
    # An installed package has its bytecode cached.
    caching = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path)}
    seconds = seconds_in_a_new_process("import numpy", "import popem", **caching)
    target("`import popem`: ms beyond NumPy", 1e3 * seconds, "<=", 30)


@pytest.mark.parametrize("name", ["umda", "mixture", "tree", "ga"])
def test_avx2(target, name):
    preset, baseline = BIT_METHODS[name]
    method = "Mixture(5, 200)" if name == "mixture" else f"{preset.__name__}(200)"
    settings = f"method=popem.methods.{method}, max_evals=20_000, threads=1"
    call = f"popem.maximize(popem.problems.OneMax(100), {settings})"
    ours = seconds_in_a_new_process(f"import popem; {call}", call, POPEM_SIMD="avx2") / 20_000
    theirs = cost(lambda: baseline(baselines.one_max, 100, population=200, generations=100).nfev)
    target(f"`{name}`, 100 bits, at AVX2: x NumPy", theirs / ours, ">=", 2)


def test_command_line(target, instances):
    file = instances / "maxcut" / "G1.txt"
    command = [sys.executable, "-m", "popem", "solve", file, "--target", "11624", "--seed", "0"]
    seconds = cost(lambda: bool(subprocess.check_output(command)))
    target("`popem solve` on G1 to its best known cut, with start-up: s", seconds)
