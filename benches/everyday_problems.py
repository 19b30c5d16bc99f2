"""Constrained and mixed problems. All were fixed before any tuning."""

import numpy as np
import popem


def g04(x):
    return 5.3578547 * x[2] ** 2 + 0.8356891 * x[0] * x[4] + 37.293239 * x[0] - 40792.141


def g04_limits(x):
    u = 85.334407 + 0.0056858 * x[1] * x[4] + 0.0006262 * x[0] * x[3] - 0.0022053 * x[2] * x[4]
    v = 80.51249 + 0.0071317 * x[1] * x[4] + 0.0029955 * x[0] * x[1] + 0.0021813 * x[2] ** 2
    w = 9.300961 + 0.0047026 * x[2] * x[4] + 0.0012547 * x[0] * x[2] + 0.0019085 * x[2] * x[3]
    return [-u, u - 92, 90 - v, v - 110, 20 - w, w - 25]


def g06(x):
    return (x[0] - 10) ** 3 + (x[1] - 20) ** 3


def g06_limits(x):
    return [100 - (x[0] - 5) ** 2 - (x[1] - 5) ** 2, (x[0] - 6) ** 2 + (x[1] - 5) ** 2 - 82.81]


def g07(x):
    squares = (x[2:] - [10, 5, 3, 1, 0, 11, 10, 7]) ** 2 @ [1, 4, 1, 2, 5, 7, 2, 1]
    return x[0] ** 2 + x[1] ** 2 + x[0] * x[1] - 14 * x[0] - 16 * x[1] + squares + 45


def g07_limits(x):
    a, b, c, d, e, f, g, h, i, j = x
    return [
        4 * a + 5 * b - 3 * g + 9 * h - 105,
        10 * a - 8 * b - 17 * g + 2 * h,
        -8 * a + 2 * b + 5 * i - 2 * j - 12,
        3 * (a - 2) ** 2 + 4 * (b - 3) ** 2 + 2 * c**2 - 7 * d - 120,
        5 * a**2 + 8 * b + (c - 6) ** 2 - 2 * d - 40,
        a**2 + 2 * (b - 2) ** 2 - 2 * a * b + 14 * e - 6 * f,
        0.5 * (a - 8) ** 2 + 2 * (b - 4) ** 2 + 3 * e**2 - f - 30,
        -3 * a + 6 * b + 12 * (i - 8) ** 2 - 7 * j,
    ]


def g09(x):
    a, b, c, d, e, f, g = x
    first = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2
    return first + 10 * e**6 + 7 * f**2 + g**4 - 4 * f * g - 10 * f - 8 * g


def g09_limits(x):
    a, b, c, d, e, f, g = x
    return [
        2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e - 127,
        7 * a + 3 * b + 10 * c**2 + d - e - 282,
        23 * a + b**2 + 6 * f**2 - 8 * g - 196,
        4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g,
    ]


#: The objective, the constraints, the space and the optimum.
CONSTRAINED = {
    "g04": (
        g04,
        g04_limits,
        popem.Reals(5, lower=[78, 33, 27, 27, 27], upper=[102, 45, 45, 45, 45]),
        -30665.539,
    ),
    "g06": (g06, g06_limits, popem.Reals(2, lower=[13, 0], upper=100), -6961.8139),
    "g07": (g07, g07_limits, popem.Reals(10, lower=-10, upper=10), 24.306209),
    "g09": (g09, g09_limits, popem.Reals(7, lower=-10, upper=10), 680.63006),
}

MIXED_SPACE = {
    "x": popem.Reals(5, lower=-3, upper=3),
    "z": popem.Integers(5, lower=-10, upper=10),
    "c": popem.Choices(sizes=[5] * 5),
}


def mixed(name, seed):
    """A function of five reals, five integers and five labels, with a hidden minimum of 0."""
    rng = np.random.default_rng([seed, 7])
    x0, z0, ranks = rng.uniform(-2, 2, 5), rng.integers(-6, 7, 5), rng.random((5, 5)).argsort()
    rotation = np.linalg.qr(rng.normal(size=(10, 10)))[0]

    def loss(x, z, c):
        x, z, c = np.asarray(x) - x0, (np.asarray(z) - z0) / 3, ranks[range(5), c]
        both, wrong, leading = np.append(x, z), np.count_nonzero(c), 5 - np.cumprod(c == 0).sum()
        match name:
            case "sphere":
                return both @ both + wrong
            case "ellipsoid":
                return both**2 @ np.logspace(0, 6, 10) + leading
            case "rotated":
                return (rotation @ both) ** 2 @ np.logspace(0, 3, 10) + wrong
            case "proximity":
                return ((x - c / 4) ** 2).sum() + z @ z + c.sum() / 5
            case "rastrigin":
                return both @ both + 2 * (1 - np.cos(2 * np.pi * x)).sum() + wrong
            case "rosenbrock":
                return (
                    (100 * (x[1:] - x[:-1] * (x[:-1] + 2)) ** 2 + x[:-1] ** 2).sum()
                    + z @ z
                    + leading
                )
            case "absolute":
                return np.abs(both).sum() * (1 + wrong) + wrong
            case "switch":
                return ((x - z * (c % 2)) ** 2).sum() + 0.3 * z @ z + np.sqrt(c).sum()
            case "ackley":
                rough = (
                    3 * (1 - np.exp(-0.5 * np.sqrt(both @ both / 10))) + 1 - np.cos(3 * x).mean()
                )
                return rough + wrong / 5
            case "chained":
                return (np.cumsum(both) ** 2).sum() + np.count_nonzero(np.diff(c)) + c[0] / 4

    return loss


TUNING = ["sphere", "ellipsoid", "rotated", "proximity", "rastrigin"]
HELD_OUT = ["rosenbrock", "absolute", "switch", "ackley", "chained"]
