"""Samplers against exact moments, within five Monte Carlo standard errors."""

import ctypes
import pickle

import numpy as np
import popem
import pytest
from arviz_stats.base import array_stats
from conftest import all_bits
from densities import banana, funnel
from popem import methods, models, problems
from scipy import stats

unconverged = pytest.mark.filterwarnings("ignore::popem.ConvergenceWarning")
every_sampler = pytest.mark.parametrize("method", [None, *methods.SAMPLERS])
SCALES = np.array([1e-3, 1, 1e3])


def normal(x):
    return -0.5 * (x**2).sum(axis=-1)


def run(method, log_density, space, metric=None, **keywords):
    def gradient(x):
        steps = 1e-20j * np.eye(space.n)
        return np.column_stack([log_density(x + step).imag / 1e-20 for step in steps])

    if method and "mala" in method:
        keywords["gradient"] = gradient
    if method == "manifold-mala":
        keywords["metric"] = np.eye(space.n) if metric is None else metric
    return popem.sample(
        log_density, space, method=method, **{"vectorized": True, "seed": 0} | keywords
    )


def assert_means(values, expected):
    series = np.moveaxis(np.atleast_3d(values), 2, 0).astype(float)
    errors = array_stats.mcse(series, method="mean")
    assert (np.abs(series.mean(axis=(1, 2)) - expected) <= 5 * errors).all()


@every_sampler
def test_a_gaussian_of_very_different_scales(method):
    chains = run(
        method, lambda x: normal((x - 3) / SCALES), popem.Reals(3), np.diag(SCALES**-2.0), ess=4000
    )
    assert chains.stop == "converged"
    assert chains.ess.min() >= 4000
    assert chains.rhat.max() <= 1.01
    assert_means((chains.draws - 3) / SCALES, 0)
    assert_means(((chains.draws - 3) / SCALES) ** 2, 1)
    assert chains.log_density == pytest.approx(normal((chains.draws - 3) / SCALES))


@every_sampler
def test_a_banana(method):
    def metric(x):
        slopes = np.column_stack([0.06 * x[:, 0], np.ones(len(x))])
        return slopes[:, :, None] * slopes[:, None] + np.diag([0.01, 0])

    draws = run(method, banana(2)[0], popem.Reals(2), metric).draws
    straight = np.stack([draws[..., 0] / 10, draws[..., 1] + 0.03 * draws[..., 0] ** 2 - 3], axis=2)
    assert_means(straight, 0)
    assert_means(straight**2, 1)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_reaches_the_neck_of_a_funnel_and_the_ends_of_a_rotated_banana(seed):
    neck = run(None, funnel()[0], popem.Reals(10), seed=seed).draws[..., 0]
    assert_means(neck < -3, stats.norm.cdf(-1))
    rotation = stats.ortho_group.rvs(8, random_state=seed)
    draws = run(None, lambda x: banana()[0](x @ rotation), popem.Reals(8), seed=seed).draws
    assert_means((draws @ rotation)[..., 0] ** 2, 100)


@every_sampler
def test_a_student_t(method):
    draws = run(method, lambda x: -3 * np.log(1 + x[:, 0] ** 2 / 5), popem.Reals(1), ess=4000).draws
    assert_means(np.abs(draws) > 2, 2 * stats.t.sf(2, 5))


@every_sampler
def test_bounded_fixed_and_log_scaled_variables(method):
    space = popem.Reals(
        5, lower=[0, -np.inf, 0, 2, 1e-9], upper=[np.inf, 0, 1, 2, 1e3], log=[0, 0, 0, 0, 1]
    )
    draws = run(
        method, lambda x: normal(x[:, :2]) + np.log(x[:, 2]) - x[:, 4], space, ess=2000
    ).draws
    half_normal = np.sqrt(2 / np.pi)
    assert_means(draws[..., [0, 1, 2, 4]], [half_normal, -half_normal, 2 / 3, 1])
    assert (draws[..., 3] == 2).all()


@every_sampler
def test_chains_from_one_point_spread_over_a_tiny_target(method):
    chains = run(
        method, lambda x: normal((x - 1) / 1e-6), popem.Reals(2), 1e12 * np.eye(2), x0=[1, 1]
    )
    assert_means(((chains.draws - 1) / 1e-6) ** 2, 1)


@unconverged
@every_sampler
def test_each_move_preserves_an_ensemble_of_exact_draws(method, rng):
    """A skewed target, a metric that varies, and no time to mix: only the move's balance shows."""
    if method == "evolutionary":
        method = methods.Evolutionary(2, crossover_rate=0.5)
    exact = stats.gumbel_r.rvs(size=(20_000, 2), random_state=rng)
    keywords = {
        "x0": exact,
        "warmup": 40 if isinstance(method, methods.Evolutionary) else 0,
        "draws": 4,
    }

    def log_density(x):
        return -(x + np.exp(-x)).sum(axis=1)

    if isinstance(method, methods.Evolutionary):
        chains = popem.sample(
            log_density,
            popem.Reals(2),
            method=method,
            vectorized=True,
            seed=0,
            **keywords | {"x0": exact[:4000], "warmup": 400},
        )
    else:
        chains = run(
            method,
            log_density,
            popem.Reals(2),
            lambda x: np.eye(2) * (0.3 + x**2)[:, None],
            **keywords,
        )
    assert chains.acceptance.mean() > 0.1
    assert stats.kstest(chains.draws[:, -1].ravel(), stats.gumbel_r.cdf).pvalue > 1e-6


@pytest.mark.parametrize("method", [None, "evolutionary"])
@pytest.mark.parametrize("n", [1, 4])
def test_separated_modes_get_their_shares(method, n):
    def log_density(x):
        return np.logaddexp(
            np.log(0.3) + normal((x + 6) / 0.5) + n * np.log(2), np.log(0.7) + normal(x - 6)
        )

    chains = run(method, log_density, popem.Reals(n, lower=-15, upper=15), ess=2000)
    assert_means(chains.draws[..., 0] < 0, 0.3)


def test_an_ising_model_matches_enumeration(rng):
    energy, states = (
        problems.Ising(np.triu(rng.normal(size=(12, 12)), 1) / 3, rng.normal(size=12) / 3),
        all_bits(12),
    )
    shares = np.exp(-energy(states))
    chains = popem.sample(lambda x: -energy(x), popem.Bits(12), vectorized=True, ess=4000, seed=0)
    assert_means(chains.draws, shares @ states / shares.sum())
    assert_means(chains.log_density, shares @ -energy(states) / shares.sum())


def test_every_kind_of_objective_gives_the_same_chains():
    prototype = ctypes.CFUNCTYPE(
        ctypes.c_double, ctypes.POINTER(ctypes.c_uint8), ctypes.c_size_t, ctypes.c_void_p
    )
    kinds = [np.sum, popem.Compiled(prototype(lambda x, n, data: sum(x[:n]))), problems.OneMax(3)]
    runs = [popem.sample(kind, popem.Bits(3), seed=0) for kind in kinds]
    runs.append(popem.sample(lambda x: x.sum(axis=1), popem.Bits(3), vectorized=True, seed=0))
    assert len({chains.draws.tobytes() for chains in runs}) == 1
    assert_means(runs[0].draws, np.e / (1 + np.e))


@every_sampler
@pytest.mark.parametrize("limit", [3, 500, 1501])
def test_a_limit_ends_the_run_with_a_warning(method, limit):
    sizes = []

    def counted(x):
        sizes.append(len(x) * np.isrealobj(x))
        return normal(x)

    with pytest.warns(popem.ConvergenceWarning, match="have not converged"):
        chains = run(method, counted, popem.Reals(4), max_evals=limit, ess=5000)
    assert (chains.stop, chains.nfev, sum(sizes)) == ("max_evals", limit, limit)


def test_draws_thinning_and_export():
    chains = pickle.loads(
        pickle.dumps(popem.sample(normal, popem.Reals(2), draws=700, chains=3, thin=2, seed=0))
    )
    assert (chains.draws.shape, chains.log_density.shape, chains.acceptance.shape) == (
        (3, 700, 2),
        (3, 700),
        (3,),
    )
    assert np.array_equal(chains.to_arviz().posterior["x"], chains.draws)


def test_a_long_run_thins_itself(monkeypatch):
    monkeypatch.setattr("popem.sampling.adaptation.warmup._DRAW_BYTES", 100_000)
    with pytest.warns(popem.ConvergenceWarning):
        chains = run("metropolis", normal, popem.Reals(1), ess=1e6, max_evals=10**6)
    assert chains.draws.nbytes <= 100_000
    assert_means(chains.draws**2, 1)


def test_a_start_without_density_is_refused_by_its_chain():
    with pytest.raises(ValueError, match=r"chain 1 starts at \[-1.0\]"):
        popem.sample(lambda x: -x[0] if x[0] > 0 else -np.inf, popem.Reals(1), x0=[[1], [-1]])


def test_a_nan_is_reported_and_the_draws_are_kept():
    with pytest.raises(ValueError, match=r"log-density is NaN at \[") as caught:
        run(
            "metropolis",
            lambda x: np.where(x[:, 0] > 4.5, np.nan, normal(x)),
            popem.Reals(1),
            warmup=0,
            draws=10**5,
            x0=np.linspace(-1, 1, 4),
        )
    assert caught.value.popem_result.draws.shape[1] > 0


def test_a_minimized_loss_is_refused_but_its_negative_is_sampled():
    result = popem.minimize(lambda x: -normal(x - 50), popem.Reals(2), seed=0)
    with pytest.raises(ValueError, match="upside down"):
        popem.sample(lambda x: -normal(x - 50), popem.Reals(2), x0=result)
    assert_means(
        popem.sample(lambda x: normal(x - 50), popem.Reals(2), x0=result, seed=0).draws, 50
    )


def test_langevin_uses_its_gradient_to_beat_annealing():
    keywords = {"max_evals": 3000, "seed": 0, "x0": np.full(100, 2.0)}
    guided = popem.maximize(
        normal, popem.Reals(100), method="langevin", gradient=lambda x: -x, **keywords
    )
    assert (
        -guided.fun
        < -popem.maximize(normal, popem.Reals(100), method="annealing", **keywords).fun / 100
    )
    with pytest.raises(TypeError, match="needs gradient"):
        popem.maximize(normal, popem.Reals(2), method="langevin")


EVENTS = {
    "gaussian": (
        lambda x: x.sum(axis=1),
        6 * 20**0.5,
        models.Gaussian(np.zeros(20)),
        stats.norm.sf(6),
    ),
    "correlated": (
        lambda x: x[:, 1],
        13,
        models.Gaussian([0, 1], cov=[[1, 1.8], [1.8, 4]]),
        stats.norm.sf(6),
    ),
    "binomial": (
        lambda x: x.sum(axis=1),
        59,
        models.Bernoulli(np.full(100, 0.3)),
        stats.binom.sf(58, 100, 0.3),
    ),
    "two regions": (
        lambda x: np.maximum(x[:, 0], 0.2 - x[:, 0]),
        6.1,
        models.Gaussian(np.zeros(5), 1),
        stats.norm.sf([6.1, 5.9]).sum(),
    ),
    "two regions of bits": (
        lambda x: abs(x.sum(axis=1) - 25),
        20,
        models.Bernoulli(np.full(50, 0.5)),
        2 * stats.binom.sf(44, 50, 0.5),
    ),
}


@pytest.mark.parametrize("name", EVENTS)
@pytest.mark.parametrize("seed", range(3))
def test_rare_events_are_estimated_within_five_percent(name, seed):
    *arguments, truth = EVENTS[name]
    estimate = popem.rare_event(*arguments, vectorized=True, seed=seed)
    assert estimate.probability == pytest.approx(truth, rel=0.05)
    assert (estimate.nfev, estimate.success) == (100_000, True)


def test_rare_event_intervals_cover_at_their_rate():
    score, model, truth = lambda x: x[:, 0], models.Gaussian([0, 0]), stats.norm.sf(3.5)
    intervals = [
        popem.rare_event(score, 3.5, model, vectorized=True, max_evals=6000, seed=seed).interval(
            0.8
        )
        for seed in range(150)
    ]
    assert (
        stats.binomtest(int(sum(low <= truth <= high for low, high in intervals)), 150, 0.8).pvalue
        > 1e-4
    )


def test_chains_start_from_the_optima_of_a_loss():
    def loss(x):
        return 8 * (x[0] ** 2 - 1) ** 2 + 1

    space = popem.Reals(1, lower=-3, upper=3)
    optima = popem.find_optima(loss, space, direction="minimize", max_evals=3000, seed=0)
    chains = popem.sample(lambda x: -loss(x), space, x0=optima, seed=0)
    assert (chains.draws > 0).mean() == pytest.approx(0.5, abs=0.08)
    with pytest.raises(ValueError, match="upside down"):
        popem.sample(loss, space, x0=optima)
