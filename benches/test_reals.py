"""Named methods on reals, and `find_optima`. No instance or seed here was used in tuning."""

import warnings

import numpy as np
import popem
import pytest
from harness import in_parallel
from niching_problems import niching_scores
from popem import models
from scipy.optimize import rosen
from scipy.stats import ortho_group


def ellipsoid(x):
    return x**2 @ np.logspace(0, 6, x.shape[-1])


def evaluations(is_ours, name, n, is_rotated, seed):
    import cma

    function, start, sigma = {
        "sphere": (lambda x: (x**2).sum(axis=1), 3, 2),
        "ellipsoid": (ellipsoid, 3, 2),
        "Rosenbrock": (lambda x: rosen(x.T), 0, 0.5),
    }[name]
    rotation, mean = (
        ortho_group.rvs(n, random_state=n) if is_rotated else np.eye(n),
        np.full(n, start),
    )
    if is_ours:
        keywords = {
            "x0": models.Gaussian(mean, sigma),
            "target": 1e-8,
            "max_evals": 10**7,
            "seed": seed,
        }
        return popem.minimize(
            lambda x: function(x @ rotation),
            popem.Reals(n),
            method="cma-es",
            vectorized=True,
            **keywords,
        ).nfev
    peer = cma.CMAEvolutionStrategy(
        mean, sigma, {"ftarget": 1e-8, "verbose": -9, "seed": seed, "maxiter": 10**7}
    )
    while not peer.stop():
        points = peer.ask()
        peer.tell(points, function(np.array(points) @ rotation).tolist())
    return peer.countevals if peer.result.fbest <= 1e-8 else np.inf


@pytest.mark.parametrize(
    ("name", "n", "is_rotated"),
    [(name, 10, turn) for name in ("sphere", "ellipsoid", "Rosenbrock") for turn in (False, True)]
    + [("ellipsoid", 40, True), ("ellipsoid", 200, True)],
)
def test_cma_es_evaluations(target, name, n, is_rotated):
    seeds = range(1, {10: 22, 40: 5, 200: 2}[n])
    runs = in_parallel(
        evaluations, [(side, name, n, is_rotated, seed) for side in (True, False) for seed in seeds]
    )
    ours, theirs = np.median(runs.reshape(2, -1), axis=1)
    target(
        f"`cma-es`, {'rotated ' * is_rotated}{name}, n={n}: evaluations, x cma's",
        ours / theirs,
        "<=",
        1.1,
        f"{ours:,.0f} against {theirs:,.0f}",
    )


@pytest.mark.parametrize("n", [10, 40, 200])
@pytest.mark.parametrize("peer", ["genoxide", "modcma", "modcma's MA-ES"])
def test_cma_es_overhead(race, peer, n):
    """The objective hands out ready-made random values, so nearly all the time is overhead."""
    import genoxide
    from modcma import c_maes

    budget, noise = 3000, np.random.default_rng(0).random(10**5)
    population = 4 + int(3 * np.log(n))

    def batches():
        rows = iter(
            list(noise[: len(noise) // population * population].reshape(-1, population)[:400])
        )
        return lambda x: next(rows)

    def ours(seed):
        return popem.minimize(
            batches(),
            popem.Reals(n),
            method="cma-es",
            vectorized=True,
            max_generations=budget // population,
            seed=seed,
            threads=1,
        ).nfev

    def theirs(seed):
        if peer == "genoxide":
            search = genoxide.Cmaes(
                genoxide.Real((-5, 5), length=n), objective="minimize", seed=seed
            )
            return search.run(batches(), batch=True, evaluations=budget).evaluations
        modules, values = c_maes.parameters.Modules(), iter(noise[:4000].tolist())
        modules.active = True
        if "MA-ES" in peer:
            modules.matrix_adaptation = c_maes.options.MatrixAdaptationType.MATRIX
        settings = c_maes.parameters.Settings(n, modules, budget=budget)
        search = c_maes.ModularCMAES(c_maes.Parameters(settings))
        search.run(lambda x: next(values))
        return search.p.stats.evaluations

    race(f"`cma-es` overhead, n={n}: x {peer}", ours, theirs, 1 if "MA-ES" in peer else 2)


def test_gaussian_mixture_step(race):
    import sklearn.mixture

    rng, steps = np.random.default_rng(0), 50
    points = rng.normal(size=(2000, 10)) + 2 * rng.normal(size=(5, 10))[rng.integers(5, size=2000)]
    start, weights = models.GaussianMixture(means=points[:5], steps=steps), rng.random(2000)
    given = {
        "means_init": start.means,
        "weights_init": start.weights,
        "precisions_init": start.covariances,
    }
    peer = sklearn.mixture.GaussianMixture(5, max_iter=steps, tol=0, init_params="random", **given)
    with warnings.catch_warnings(action="ignore"):
        race(
            "Gaussian mixture, an EM step: x scikit-learn",
            lambda _: start.fit(points, weights) and steps,
            lambda _: peer.fit(points).n_iter_,
            2,
        )


def test_niching(target):
    scores = in_parallel(
        niching_scores, [(number, seed) for number in range(1, 21) for seed in range(100, 104)]
    )
    ratios, precisions = scores.reshape(20, -1, 2).mean(axis=1).T
    detail = ", ".join(
        f"F{number} {ratio:.2f}" for number, ratio in enumerate(ratios, 1) if ratio < 1
    )
    target("`find_optima`, CEC 2013: mean peak ratio", ratios.mean(), ">=", 0.91, detail)
    target(
        "`find_optima`, CEC 2013: share of returned points that are optima",
        precisions.mean(),
        ">=",
        0.9,
    )
