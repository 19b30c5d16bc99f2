"""Searches on reals: bounds, scales, and agreement with peers."""

import cma
import cmaes
import numpy as np
import popem
import pytest
from conftest import served
from niching_problems import niching_scores
from popem import methods, models
from scipy.optimize import rosen
from scipy.stats import ortho_group

every_method = pytest.mark.parametrize("method", served(popem.Reals(1)))
#: Bayesian optimization is for a few hundred evaluations.
every_long_method = pytest.mark.parametrize(
    "method", [name for name in served(popem.Reals(1)) if name != "bayesian"]
)


def sphere(x):
    return (x**2).sum(axis=-1)


def ellipsoid(x):
    return x**2 @ np.logspace(0, 6, x.shape[-1])


@every_method
def test_corners_are_reached_and_fixed_variables_stay(method):
    space = popem.Reals(4, lower=[0.1, -1, 7, -np.inf], upper=[0.7, 2, 7, 0.3])
    result = popem.minimize(
        lambda x: x @ [1, -1, 1, -1], space, method=method, max_evals=20_000, seed=0
    )
    assert result.x == pytest.approx([0.1, 2, 7, 0.3], abs=1e-7)
    assert (space.lower <= result.evaluations.points).all()
    assert (result.evaluations.points <= space.upper).all()
    assert popem.minimize(sphere, popem.Reals(2, lower=3, upper=3), method=method).fun == 18


@every_method
def test_log_scaled_and_badly_scaled_variables(method):
    space = popem.Reals(3, lower=[1e-9, 0, -1e9], upper=[1e3, 1e-6, 1e9], log=[True, False, False])

    def loss(x):
        return np.log10(x[0] / 1e-7) ** 2 / 100 + (x[1] * 1e6 - 0.3) ** 2 + (x[2] / 1e9 + 0.5) ** 2

    assert popem.minimize(loss, space, method=method, max_evals=10_000, seed=0).fun < 1e-8


@every_long_method
def test_a_long_slope_is_followed_to_its_end(method):
    result = popem.minimize(
        # xNES stretches to a needle on a slope, so its reach is shorter.
        lambda x: sphere(x - (10 if method == "xnes" else 1000)),
        popem.Reals(3),
        method=method,
        max_evals=60_000,
        target=1e-6,
        vectorized=True,
        seed=0,
    )
    assert result.success


@every_long_method
def test_runs_past_convergence_or_without_end_stay_finite(method):
    flat = popem.minimize(
        sphere, popem.Reals(2), method=method, max_evals=60_000, vectorized=True, seed=0
    )
    assert flat.fun < 1e-15
    assert np.isfinite(flat.evaluations.points).all()
    endless = popem.minimize(
        lambda x: x.sum(axis=1), popem.Reals(2), method=method, vectorized=True, seed=0
    )
    assert endless.stop in ("unbounded", "converged")
    assert -np.inf < endless.fun < -1e6


@pytest.mark.parametrize("method", [None, "cma-es", "cross-entropy"])
def test_a_thousand_bounded_variables_reach_a_corner(method):
    space = popem.Reals(1000, lower=-1, upper=2)
    assert popem.minimize(
        lambda x: x.sum(axis=1),
        space,
        method=method,
        vectorized=True,
        max_evals=400_000,
        target=-990,
        seed=0,
    ).success


def test_the_default_serves_ten_thousand_variables(rng):
    goal = rng.uniform(-1, 1, 10_000)
    assert popem.minimize(
        lambda x: sphere(x - goal), popem.Reals(10_000), max_evals=50_000, target=1e-6, seed=0
    ).success


@pytest.mark.parametrize("method", [methods.CMAES(diagonal=False), "xnes", "particle-filter"])
def test_a_vast_full_covariance_is_refused(method):
    with pytest.raises(ValueError, match=r"100,000 variables.*(diagonal|smaller)"):
        popem.minimize(sphere, popem.Reals(100_000), method=method)


def evaluations(objective, method, start, seeds=range(15)):
    keywords = {"method": method, "x0": start, "target": 1e-8, "max_evals": 10**5}
    return np.median(
        [
            popem.minimize(objective, popem.Reals(len(start.mean)), seed=seed, **keywords).nfev
            for seed in seeds
        ]
    )


@pytest.mark.parametrize("objective", [sphere, ellipsoid, rosen])
def test_cma_es_needs_no_more_evaluations_than_hansens(objective):
    rotation = ortho_group.rvs(6, random_state=0)

    def rotated(x):
        return objective(rotation @ x)

    def peer(seed):
        rng = np.random.default_rng(seed)
        options = {
            "ftarget": 1e-8,
            "verbose": -9,
            "seed": np.nan,
            "randn": lambda *shape: rng.normal(size=shape),
        }
        return cma.CMAEvolutionStrategy(np.full(6, 0.1), 0.5, options).optimize(rotated).countevals

    ours = evaluations(rotated, "cma-es", models.Gaussian(np.full(6, 0.1), 0.5))
    assert ours < 1.25 * np.median([peer(seed) for seed in range(9)])


def test_xnes_takes_the_step_of_the_cmaes_package():
    optimizer = popem.Optimizer(
        popem.Reals(5),
        direction="minimize",
        method="xnes",
        x0=models.Gaussian(np.ones(5), 0.5),
        seed=0,
    )
    points, peer = optimizer.ask(), cmaes.XNES(np.ones(5), 0.5)
    optimizer.tell(points, ellipsoid(points))
    peer.tell(list(zip(points, ellipsoid(points), strict=True)))
    assert optimizer.result.model.mean == pytest.approx(peer._mean)
    assert optimizer.result.model.std.prod() ** 0.2 == pytest.approx(peer._sigma, rel=0.1)


@pytest.mark.parametrize("method", ["cma-es", "xnes", "one-plus-one", "gaussian-adaptation"])
def test_the_covariance_becomes_the_inverse_hessian(method):
    root = np.diag([1, 10, 100]) @ ortho_group.rvs(3, random_state=1)
    result = popem.minimize(
        lambda x: sphere(root @ x),
        popem.Reals(3),
        method=method,
        target=1e-20,
        max_evals=30_000,
        seed=0,
    )
    assert result.success
    assert np.linalg.cond(root @ result.model.cov @ root.T) < 50


def test_the_default_solves_what_each_of_its_parts_is_for(rng):
    shift, rotation = rng.uniform(-3, 3, 8), ortho_group.rvs(8, random_state=2)

    def rastrigin(x):
        return sphere(x - shift) + 10 * (1 - np.cos(2 * np.pi * (x - shift))).sum()

    def kinked(x):
        return np.abs(rotation @ (x - shift)).max()

    for objective, budget in [(rosen, 8000), (rastrigin, 8000), (kinked, 30_000)]:
        assert popem.minimize(
            objective, popem.Reals(8, lower=-5, upper=5), target=1e-8, max_evals=budget, seed=0
        ).success


@pytest.mark.parametrize("number", [1, 2, 4, 5, 10])
def test_find_optima_returns_each_global_optimum_once(number):
    assert niching_scores(number, seed=0) == (1, 1)


def test_find_optima_takes_lesser_peaks_within_a_tolerance_and_ends_by_itself():
    def waves(x):
        return np.cos(2 * np.pi * x[0]) - x[0] / 10

    found = popem.find_optima(
        waves, popem.Reals(1, lower=-0.5, upper=4.5), direction="maximize", tolerance=0.25, seed=0
    )
    assert found.x[:, 0] == pytest.approx([0, 1, 2], abs=0.01)
    assert list(found.fun) == [waves(x) for x in found.x]
    assert found.stop == "converged"


def test_a_rounded_zero_in_the_start_does_not_freeze_its_variable():
    start = [np.cos(np.pi / 2), 1, 1]
    result = popem.minimize(lambda x: ((x - 0.3) ** 2).sum(), popem.Reals(3), x0=start, seed=0)
    assert result.x == pytest.approx(0.3, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_optima_in_a_box_far_wider_than_their_hills(seed):
    def optima(objective, width):
        space = popem.Reals(2, lower=-width, upper=width)
        return popem.find_optima(
            objective, space, direction="minimize", max_evals=60_000, seed=seed
        )

    valley = optima(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, 100)
    assert valley.x == pytest.approx(np.ones((1, 2)), abs=1e-2)
    four = optima(lambda x: (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2, 1000)
    assert four.fun == pytest.approx(np.zeros(4), abs=1e-4)


def test_the_default_evaluates_a_starting_point_once():
    start = np.array([0.3, -1.7, 2.9])
    space = popem.Reals(3, lower=-7, upper=11)
    points = popem.minimize(lambda x: x @ x, space, x0=start, max_evals=9).evaluations.points
    assert (np.abs(points - start).max(axis=1) < 1e-12).sum() == 1


@pytest.mark.parametrize("method", ["one-plus-one", "gaussian-adaptation"])
def test_a_better_point_from_afar_does_not_stall_the_search(method):
    start = models.Gaussian(np.full(5, 10.0), 0.1)
    search = popem.Optimizer(popem.Reals(5), direction="minimize", method=method, x0=start, seed=0)
    for step in range(300):
        points = np.full((1, 5), 0.1) if step == 5 else search.ask()
        search.tell(points, (points**2).sum(axis=1))
    model = search.result.model
    assert model.std.min() > 1e-6 or model.mean @ model.mean < 0.05


@pytest.mark.parametrize("n", [2, 10])
def test_gaussian_adaptation_survives_large_batches(n):
    keywords = {"method": "gaussian-adaptation", "vectorized": True, "batch_size": 256, "seed": 0}
    space = popem.Reals(n, lower=-5, upper=7)
    found = popem.minimize(lambda x: (x**2).sum(axis=1), space, max_evals=100_000, **keywords)
    assert found.fun < 1e-8


def test_loosely_coupled_variables_are_mended_one_at_a_time():
    def coupled_wells(x):
        z = x + 0.2 * np.roll(x, 1) - np.linspace(-3, 3, len(x))
        return float((1 - np.exp(-(z**2)) + 0.3 * (1 - np.cos(2 * z)) * (np.abs(z) > 1.5)).sum())

    space = popem.Reals(8, lower=-8, upper=8)
    assert popem.minimize(coupled_wells, space, max_evals=100_000, target=1e-8, seed=0).success


def test_a_lower_peak_is_no_optimum_in_a_box_far_wider_than_the_hills():
    def tilted(x):
        return (x[0] ** 2 - 1) ** 2 + 0.1 * x[0] + x[1] ** 2

    space = popem.Reals(2, lower=-100, upper=100)
    found = popem.find_optima(tilted, space, direction="minimize", max_evals=30_000, seed=0)
    assert found.x.round(1).tolist() == [[-1, 0]]


def test_each_cusp_is_one_optimum():
    def cusps(x):
        return float(np.abs(np.sin(np.pi * x[:, None] * 3.0 ** np.arange(12))).sum(axis=0) @ decay)

    decay, space = 0.5 ** np.arange(12), popem.Reals(2, lower=0.5, upper=3.5)
    found = popem.find_optima(cusps, space, direction="minimize", max_evals=60_000, seed=0)
    assert sorted(found.x.round(6).tolist()) == [[a, b] for a in (1, 2, 3) for b in (1, 2, 3)]


@pytest.mark.parametrize("batch_size", [6, 32, 128])
def test_lanes_that_reach_one_optimum_together_report_it_once(batch_size):
    def himmelblau(x):
        return (x[:, 0] ** 2 + x[:, 1] - 11) ** 2 + (x[:, 0] + x[:, 1] ** 2 - 7) ** 2

    keywords = {"vectorized": True, "batch_size": batch_size, "max_evals": 30_000}
    space = popem.Reals(2, lower=-5, upper=5)
    for seed in range(10):
        found = popem.find_optima(himmelblau, space, direction="minimize", seed=seed, **keywords)
        assert len(found.x) == 4
