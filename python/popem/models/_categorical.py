"""Models of variables with a few options each, and of orderings, in NumPy.

Points are whole numbers. In a run on `Choices` they are the indices of the options.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._checks import fits_in_memory, generator, number, weights_for, whole
from .._types import Array, Floats, Seed
from ..spaces import Integers, Permutation, Space
from ..spaces._reals import Box
from ._base import Model

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MOST_OPTIONS = 1000


def is_categorical(space: Space) -> bool:
    """Whether its variables are few-valued and, but for the sizes of subsets, unconstrained."""
    return (
        isinstance(space, Box)
        and space._is_discrete
        and bool((space.upper - space.lower < MOST_OPTIONS).all())
        and all(group["sizes"] for group in space._groups)
    )


def _draw(weights: Floats, rng: "np.random.Generator") -> Array:
    """An index along the last axis, in proportion to the weights."""
    sums = weights.cumsum(axis=-1)
    indices: Array = (sums <= rng.random((*sums.shape[:-1], 1)) * sums[..., -1:]).sum(axis=-1)
    return indices


class _Counting(Model):
    """A model whose parameters are arrays of frequencies, which blend and save alike.

    `margin` is the share of each distribution that is spread evenly over its options. By default
    that is 0 on its own, and in a run `1 / n`, at most 0.05.
    """

    def __init__(self, *, margin: float | None = None) -> None:
        self.margin = None if margin is None else number("margin", margin, 0, 1)
        self._home: Any = None
        self._arrays: dict[str, Floats] = {}

    @abstractmethod
    def _blank(self, rng: "np.random.Generator") -> dict[str, Floats]: ...

    @abstractmethod
    def _counted(self, indices: Array, weights: Floats) -> dict[str, Floats]: ...

    @abstractmethod
    def _sampled(self, count: int, rng: "np.random.Generator") -> Array: ...

    @abstractmethod
    def _logs(self, indices: Array) -> Floats: ...

    def _home_of(self, points: Array) -> Box:
        return Integers(points.shape[1], lower=0, upper=points.max(axis=0))

    def _serves(self, space: Space) -> bool:
        return is_categorical(space)

    def _at(self, home: Any, seed: int) -> Self:
        model = self._with(_home=home)
        return model._with(_arrays=model._blank(generator(seed)))

    def _array(self, name: str) -> Floats:
        if not self._arrays:
            raise self._unfitted()
        return self._arrays[name]

    @property
    def _uniform(self) -> Floats:
        """By variable and option; zero where a variable has no such option."""
        sizes = (self._home.upper - self._home.lower + 1)[:, None]
        uniform: Floats = (np.arange(sizes.max()) < sizes) / sizes
        return uniform

    def _smooth(self, probabilities: Floats, uniform: Any) -> Floats:
        smoothed: Floats = probabilities + (self.margin or 0) * (uniform - probabilities)
        return smoothed

    def _indices(self, points: Any) -> Array:
        indices: Array = (Box._rows(self._home, points) - self._home.lower).astype(np.intp)
        return indices

    def _one_hot(self, indices: Array) -> Floats:
        options = self._uniform.shape[1]
        fits_in_memory("the points' indicators", 16 * indices.size * options, "use fewer points")
        return np.eye(options)[indices].reshape(len(indices), -1)

    def sample(self, n: int, seed: Seed = None) -> Array:
        self._array(next(iter(self._arrays), ""))
        points: Array = self._sampled(whole("n", n, 0), generator(seed)) + self._home.lower.astype(
            np.int64
        )
        return points

    def fit(
        self, points: "ArrayLike", weights: "ArrayLike | None" = None, *, seed: int = 0
    ) -> Self:
        model = (
            self if self._arrays else self._at(self._home_of(np.atleast_2d(points)), seed)._first()
        )
        indices = model._indices(points)
        return self._with(
            _home=model._home, _arrays=model._counted(indices, weights_for(len(indices), weights))
        )

    def _first(self) -> Self:
        return self

    def log_prob(self, points: "ArrayLike") -> Floats:
        """The logarithm of each point's probability; a scalar for a single point."""
        self._array(next(iter(self._arrays), ""))
        with np.errstate(divide="ignore"):
            logs = self._logs(self._indices(points))
        return logs[0] if np.ndim(points) == 1 and len(logs) == 1 else logs

    def blend(self, other: Self, rate: float) -> Self:
        """The model whose frequencies lie the share `rate` of the way from these to `other`'s."""
        return self._with(
            _arrays={k: old + rate * (other._arrays[k] - old) for k, old in self._arrays.items()}
        )

    def state(self) -> dict[str, Floats]:
        return dict(self._arrays)

    def from_state(self, state: dict[str, Floats]) -> Self:
        return self._with(_arrays=state)

    def _for_run(self, space: Space, starts: Array | None, seed: int) -> Self:
        if not self._serves(space):
            raise ValueError(f"{type(self).__name__} is not a model of {space!r}")
        model = self._at(space, seed)
        if model.margin is None:
            model.margin = min(1 / space.n, 0.05)
        if not self._arrays:
            return model if starts is None else model.blend(model.fit(starts), 0.9)
        if any(array.shape != model._arrays[name].shape for name, array in self._arrays.items()):
            raise ValueError(f"{self!r} was fitted on {self._home!r}, not on {space!r}")
        return model.from_state(self._arrays)


class CategoricalMixture(_Counting):
    """A mixture of independent variables: `weights`, and `probabilities` by component, variable
    and option. A fit takes `steps` EM steps, or 100 where there are no parameters yet.
    """

    def __init__(self, components: int = 5, *, steps: int = 3, margin: float | None = None) -> None:
        self.components, self.steps = (
            whole("components", components, 1, 1000),
            whole("steps", steps),
        )
        super().__init__(margin=margin)

    @property
    def weights(self) -> Floats:
        return self._array("weights")

    @property
    def probabilities(self) -> Floats:
        return self._array("probabilities")

    def _first(self) -> Self:
        return self._with(steps=100)

    def _blank(self, rng: "np.random.Generator") -> dict[str, Floats]:
        odds = self._uniform * rng.uniform(0.8, 1.2, (self.components, *self._uniform.shape)) ** (
            self.components > 1
        )
        return {
            "weights": np.full(self.components, 1 / self.components),
            "probabilities": odds / odds.sum(axis=2, keepdims=True),
        }

    def _counted(self, indices: Array, weights: Floats) -> dict[str, Floats]:
        masses, odds, indicators = (
            self.weights,
            self._array("probabilities"),
            self._one_hot(indices),
        )
        for _ in range(self.steps if self.components > 1 else 1):
            logs = (
                np.log(np.maximum(odds, 1e-300)).reshape(self.components, -1) @ indicators.T
                + np.log(masses)[:, None]
            )
            # The floor leaves an emptied component a little of every point, from which it recovers.
            shares = np.exp(np.maximum(logs - logs.max(axis=0), -30))
            shares *= weights / shares.sum(axis=0)
            masses = shares.sum(axis=1)
            odds = self._smooth(
                (shares @ indicators / masses[:, None]).reshape(odds.shape), self._uniform
            )
        return {"weights": masses, "probabilities": odds}

    def _sampled(self, count: int, rng: "np.random.Generator") -> Array:
        return _draw(
            self._array("probabilities")[rng.choice(self.components, count, p=self.weights)], rng
        )

    def _logs(self, indices: Array) -> Floats:
        logs = np.log(self._array("probabilities")[:, range(indices.shape[1]), indices]).sum(axis=2)
        return np.asarray(np.logaddexp.reduce(logs + np.log(self.weights)[:, None], axis=0))


class Categorical(CategoricalMixture):
    """Independent variables, with `probabilities` by variable and option."""

    def __init__(self, *, margin: float | None = None) -> None:
        super().__init__(1, margin=margin)

    @property
    def probabilities(self) -> Floats:
        return np.asarray(self._array("probabilities")[0])


class CategoricalTree(_Counting):
    """The Chow-Liu tree, whose `edges` are rows (parent, child), parents first."""

    def _blank(self, rng: "np.random.Generator") -> dict[str, Floats]:
        uniform = self._uniform
        fits_in_memory(
            f"pair counts of {uniform.size:,} options", 40 * uniform.size**2, 'use "umda"'
        )
        pairs = uniform[:, :, None, None] * uniform
        pairs[range(len(uniform)), :, range(len(uniform))] = uniform[:, None] * np.eye(
            uniform.shape[1]
        )
        return {"pairs": pairs}

    def _counted(self, indices: Array, weights: Floats) -> dict[str, Floats]:
        indicators = self._one_hot(indices)
        return {"pairs": ((indicators.T * weights) @ indicators).reshape(self._uniform.shape * 2)}

    @property
    def edges(self) -> Array:
        pairs = self._array("pairs")
        joint = -(pairs * np.log(np.maximum(pairs, 1e-300))).sum(axis=(1, 3))
        information, order = (
            np.diag(joint)[:, None] + np.diag(joint) - joint,
            [int(np.diag(joint).argmin())],
        )
        best, parents = np.full(len(joint), -np.inf), np.zeros(len(joint), np.int64)
        for _ in range(len(joint) - 1):
            information[:, order[-1]] = best[order[-1]] = -np.inf
            parents[information[order[-1]] > best] = order[-1]
            best = np.maximum(best, information[order[-1]])
            order.append(int(best.argmax()))
        return np.column_stack([parents[order[1:]], order[1:]]).astype(np.int64)

    def _tables(self) -> list[tuple[int, int, Floats]]:
        """Each variable, its parent, and its probabilities by the parent's option."""
        pairs, edges, uniform, tables = self._array("pairs"), self.edges.tolist(), self._uniform, []
        root = edges[0][0] if edges else 0
        for parent, child in [(root, root), *edges]:
            counts = pairs[parent, :, child] * (parent != child) + 1e-200 * np.diag(
                pairs[child, :, child]
            )
            tables.append(
                (
                    child,
                    parent,
                    self._smooth(counts / counts.sum(axis=1, keepdims=True), uniform[child]),
                )
            )
        return tables

    def _sampled(self, count: int, rng: "np.random.Generator") -> Array:
        indices = np.zeros((count, self._home.n), np.int64)
        for child, parent, table in self._tables():
            indices[:, child] = _draw(table[indices[:, parent]], rng)
        return indices

    def _logs(self, indices: Array) -> Floats:
        return np.asarray(
            sum(
                np.log(table[indices[:, parent], indices[:, child]])
                for child, parent, table in self._tables()
            )
        )


class Ordering(_Counting):
    """A permutation built item by item, by how often each stood at that place (`places`) and how
    often it followed the item before (`successors`). Tours teach the one, assignments the other.
    """

    @property
    def places(self) -> Floats:
        return self._array("places")

    @property
    def successors(self) -> Floats:
        return self._array("successors")

    def _serves(self, space: Space) -> bool:
        return isinstance(space, Permutation)

    def _home_of(self, points: Array) -> Box:
        return Permutation(points.shape[1])

    def _blank(self, rng: "np.random.Generator") -> dict[str, Floats]:
        fits_in_memory(
            f"an ordering of {self._home.n:,} items", 64 * self._home.n**2, "use the default method"
        )
        return {"places": self._uniform, "successors": self._uniform}

    def _counted(self, indices: Array, weights: Floats) -> dict[str, Floats]:
        n = indices.shape[1]
        keys = {
            "places": np.arange(n) * n + indices,
            "successors": np.roll(indices, 1, axis=1) * n + indices,
        }
        counts = {
            name: np.bincount(key.ravel(), weights.repeat(n), n * n) for name, key in keys.items()
        }
        return {
            name: self._smooth(count.reshape(n, n).astype(float), 1 / n)
            for name, count in counts.items()
        }

    def _odds(self, indices: Array, place: int, is_free: Array) -> Floats:
        after = self.successors[indices[:, place - 1]] if place else 1
        odds: Floats = (np.sqrt(self.places[place]) * after + 1e-100) * is_free
        return odds

    def _sampled(self, count: int, rng: "np.random.Generator") -> Array:
        indices, is_free = (
            np.zeros((count, self._home.n), np.int64),
            np.ones((count, self._home.n), bool),
        )
        for place in range(self._home.n):
            indices[:, place] = _draw(self._odds(indices, place, is_free), rng)
            is_free[range(count), indices[:, place]] = False
        return indices

    def _logs(self, indices: Array) -> Floats:
        logs, rows, is_free = (
            np.zeros(len(indices)),
            range(len(indices)),
            np.ones(indices.shape, bool),
        )
        for place in range(self._home.n):
            odds = self._odds(indices, place, is_free)
            logs += np.log(odds[rows, indices[:, place]] / odds.sum(axis=1))
            is_free[rows, indices[:, place]] = False
        return logs
