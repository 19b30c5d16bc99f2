"""The generated problems that the constrained and least-squares search was tuned on."""

import functools

import numpy as np
import real_families
from constrained_harness import Design
from popem import Integers, Reals
from scipy import optimize


def _function(kind, n, rng, is_harsh):
    """A smooth function on the unit box, of all the variables or of a few."""
    used = rng.permutation(n)[: n if rng.random() < 0.4 else rng.integers(1, 4)]
    k = len(used)
    slope, centre, mixing = rng.normal(size=k), rng.random(k), rng.normal(size=(k, k))
    powers = rng.choice([-3, -2, -1, 0, 0.6, 1, 2], (2, k)) / max(1, k / 3)
    floor, stretch = rng.choice([0.02, 0.3, 1]), 10 ** rng.uniform(0, 1.5, k)
    pitch = 9 if is_harsh else 3
    if is_harsh:
        floor, stretch = floor / 30, stretch**2 / 10
    return {
        "linear": lambda x: slope @ x[used],
        "separable": lambda x: slope @ x[used] + stretch @ (x[used] - centre) ** 2 / 5,
        "bowl": lambda x: np.sum((stretch * (mixing @ (x[used] - centre))) ** 2) / 30,
        "bilinear": lambda x: slope @ x[used] + x[used] @ mixing @ x[used] / k**0.5,
        "posynomial": lambda x: np.prod((x[used] + floor) ** powers, axis=1).sum(),
        "quartic": lambda x: slope @ x[used] + 8 * np.sum((x[used] - centre) ** 4),
        "exponential": lambda x: np.exp(mixing @ x[used] / k**0.5).sum(),
        "wavy": lambda x: slope @ np.sin(pitch * x[used] + 6 * centre),
    }[kind]


KINDS = ["linear", "separable", "bowl", "bilinear", "posynomial", "quartic", "exponential", "wavy"]


@functools.cache
def program(index, has_integers=False):
    """Random functions of very different scales, with a feasible point at a random place.

    From 120 on they are stiffer, steeper near the bounds, and have more local optima.
    """
    rng = np.random.default_rng([index, 14])
    n = int(rng.choice([2, 3, 4, 5, 5, 6, 7, 8, 10, 13]))
    whole = (n + 1) // 2 if has_integers else 0
    top = rng.choice([1, 4, 10, 50], whole)
    kinds = rng.choice(KINDS, rng.integers(1, 4))
    equal = int(rng.integers(1, n // 2 + 1)) if index % 3 == 0 and not has_integers else 0
    count = equal + int(rng.integers(0 if equal else 1, 2 * n))
    is_harsh = index >= 120
    kinds = [*kinds, ["bowl", "posynomial", "wavy"][index // 3 % 3]] if is_harsh else kinds
    terms = [_function(kind, n, rng, is_harsh) for kind in rng.choice(kinds, n)]
    slope = rng.normal(size=n)
    limits = [_function(kind, n, rng, is_harsh) for kind in rng.choice([*kinds, "linear"], count)]
    inside = rng.beta(0.8, 6 if is_harsh else 1.5, n)
    inside[:whole] = np.round(inside[:whole] * top) / top
    levels = np.array([each(inside) for each in limits])
    levels[equal:] += 0.2 * rng.random(count - equal) * (abs(levels[equal:]) + 0.1)
    sizes = 10 ** rng.uniform(-2, 3, count)

    def outputs(x):
        x = x / np.append(top, np.ones(n - whole))
        values = sizes * (np.array([each(x) for each in limits]) - levels)
        return slope @ x + sum(each(x) for each in terms), values[equal:], values[:equal]

    space = Reals(n - whole, lower=0, upper=1)
    space = {"whole": Integers(whole, lower=0, upper=top), "real": space} if whole else space
    return Design(outputs, space, 0.0)


def _curve(index, rng):
    curves = list(real_families.curves().values())
    model, truth, times = curves[index % len(curves)]
    data = model(times, *truth)
    data = data + rng.choice([0, 0.01, 0.1]) * data.std() * rng.normal(size=len(data))
    start = truth * np.exp(rng.choice([0.3, 1]) * rng.normal(size=len(truth)))
    return lambda x: model(times, *x) - data, start


def _system(rng):
    """Random equations with a root, or with none if there are more of them than variables."""
    n = int(rng.integers(2, 13))
    count, root = n * rng.integers(1, 4), rng.normal(size=n)
    first, second = rng.normal(size=(2, count, n)) * (rng.random((2, count, n)) < 2.5 / n + 0.1)
    first[range(n), range(n)] += 1
    weights, power = 10 ** rng.uniform(0, rng.choice([0.3, 2]), count), rng.integers(3)

    def values(x):
        inner = second @ x
        return first @ x + [inner**2, inner**3 / 3, np.expm1(inner.clip(max=50) / 2)][power]

    data = values(root) + rng.choice([0, 0.3]) * rng.normal(size=count)
    return lambda x: weights * (values(x) - data), root + rng.choice([1, 4]) * rng.normal(size=n)


@functools.cache
def fit(index):
    """The residuals of a curve or of a system, from a start that is some way off."""
    rng = np.random.default_rng([index, 15])
    residuals, start = _system(rng) if index % 2 else _curve(index // 2, rng)
    with np.errstate(all="ignore"):
        least = 2 * optimize.least_squares(residuals, start, x_scale="jac").cost
    return real_families.squares(residuals, Reals(len(start)), start, least)
