"""Gaussian models, against SciPy and scikit-learn."""

import numpy as np
import popem
import pytest
import sklearn.mixture
from popem import models, weights
from scipy import stats


def clusters(rng, count=600):
    centres = 4 * rng.normal(size=(3, 4))
    return centres[rng.integers(3, size=count)] + rng.normal(size=(count, 4)) @ rng.normal(
        size=(4, 4)
    )


def test_a_gaussian_fits_the_weighted_moments(rng):
    points, shares = clusters(rng) * [1e-9, 1, 1e9, 1] + [0, 1e6, 0, 0], rng.random(600)
    covariance = np.cov(points.T, aweights=shares, bias=True)
    full = models.Gaussian().fit(points, shares)
    assert full.mean == pytest.approx(np.average(points, axis=0, weights=shares), rel=1e-12, abs=0)
    assert full.cov == pytest.approx(covariance, rel=1e-8, abs=0)
    assert models.Gaussian(covariance="diagonal").fit(points, shares).std == pytest.approx(
        full.std, rel=1e-9, abs=0
    )
    assert models.Gaussian(covariance="spherical").fit(points, shares).std == pytest.approx(
        np.sqrt(np.trace(covariance) / 4)
    )


def test_densities_and_samples_match_scipys(rng):
    points = clusters(rng)
    mixture = models.GaussianMixture(3).fit(points)
    parts = [
        stats.multivariate_normal(*pair)
        for pair in zip(mixture.means, mixture.covariances, strict=True)
    ]
    assert np.exp(mixture.log_prob(points)) == pytest.approx(
        mixture.weights @ [part.pdf(points) for part in parts]
    )

    def cdf(x):
        return mixture.weights @ [
            stats.norm.cdf(x, part.mean.sum(), np.sqrt(part.cov.sum())) for part in parts
        ]

    assert stats.kstest(mixture.sample(20_000, seed=0).sum(axis=1), cdf).pvalue > 1e-6


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("ours", "theirs"), [("full", "full"), ("diagonal", "diag"), ("spherical", "spherical")]
)
def test_weighted_em_is_scikit_learns_on_repeated_points(ours, theirs, rng):
    points, counts = clusters(rng), rng.integers(4, size=600)
    start = models.GaussianMixture(
        covariance=ours, means=points[:3], covariances=[9, 9, 9], steps=4
    )
    precisions = np.linalg.inv(start.covariances) if ours == "full" else 1 / start.covariances
    peer = sklearn.mixture.GaussianMixture(
        3,
        covariance_type=theirs,
        means_init=start.means,
        weights_init=start.weights,
        precisions_init=precisions,
        max_iter=4,
        tol=0,
        reg_covar=0,
        random_state=0,
    ).fit(points.repeat(counts, axis=0))
    fitted = start.fit(points, counts)
    assert fitted.weights == pytest.approx(peer.weights_)
    assert fitted.means == pytest.approx(peer.means_)
    assert fitted.covariances == pytest.approx(peer.covariances_)


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical"])
def test_collapsed_and_emptied_components_recover(covariance, rng):
    same = models.GaussianMixture(3, covariance).fit(np.tile([1.0, 0.0], (5, 1)))
    assert same.sample(9, seed=0) == pytest.approx(np.tile([1, 0], (9, 1)))
    points = rng.normal(size=(400, 2)) + np.repeat([[-9, 0], [9, 0]], 200, axis=0)
    stray = models.GaussianMixture(covariance=covariance, means=[[0, 0], [0, 1e3]], steps=200)
    assert sorted(stray.fit(points).means[:, 0]) == pytest.approx([-9, 9], abs=0.4)


@pytest.mark.parametrize(("components", "least", "most"), [(1, 0, 3), (3, 27, 30)])
def test_three_components_find_the_narrow_peak_that_one_misses(components, least, most):
    def objective(x):
        return np.exp(-0.5 * ((x[:, 0] + 2) / 0.25) ** 2) + 0.5 * np.exp(
            -0.5 * ((x[:, 0] - 2) / 1.2) ** 2
        )

    method = popem.EM(models.GaussianMixture(components), weights.Proportional(), 500)
    keywords = {"method": method, "vectorized": True, "max_generations": 60}
    fitted = [
        popem.maximize(objective, popem.Reals(1, lower=-5, upper=5), seed=seed, **keywords).model
        for seed in range(30)
    ]
    assert (
        least <= sum(abs(model.weights @ model.means[:, 0] + 2) < 0.2 for model in fitted) <= most
    )
