"""How soon the default on bits finds the optimum. No seed here was used in tuning."""

import time

import numpy as np
import popem
import pytest
from best_known import BEST_KNOWN
from bit_problems import EIGHT, PEAKS, make
from conftest import duration
from popem import problems

SEEDS = range(1000, 1021)


def solve(name, seed, batch_size=None):
    problem, started = make(name, seed), time.perf_counter()
    keywords = {"target": problem.optimum, "max_evals": 10**6, "batch_size": batch_size}
    result = popem.maximize(problem, popem.Bits(problem.n), seed=seed, **keywords)
    return result.nfev if result.success else np.inf, time.perf_counter() - started


@pytest.mark.parametrize(("batch_size", "slack"), [(1, 1), (64, 2)])
def test_evaluations_to_the_optimum(target, batch_size, slack):
    counts = {name: [solve(name, seed, batch_size)[0] for seed in SEEDS] for name in EIGHT + PEAKS}
    medians = {name: np.median(runs) for name, runs in counts.items()}
    label = f"Default, batch {batch_size},"
    target(f"{label} ten problems: runs unsolved", np.isinf([*counts.values()]).sum(), "<=", 0)
    detail = ", ".join(f"{name} {medians[name]:,.0f}" for name in EIGHT)
    mean = np.exp(np.mean(np.log([medians[name] for name in EIGHT])))
    target(
        f"{label} eight problems: geometric mean of evaluations", mean, "<=", 2400 * slack, detail
    )
    for name in PEAKS:
        target(f"{label} {name}: evaluations", medians[name], "<=", 40_000 * slack)


def gomea_solve(name, seed):
    import gomea

    problem, calls = make(name, seed), []

    class Fitness(gomea.fitness.BBOFitnessFunctionDiscrete):
        def objective_function(self, index, x):
            calls.append(None)
            return float(problem(np.asarray(x)))

    linkage, started = gomea.linkage.LinkageTree(), time.perf_counter()
    fitness = Fitness(problem.n, value_to_reach=problem.optimum)
    gomea.DiscreteGOMEA(
        fitness=fitness, linkage_model=linkage, random_seed=seed, max_number_of_evaluations=10**7
    ).run()
    return len(calls), time.perf_counter() - started


@pytest.mark.parametrize(
    "name", ["trap-1000", "nk-100", "nk-100-float32", "spin-glass-256", "hiff-256"]
)
def test_against_gomea(target, name):
    seeds = SEEDS[: 3 if name == "trap-1000" else 11]
    ours, theirs = (
        np.median([run(name, seed) for seed in seeds], axis=0) for run in (solve, gomea_solve)
    )
    target(
        f"Default, {name}: x fewer evaluations than gomea",
        theirs[0] / ours[0],
        ">=",
        2,
        f"{ours[0]:,.0f} against {theirs[0]:,.0f}",
    )
    target(
        f"Default, {name}: x sooner than gomea",
        theirs[1] / ours[1],
        ">=",
        2,
        f"{duration(ours[1])} against {duration(theirs[1])}",
    )


def dwave_reads(problem, seed):
    """The time so far and the cut after each read of 10,000 sweeps."""
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    couplings = dict(zip(map(tuple, problem.edges.tolist()), problem.weights, strict=True))
    model, started = dimod.BinaryQuadraticModel.from_ising({}, couplings), time.perf_counter()
    for read in range(1000):
        sample = SimulatedAnnealingSampler().sample(
            model, num_sweeps=10_000, seed=1000 * seed + read
        )
        yield time.perf_counter() - started, (problem.weights.sum() - sample.first.energy) / 2


def time_to(problem, value, seed, max_seconds=10):
    started = time.perf_counter()
    result = getattr(popem, problem.direction)(
        problem, target=value, max_seconds=max_seconds, seed=seed, threads=1
    )
    return time.perf_counter() - started if result.success else np.inf


@pytest.mark.parametrize("name", ["G1", "G11"])
def test_time_to_the_best_cut(target, instances, name):
    best = BEST_KNOWN[f"maxcut/{name}.txt"]
    problem = problems.MaxCut.read(instances / "maxcut" / f"{name}.txt")
    ours = np.median([time_to(problem, best, seed) for seed in SEEDS])
    theirs = np.median(
        [next(at for at, cut in dwave_reads(problem, seed) if cut >= best) for seed in SEEDS[:11]]
    )
    target(
        f"{name} at {best:,}: x sooner than dwave-samplers",
        theirs / ours,
        ">=",
        2,
        f"{duration(ours)} against {duration(theirs)}",
    )


def test_time_to_the_peers_cut_on_a_large_graph(target, instances):
    problem = problems.MaxCut.read(instances / "maxcut" / "G81.txt")
    theirs, cut = np.median([next(dwave_reads(problem, seed)) for seed in SEEDS[:3]], axis=0)
    ours = np.median([time_to(problem, cut, seed, 5 * theirs) for seed in SEEDS[:5]])
    target(
        "G81 at the cut of one read: x sooner than dwave-samplers",
        theirs / ours,
        ">=",
        2,
        f"{duration(ours)} against {duration(theirs)}, to {cut:,.0f}",
    )


@pytest.mark.parametrize("name", ["G14", "G22"])
def test_the_cut_in_equal_time(target, instances, name):
    problem, ours, theirs = problems.MaxCut.read(instances / "maxcut" / f"{name}.txt"), [], []
    for seed in SEEDS[:7]:
        reads, seconds, cuts = dwave_reads(problem, seed), 0, []
        while seconds < 1:
            seconds, cut = next(reads)
            cuts.append(cut)
        theirs.append(max(cuts))
        ours.append(popem.maximize(problem, max_seconds=seconds, seed=seed, threads=1).fun)
    target(
        f"{name} in a second: median cut, against dwave-samplers'",
        np.median(ours),
        ">=",
        np.median(theirs),
    )


def test_the_other_instances(target, instances):
    kinds = {problems.QUBO: "qubo", problems.MaxSAT: ("cnf", "wcnf"), problems.Knapsack: "knapsack"}
    for kind, folders in kinds.items():
        names = [name for name in BEST_KNOWN if name.startswith(folders)]
        read = [(kind.read(instances / name), BEST_KNOWN[name]) for name in names]
        slowest = max(time_to(problem, value, seed) for problem, value in read for seed in SEEDS)
        target(
            f"{kind.__name__} files at their best known values: slowest run, s", slowest, "<=", 5
        )
