"""The product of a dict of spaces, whose variables the core sees as one row of floats."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._types import Array
from ._base import Space
from ._reals import CATEGORICAL, Box, Reals


class Product(Box):
    """A point is a dict of its members' points, and a batch a dict of arrays.

    A member of one variable gives a scalar, and in a batch a vector.
    """

    _rows_are_points = False

    def __init__(self, members: Mapping[Any, Any]) -> None:
        if not members:
            raise ValueError("a dict of spaces must not be empty")
        self.members = {key: as_space(member) for key, member in members.items()}
        spaces = list(self.members.values())

        def joined(name: str, for_bits: float) -> Array:
            return np.concatenate(
                [getattr(space, name, np.full(space.n, for_bits)) for space in spaces]
            )

        starts = np.cumsum([0] + [space.n for space in spaces]).tolist()
        super().__init__(
            starts[-1], lower=joined("lower", 0), upper=joined("upper", 1), log=joined("log", 0)
        )
        self._kinds = joined("_kinds", CATEGORICAL).astype(np.uint8)
        self._parts = [
            (key, space, slice(start, start + space.n))
            for (key, space), start in zip(self.members.items(), starts, strict=False)
        ]
        self._groups = [
            group | {"start": group["start"] + part.start, "end": group["end"] + part.start}
            for _, space, part in self._parts
            for group in space._groups
        ]

    def __repr__(self) -> str:
        return repr(self.members)

    def _size(self) -> float:
        return math.prod(space._size() for space in self.members.values())

    def _points(self, rows: Array) -> Any:
        points = {}
        for key, space, part in self._parts:
            value = space._points(rows[..., part].astype(space._row_dtype))
            if space.n == 1 and not isinstance(space, Product):
                value = value.item(0) if rows.ndim == 1 else value[:, 0]
            points[key] = value
        return points

    def _told_rows(self, points: Any, name: str = "points") -> Array:
        return self._rows(points, name, "_told_rows")

    def _rows(self, points: Any, name: str = "points", reader: str = "_rows") -> Array:
        """`reader` names the method that reads each member's part."""
        if isinstance(points, list | tuple):
            return np.concatenate(
                [np.empty((0, self.n)), *(self._rows(point, name, reader) for point in points)]
            )
        # A DataFrame has keys too.
        if not hasattr(points, "keys") or set(points.keys()) != self.members.keys():
            raise ValueError(
                f"{name} must be dicts with the keys {list(self.members)}, not {points!r:.200}"
            )
        parts = [
            getattr(space, reader)(_plain(points[key]), f"{name}[{key!r}]")
            for key, space in self.members.items()
        ]
        if len({len(part) for part in parts}) > 1:
            counts = [len(part) for part in parts]
            raise ValueError(f"{name} must have as many points under each key, not {counts}")
        return super()._rows(np.hstack(parts), name)


def _plain(column: Any) -> Any:
    """A pandas column as a list; anything else as it is."""
    return column.tolist() if hasattr(column, "iloc") else column


def reals_within(bounds: Any, n: int | None = None) -> Reals:
    """From SciPy's `Bounds`, or from a pair for each variable."""
    lower, upper = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else zip(*bounds, strict=True)
    return Reals(n or np.size(lower), lower=lower, upper=upper)


def as_space(space: Any) -> Space:
    if isinstance(space, Space):
        return space
    if isinstance(space, Mapping):
        return Product(space)
    are_pairs = isinstance(space, list | tuple | np.ndarray) and len(space) > 0
    if hasattr(space, "lb") or (are_pairs and all(np.shape(pair) == (2,) for pair in space)):
        return reals_within(space)
    raise TypeError(
        f"expected a space such as popem.Reals(3), a dict of them, or a list of pairs of bounds, "
        f"not {space!r:.80}"
    )
