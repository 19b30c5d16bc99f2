"""The problems that the default on reals was tuned on. No figure in the manual comes from them."""

import numpy as np
import popem
from harness import Problem


def _shapes():
    """Functions of z that are 0 at z = 0 and positive elsewhere, for z within about 10."""

    def levy(z):
        w = z / 2
        return np.sin(np.pi * w[0]) ** 2 + w**2 @ (1 + 10 * np.sin(np.pi * np.roll(w, 1)) ** 2)

    def ackley(z):
        bowl = 20 * -np.expm1(-0.8 * np.sqrt(np.mean(z**2)))
        return bowl + np.e - np.exp(np.cos(8 * np.pi * z).mean())

    def dixon_price(z):
        x = z + 2 ** -(1 - 2.0 ** -np.arange(len(z)))
        return z[0] ** 2 + np.arange(2, len(z) + 1) @ (2 * x[1:] ** 2 - x[:-1]) ** 2

    def griewank(z):
        return z @ z + 1 - np.cos(60 * z / np.sqrt(np.arange(1, len(z) + 1))).prod()

    def wells(z):
        centres = np.random.default_rng(5).uniform(-4, 4, (12, len(z)))
        depths = np.exp(-((z - centres) ** 2).mean(axis=1)) * np.linspace(0.5, 0.95, 12)
        return 20 * (1 - max(np.exp(-np.mean(z**2)), depths.max()))

    def zakharov(z):
        tilt = np.arange(1, len(z) + 1) @ z / 2
        return z @ z + tilt**2 + tilt**4

    return {
        "quadratic": lambda z: (np.cumsum(z) ** 2).sum(),
        "stiff": lambda z: z**2 @ np.logspace(0, 5, len(z)),
        "wavy stiff": lambda z: (
            (z + 0.05 * z * np.sin(5 * np.log(abs(z) + 1e-99))) ** 2 @ np.logspace(0, 5, len(z))
        ),
        "one stiff": lambda z: 5e5 * np.expm1(np.tanh(z[0]) / 4 + z[0] / 9) ** 2 + z @ z,
        "one soft": lambda z: z[0] ** 2 + 1e4 * (z[1:] ** 2 @ (2 + np.tanh(3 * z[1:]))),
        "lopsided": lambda z: 10 * (np.expm1(z) - z).sum(),
        "log-cosh": lambda z: 10 * np.log(np.cosh(3 * z)).sum(),
        "quartic": lambda z: z**4 @ np.arange(1, len(z) + 1),
        "cone": lambda z: 10 * np.abs(z).sum(),
        "ridge": lambda z: z[0] ** 2 + 50 * np.abs(z[1:]).max(),
        "banana": lambda z: z[0] ** 2 + 300 * ((z[1:] - np.sin(z[:-1])) ** 2).sum(),
        "terraces": lambda z: (np.round(2 * z) ** 2).sum() + 1e-3 * z @ z,
        "rippled": lambda z: 3 * z @ z + 6 * (1 - np.cos(5 * z)).sum(),
        "Zakharov": zakharov,
        "Dixon-Price": dixon_price,
        "Levy": levy,
        "Ackley": ackley,
        "Griewank": griewank,
        "wells": wells,
    }


SHAPES = list(_shapes())


def shape(name, n, seed):
    """Shifted, raised and, for odd seeds, rotated."""
    rng, function = np.random.default_rng([seed, n, SHAPES.index(name)]), _shapes()[name]
    centre, least = rng.uniform(-4, 4, n), 100 * rng.normal()
    rotation = np.linalg.qr(rng.normal(size=(n, n)))[0] if seed % 2 else np.eye(n)

    def loss(x):
        return function(rotation @ (x - centre)) + least

    scale = np.median([loss(x) for x in rng.uniform(-5, 5, (20, n))]) - least
    return Problem(loss, popem.Reals(n, lower=-5, upper=5), least, scale=scale)


def squares(n, seed):
    """A random sum of squares with a minimum of 0, badly scaled, unbounded, and with a start."""
    rng, t = np.random.default_rng([seed, n]), np.linspace(0, 1, 3 * n)[:, None]
    mixing = rng.normal(size=(2 * n, n)) * np.logspace(0, -rng.uniform(0, 2), n)
    mixing = mixing @ np.linalg.qr(rng.normal(size=(n, n)))[0]
    model = [
        lambda x: np.tanh(mixing @ x / 2),
        lambda x: mixing @ x + 0.5 * (mixing[::-1] @ x) ** 2,
        lambda x: np.exp(mixing @ x / 2),
        lambda x: np.append(x[0], 8 * (x[1:] - x[:-1] ** 2)),
        lambda x: (x[::2] * np.exp(-t * np.resize(x[1::2], len(x[::2])) * 3)).sum(axis=1),
        lambda x: np.append(x**3 + 2 * np.roll(x, 1), x.prod()),
    ][seed % 6]
    truth, units = rng.uniform(0.3, 1.5, n), 10 ** (rng.normal(size=n) * (seed % 5 == 0))
    start, data = truth + rng.normal(size=n) * [0.5, 1, 4][seed // 6 % 3], model(truth)

    def loss(x):
        return ((model(x / units) - data) ** 2).sum()

    return Problem(loss, popem.Reals(n), x0=start * units, scale=loss(start * units))
