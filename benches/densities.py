"""Vectorized log-densities for sampling, each with its dimension and exact variances if known."""

import numpy as np
from scipy.stats import ortho_group


def gaussian(n):
    """Rotated, with a covariance of condition number 1e3."""
    rotation, scales = ortho_group.rvs(n, random_state=n), np.logspace(0, 1.5, n)
    whiten = rotation / scales
    return (lambda x: -0.5 * ((x @ whiten) ** 2).sum(axis=1)), n, rotation**2 @ scales**2


def banana(n=8):
    """Haario's, with b = 0.03 and a first variance of 100."""

    def log_density(x):
        bent = x[:, 1] + 0.03 * x[:, 0] ** 2 - 3
        return -0.5 * (x[:, 0] ** 2 / 100 + bent**2 + (x[:, 2:] ** 2).sum(axis=1))

    return log_density, n, np.array([100, 19] + [1] * (n - 2))


def funnel(n=10):
    """Neal's."""

    def log_density(x):
        v = x[:, 0]
        return (
            -(v**2) / 18 - (n - 1) * v / 2 - (x[:, 1:] ** 2).sum(axis=1) * np.exp(-v.clip(-200)) / 2
        )

    return log_density, n, None


def logistic(n=20, rows=200):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, n)) + 0.5 * rng.normal(size=(rows, 1))
    signs = np.sign(features @ rng.normal(size=n) / 2 + rng.logistic(size=rows))
    design = (features * signs[:, None]).T
    return (lambda x: -np.logaddexp(0, -x @ design).sum(axis=1) - (x**2).sum(axis=1) / 8), n, None


DENSITIES = {
    "Gaussian 10": gaussian(10),
    "Gaussian 50": gaussian(50),
    "banana": banana(),
    "funnel": funnel(),
    "logistic regression": logistic(),
}
