"""The main algorithms again in plain, vectorized NumPy: something to time and test popem against.

Each search takes a function from a boolean matrix to a value a row, and maximizes it.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from ._types import Array, Floats

__all__ = [
    "Outcome",
    "annealing",
    "four_peaks",
    "ga",
    "mixture",
    "mixture_step",
    "mutual_information",
    "one_max",
    "six_peaks",
    "tree",
    "umda",
]

Objective = Callable[[Array], Array]
#: A floor on log-responsibilities, which keeps float32's slow subnormal numbers out of products.
_LOG_FLOOR = -50


class Outcome(NamedTuple):
    """The best point, its value, the evaluations spent, and the last model's parameters."""

    x: Array
    fun: float
    nfev: int
    model: Any


def one_max(points: Array) -> Array:
    """The number of ones in each row."""
    counts: Array = np.count_nonzero(points, axis=1)
    return counts


def _run_lengths(points: Array, end: int) -> Array:
    """The length of the run of equal bits at the start (`end=0`) or the end (-1) of each row."""
    breaks = points != points[:, end, None]
    lengths = (breaks[:, ::-1] if end else breaks).argmax(axis=1)
    lengths[lengths == 0] = points.shape[1]
    return np.asarray(lengths)


def four_peaks(points: Array, threshold: int) -> Array:
    """`problems.FourPeaks` of each row (Eq. 44)."""
    rows, n = np.arange(len(points)), points.shape[1]
    head, tail = points.argmax(axis=1), points[:, ::-1].argmin(axis=1)
    head[points[rows, head] == 0] = n
    tail[points[rows, n - 1 - tail] == 1] = n
    values: Array = np.maximum(head, tail) + n * (np.minimum(head, tail) > threshold)
    return values


def six_peaks(points: Array, threshold: int) -> Array:
    """`problems.SixPeaks` of each row (Eq. 45)."""
    head, tail = _run_lengths(points, 0), _run_lengths(points, -1)
    bonus = (np.minimum(head, tail) > threshold) & (points[:, 0] != points[:, -1])
    values: Array = np.maximum(head, tail) + points.shape[1] * bonus
    return values


def _loop(
    objective: Objective,
    model: Any,
    sample: Callable[[Any], Array],
    fit: Callable[[Any, Array], Any],
    generations: int,
    keep: float,
) -> Outcome:
    """Samples, evaluates, and fits the model to the best share `keep`, for each generation."""
    best_point, best, evaluations = np.empty(0), -np.inf, 0
    for _ in range(generations):
        points = sample(model)
        values = objective(points)
        evaluations += len(points)
        leader = values.argmax()
        if values[leader] > best:
            best_point, best = points[leader].copy(), float(values[leader])
        dropped = len(points) - max(1, round(keep * len(points)))
        model = fit(model, points[np.argpartition(values, dropped)[dropped:]])
    return Outcome(best_point, best, evaluations, model)


def umda(
    objective: Objective,
    n: int,
    *,
    population: int = 1000,
    generations: int = 100,
    keep: float = 0.5,
    learning_rate: float = 1.0,
    margin: float | None = None,
    seed: int | None = None,
) -> Outcome:
    """UMDA or, with a learning rate below 1, PBIL and the cross-entropy method."""
    rng, edge = np.random.default_rng(seed), 0.5 / n if margin is None else margin
    draws, points = np.empty((population, n), np.float32), np.empty((population, n), bool)

    def sample(probabilities: Array) -> Any:
        return np.less(rng.random(dtype=np.float32, out=draws), probabilities, out=points)

    def fit(probabilities: Array, chosen: Array) -> Any:
        means = chosen.mean(axis=0, dtype=np.float32)
        return (probabilities + learning_rate * (means - probabilities)).clip(edge, 1 - edge)

    return _loop(objective, np.full(n, 0.5, np.float32), sample, fit, generations, keep)


def mixture_step(
    shares: Floats, probabilities: Floats, points: Array, weights: Array, margin: float
) -> tuple[Floats, Floats]:
    """One weighted EM step for a Bernoulli mixture; `points` are floats."""
    log_off = np.log1p(-probabilities)
    logs = (np.log(probabilities) - log_off) @ points.T
    logs += (log_off.sum(axis=1) + np.log(shares))[:, None]
    responsibilities = np.exp(np.maximum(logs - logs.max(axis=0), _LOG_FLOOR))
    responsibilities *= weights / responsibilities.sum(axis=0)
    masses = responsibilities.sum(axis=1)
    return masses, (responsibilities @ points / masses[:, None]).clip(margin, 1 - margin)


def mixture(
    objective: Objective,
    n: int,
    *,
    components: int = 5,
    population: int = 1000,
    generations: int = 100,
    keep: float = 0.5,
    steps: int = 3,
    margin: float | None = None,
    seed: int | None = None,
) -> Outcome:
    """The Bernoulli mixture; its model is the pair (weights, probabilities)."""
    rng, edge = np.random.default_rng(seed), 0.5 / n if margin is None else margin
    draws, thresholds = np.empty((2, population, n), np.float32)

    def sample(model: Any) -> Any:
        picks = np.cumsum(model[0][:-1]).searchsorted(rng.random(population))
        np.take(model[1], picks, axis=0, out=thresholds, mode="clip")
        return rng.random(dtype=np.float32, out=draws) < thresholds

    def fit(model: Any, chosen: Array) -> Any:
        points, weights = chosen.astype(np.float32), np.full(len(chosen), 1 / len(chosen), "f4")
        for _ in range(steps):
            model = mixture_step(model[0], model[1], points, weights, edge)
        return model

    start = np.full(components, 1 / components, "f4"), rng.uniform(0.4, 0.6, (components, n))
    return _loop(objective, (start[0], start[1].astype("f4")), sample, fit, generations, keep)


def mutual_information(points: Array) -> Array:
    """The mutual information between each two columns of a matrix of floats that are 0 or 1."""
    both = points.T @ points / len(points)
    ones = np.diag(both)
    only = ones[:, None] - both
    neither = 1 - only - ones

    def term(p: Array) -> Any:
        return p * np.log(np.maximum(p, 1e-30))

    entropies, half = -term(ones) - term(1 - ones), term(only)
    information: Array = entropies[:, None] + entropies + term(both) + term(neither) + half + half.T
    return information


def tree(
    objective: Objective,
    n: int,
    *,
    chain: bool = False,
    population: int = 1000,
    generations: int = 100,
    keep: float = 0.3,
    margin: float | None = None,
    seed: int | None = None,
) -> Outcome:
    """The Chow-Liu tree or MIMIC's chain; its model is (order, parents, tables)."""
    rng, edge = np.random.default_rng(seed), 0.5 / n if margin is None else margin
    draws, columns = np.empty((n, population), np.float32), np.zeros((n, population), bool)

    def sample(model: Any) -> Array:
        order, parents, tables = model
        rng.random(dtype=np.float32, out=draws)
        if_zero, if_one = draws < tables[0][:, None], draws < tables[1][:, None]
        if_one ^= if_zero
        for variable in order:
            columns[variable] = if_zero[variable] ^ (if_one[variable] & columns[parents[variable]])
        return columns.T

    def fit(_: Any, chosen: Array) -> Any:
        points = chosen.astype(np.float32)
        information, ones = mutual_information(points), points.mean(axis=0)
        entropies = np.diag(information).copy()
        # Prim's algorithm, or for a chain the greedy choice. `mask` bars the variables in `order`.
        order = [int(entropies.argmin())]
        parents, best, mask = np.full(n, order[0]), np.full(n, -np.inf), np.zeros(n)
        for _ in range(n - 1):
            mask[order[-1]] = -np.inf
            links = information[order[-1]] + mask
            if chain:
                best = links - entropies
                parents[best.argmax()] = order[-1]
            else:
                parents[links > best] = order[-1]
                best = np.maximum(best, links) + mask
            order.append(int(best.argmax()))
        both, given = (points * points[:, parents]).mean(axis=0), ones[parents]
        tables = np.array([(ones - both) / (1 - given + 1e-9), both / (given + 1e-9)])
        tables[:, order[0]] = ones[order[0]]
        return order, parents.tolist(), tables.clip(edge, 1 - edge)

    start = range(n), [0] * n, np.full((2, n), 0.5, np.float32)
    return _loop(objective, start, sample, fit, generations, keep)


def ga(
    objective: Objective,
    n: int,
    *,
    population: int = 1000,
    generations: int = 100,
    keep: float = 0.3,
    crossover: Literal["uniform", "one-point"] | None = "uniform",
    mutation_rate: float | None = None,
    seed: int | None = None,
) -> Outcome:
    """The genetic algorithm or, with no crossover, the population hill-climber."""
    rng, rate = np.random.default_rng(seed), 1 / n if mutation_rate is None else mutation_rate

    def coins() -> Array:
        octets = rng.integers(256, size=(population, -(-n // 8)), dtype=np.uint8)
        return np.unpackbits(octets, axis=1, count=n).view(bool)

    def sample(parents: Array | None) -> Array:
        if parents is None:
            return coins()
        children: Array = parents[rng.integers(len(parents), size=population)]
        if crossover:
            cuts = rng.integers(1, max(n, 2), (population, 1))
            swapped = coins() if crossover == "uniform" else np.arange(n) >= cuts
            children ^= swapped & (children ^ parents[rng.integers(len(parents), size=population)])
        flips = rng.integers(children.size, size=rng.binomial(children.size, rate))
        children.reshape(-1)[flips] ^= True
        return children

    return _loop(objective, None, sample, lambda _, chosen: chosen, generations, keep)


def annealing(
    objective: Objective,
    n: int,
    *,
    steps: int = 10_000,
    temperatures: tuple[float, float] = (1.0, 0.05),
    seed: int | None = None,
) -> Outcome:
    """One round of simulated annealing, which is sequential: the objective gets a row at a time."""
    rng = np.random.default_rng(seed)
    point = rng.random((1, n)) < 0.5
    best_point, best = point[0].copy(), float(objective(point)[0])
    # Metropolis accepts a loss of up to the temperature times an exponential variate.
    value, allowances = best, np.geomspace(*temperatures, steps) * rng.exponential(size=steps)
    bits = rng.integers(n, size=steps).tolist()
    for bit, allowance in zip(bits, allowances.tolist(), strict=True):
        point[0, bit] ^= True
        proposed = float(objective(point)[0])
        if proposed < value - allowance:
            point[0, bit] ^= True
            continue
        value = proposed
        if value > best:
            best_point, best = point[0].copy(), value
    return Outcome(best_point, best, steps + 1, None)
