"""The families that figures on reals are reported on. `tuning_families.py` has the others."""

import functools

import numpy as np
import popem
from harness import Problem


def bbob(function, instance, n):
    import ioh

    loss = ioh.get_problem(function, instance, n, ioh.ProblemClass.BBOB)
    points = np.random.default_rng(0).uniform(-5, 5, (20, n))
    scale = np.median([loss(x) for x in points]) - loss.optimum.y
    return Problem(loss, popem.Reals(n, lower=-5, upper=5), loss.optimum.y, scale=scale)


def squares(residuals, space, x0=None, least=0.0):
    def loss(x):
        return np.sum(residuals(x) ** 2)

    return Problem(loss, space, least, x0, 1.0 if x0 is None else loss(x0) - least, residuals)


@functools.cache
def more_wild():
    """Moré and Wild's 53 sums of squares, from optimagic, each with its standard start."""
    import optimagic

    def problem(entry):
        residuals, x0 = entry["noise_free_fun"], np.array(entry["inputs"]["params"], float)
        return squares(residuals, popem.Reals(len(x0)), x0, entry["solution"]["value"])

    entries = optimagic.get_benchmark_problems("more_wild").values()
    return [problem(entry) for entry in entries if len(entry["inputs"]["params"]) <= 12]


def trajectory(name):
    """One of the European Space Agency's GTOP problems, from fcmaes."""
    from fcmaes import astro

    mission = getattr(astro, name)()
    lower, upper = mission.bounds.lb, mission.bounds.ub
    return Problem(mission.fun, popem.Reals(len(lower), lower=lower, upper=upper))


def cec2011(number):
    """The first is FM sound."""
    import minionpy

    suite = minionpy.CEC2011Functions(number)
    space = popem.Reals(suite.dimension, lower=suite.lb, upper=suite.ub)
    return Problem(lambda x: suite([x.tolist()])[0], space)


def ode_fit(name):
    """Rates fitted to exact data with a solver whose tolerance is 1e-3, so the loss is rough."""
    from scipy.integrate import solve_ivp

    def lotka_volterra(_, y, a, b, c, d):
        return [y[0] * (a - b * y[1]), y[1] * (c * y[0] - d)]

    def epidemic(_, y, infection, onset, recovery):
        new = infection * y[0] * y[2]
        return [-new, new - onset * y[1], onset * y[1] - recovery * y[2]]

    def kinetics(_, y, a, b, c, d, e):
        flow = d * y[2] - e * y[4]
        return [-(a + b) * y[0], a * y[0], b * y[0] - c * y[2] - flow, c * y[2], flow]

    slope, start, end, truth, upper = {
        "Lotka-Volterra": (lotka_volterra, [1, 0.5], 8, [1.1, 0.9, 0.7, 0.8], 2),
        "epidemic": (epidemic, [0.99, 0, 0.01], 30, [1.3, 0.4, 0.25], 3),
        "kinetics": (kinetics, [1, 0, 0, 0, 0], 4, [0.59, 0.3, 0.2, 2.7, 0.4], 5),
    }[name]

    def solution(rates, rtol):
        times = np.linspace(0, end, 12)
        return solve_ivp(slope, (0, end), start, t_eval=times, args=tuple(rates), rtol=rtol).y

    data = solution(truth, 1e-10)
    space = popem.Reals(len(truth), lower=0.01, upper=upper)
    return squares(lambda rates: (solution(rates, 1e-3) - data).ravel(), space)


ODE_FITS = ["Lotka-Volterra", "epidemic", "kinetics"]


def network(n, seed):
    """The cross-entropy of a network with one hidden layer on 100 digits: 75 weights a unit."""
    from sklearn.datasets import load_digits

    images, labels = (part[:100] for part in load_digits(return_X_y=True))
    images, hidden = np.column_stack([images / 16 - 0.3, np.ones(100)]), n // 75

    def loss(weights):
        first, second = np.split(weights.reshape(75, hidden), [65])
        scores = np.tanh(images @ first / 3) @ second.T / hidden**0.5
        scores -= scores.max(axis=1, keepdims=True)
        return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[range(100), labels])

    x0 = np.random.default_rng(seed).normal(size=n)
    return Problem(loss, popem.Reals(len(x0)), x0=x0)


def chain(n, seed):
    """A badly scaled bowl in which each variable is also tied to the next."""
    rng = np.random.default_rng(seed)
    centre, weights = rng.normal(size=n), 100 ** rng.random(n)

    def loss(x):
        z = x - centre
        return (weights @ z**2 + 10 * ((z[1:] - z[:-1] ** 2) ** 2).sum()) / n

    return Problem(loss, popem.Reals(n), x0=rng.normal(size=n))


def curves():
    """Each has its model, its true parameters and its abscissae."""
    e, line, decades = np.exp, np.linspace, np.geomspace
    return {
        "cooling": (lambda t, a, b, c: c + (a - c) * e(-t / b), [100, 400, 20], line(60, 3060, 26)),
        "charging": (
            lambda t, a, b, c: a * e(-b * t) - c,
            [-9e-7, 5e3, -9e-7],
            decades(1e-6, 0.01),
        ),
        "line": (lambda t, a, b: a * t + b, [3e4, -0.002], line(0, 1e-6)),
        "cubic": (lambda t, *c: np.polyval(c, t), [1e-3, -0.2, 7, 500], line(0, 100)),
        "power": (lambda t, a, b: a * t**b, [250, -0.7], decades(1, 1000)),
        "enzyme": (lambda t, v, k: v * t / (k + t), [4e-3, 2e-5], decades(1e-6, 1e-3)),
        "Hill": (lambda t, a, k, h: a / (1 + abs(k / t) ** h), [80, 30, 2.5], decades(1, 500)),
        "logistic": (lambda t, a, r, m: a / (1 + e(r * (m - t))), [5e3, 0.2, 40], line(0, 90)),
        "peak": (lambda t, a, m, s: a * e(-(((t - m) / s) ** 2)), [12, 25, 6], line(0, 50)),
        "Lorentz": (lambda t, a, m, s: a / ((t - m) ** 2 + s**2), [300, 14, 3], line(0, 30)),
        "Arrhenius": (lambda t, a, b: a * e(-b / t), [2e5, 4e3], line(280, 400)),
        "Gompertz": (lambda t, a, b, c: a * e(-b * e(-c * t)), [700, 6, 0.15], line(0, 40)),
        "diode": (lambda t, a, b: a * np.expm1(t / b), [1e-6, 0.05], line(0.1, 0.6)),
        "two rates": (
            lambda t, a, b, c, d: a * e(-b * t) + c * e(-d * t),
            [40, 0.5, 8, 0.02],
            line(0, 60),
        ),
        "logarithm": (lambda t, a, b: a * np.log(abs(1 + t / b)), [0.03, 200], line(0, 5e3)),
        "Weibull": (lambda t, a, b: e(-(abs(t / a) ** b)), [1200, 1.8], line(50, 3000)),
        "ringing": (lambda t, a, b, c: a * e(-b * t) * np.cos(c * t), [5, 0.3, 2], line(0, 8)),
        "rational": (lambda t, a, b, c: (a + b * t) / (1 + c * t), [90, 0.4, 0.05], line(0, 200)),
    }


def fit(model, truth, times):
    """Exact data, no bounds and a start of ones, which says nothing of the scales."""
    data = model(times, *truth)
    return Problem(
        lambda x: ((model(times, *x) - data) ** 2).sum(),
        popem.Reals(len(truth)),
        x0=np.ones(len(truth)),
        scale=((data - data.mean()) ** 2).sum(),
    )


def unlimited():
    """Small fits and over-wide boxes, by name. An answer within 1e-6 `scale` is right."""
    from scipy.optimize import rosen

    def wood(x):
        a, b, c, d = x
        valleys = 100 * (b - a * a) ** 2 + 90 * (d - c * c) ** 2 + (1 - a) ** 2 + (1 - c) ** 2
        return valleys + 10 * (b + d - 2) ** 2 + 0.1 * (b - d) ** 2

    def cone(x):
        return np.abs(np.cumsum(x - [3, -0.2, 40])).sum()

    def himmelblau(x):
        return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2

    boxes = {
        f"{loss.__name__} in {width:g}": Problem(loss, popem.Reals(n, lower=-width, upper=width))
        for loss, n in [(rosen, 5), (wood, 4), (cone, 3), (himmelblau, 2)]
        for width in (1e4, 1e6, 1e9)
    }
    return {name: fit(*curve) for name, curve in curves().items()} | boxes
