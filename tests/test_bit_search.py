"""How well the default and the structured methods search, on disguised problems."""

import numpy as np
import popem
import pytest
from bit_problems import EIGHT, PEAKS, Disguised, make
from conftest import all_bits
from popem import problems


@pytest.mark.parametrize("name", [*EIGHT, *PEAKS, "nk-100", "spin-glass-256"])
@pytest.mark.parametrize("batch_size", [None, 64])
def test_the_default_solves_every_problem(name, batch_size):
    for seed in range(3):
        problem = make(name, seed)
        keywords = {"target": problem.optimum, "max_evals": 10**6, "batch_size": batch_size}
        assert popem.maximize(problem, popem.Bits(problem.n), seed=seed, **keywords).success


def test_the_default_needs_no_polynomial_to_solve_a_trap():
    trap = Disguised(problems.Trap(40), 40, 40, seed=0)
    result = popem.maximize(
        lambda x: np.exp(trap(x)), popem.Bits(40), target=np.exp(39.5), max_evals=10**5, seed=0
    )
    assert result.success


def test_the_default_fills_its_batches_and_never_repeats_a_point():
    problem, sizes = make("shuffled-trap", 0), set()
    result = popem.maximize(
        lambda x: sizes.add(len(x)) or problem(x),
        popem.Bits(100),
        vectorized=True,
        max_evals=64_000,
        noisy=False,
        seed=0,
    )
    assert sizes == {64}
    assert len(np.unique(result.evaluations.points, axis=0)) == 64_000


@pytest.mark.parametrize("batch_size", [1, 50])
def test_a_small_space_is_exhausted_exactly(batch_size, rng):
    table = rng.random(512)
    result = popem.maximize(
        lambda x: table[x @ 2 ** np.arange(9)],
        popem.Bits(9),
        max_evals=10**6,
        batch_size=batch_size,
        x0=[0] * 9,
        noisy=False,
    )
    assert (result.stop, result.nfev, result.fun) == ("exhausted", 512, table.max())


@pytest.mark.parametrize("method", [None, "annealing"])
def test_deltas_count_as_evaluations_and_reach_the_enumerated_optimum(method, rng):
    problem = problems.QUBO(rng.normal(size=(17, 17)))
    for budget in (1, 18, 100_001):
        result = popem.minimize(problem, method=method, max_evals=budget, seed=0)
        assert (result.nfev, result.fun) == (budget, problem(result.x))
    assert result.fun == problem(all_bits(17)).min()


@pytest.mark.parametrize("seed", range(3))
def test_find_optima_returns_all_four_of_six_peaks(seed):
    problem = make("six-peaks", seed)
    optima = popem.find_optima(
        problem, popem.Bits(100), direction="maximize", max_evals=200_000, seed=seed
    )
    assert list(optima.fun) == list(problem(optima.x)) == [189] * 4
    assert len(np.unique(optima.x, axis=0)) == 4


def test_find_optima_keeps_what_is_within_the_tolerance_best_first():
    assert list(popem.find_optima(problems.OneMax(6), tolerance=1).fun) == [6] + [5] * 6
    assert len(popem.find_optima(problems.OneMax(6), tolerance=3, max_optima=4).x) == 4
    ring = problems.Ising(np.roll(np.eye(30), 1, axis=1))
    assert sorted(popem.find_optima(ring, seed=0).x.sum(axis=1)) == [0, 30]


@pytest.mark.parametrize("seed", range(3))
def test_boa_solves_a_shuffled_trap_with_edges_inside_the_blocks(seed):
    trap = make("shuffled-trap", seed)
    result = popem.maximize(
        trap, popem.Bits(100), method="boa", vectorized=True, target=100, max_evals=10**6, seed=seed
    )
    blocks = (np.argsort(trap.order) // 5)[result.model.edges]
    assert result.success
    assert len(blocks) >= 60
    assert np.mean(blocks[:, 0] == blocks[:, 1]) > 0.9


def test_long_histories_are_thinned_but_keep_their_improvements():
    result = popem.maximize(
        problems.OneMax(300), method="hill-climbing", max_generations=50_000, seed=0
    )
    early = popem.maximize(
        problems.OneMax(300), method="hill-climbing", max_generations=2000, seed=0
    )
    assert len(result.history["best"]) < 2500
    assert result.history["generation"][-1] == 50_000
    assert set(early.history["best"]) <= set(result.history["best"])
