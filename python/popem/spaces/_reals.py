"""`Reals`, and `Box`, the base class of every space that the core holds as floats."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._checks import read_only
from .._types import Array, Data, Floats
from ._base import Space, for_core

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

#: No search goes further from zero than this, so that squares and their sums stay finite.
HORIZON = 1e100
#: A told point may lie past a bound by this share of the bound, as float32 would put it. It may
#: also be the bound rounded to decimals, by the share of the range that `by_hand.rs` allows.
_FLOAT32_ERROR, _MAX_ROUNDING = 2e-7, 0.0051
#: An unbounded variable with no known scale starts in a range this wide, by a rule of thumb.
_DEFAULT_SPAN = 4.0
#: An entry of `x0` such as cos(pi / 2) is a rounded zero, and tells nothing of its scale. It is
#: recognized by a span below this share of the widest, which counts as `_MAX_ZERO_SCALE` at most.
_ZERO_SHARE, _MAX_ZERO_SCALE = 1e-14, 1e3
#: More entries than this share a scale if their logarithms spread less than this; those of normal
#: draws spread by 1.1. One that would be so small in less than one such start of this many does
#: not.
_MANY, _ONE_SCALE, _RARITY = 40, 1.6, 100
#: The kinds of variable, as the core numbers them.
REAL, ORDERED, CATEGORICAL = range(3)


def _evened(spans: Floats) -> Floats:
    """Many entries of one scale, such as a network's weights, are small only by chance."""
    if len(spans) <= _MANY or np.log(spans).std() > _ONE_SCALE:
        return spans
    typical = np.quantile(spans, 0.75)
    return np.where(spans * _RARITY * len(spans) > typical, spans.clip(typical), spans)


class Box(Space):
    """The spaces that the core holds as floats within bounds."""

    def __init__(
        self,
        n: int,
        *,
        lower: "ArrayLike | None" = None,
        upper: "ArrayLike | None" = None,
        log: "ArrayLike" = False,
    ) -> None:
        super().__init__(n)
        self.lower: Floats = self._per_variable("lower", lower, -np.inf)
        self.upper: Floats = self._per_variable("upper", upper, np.inf)
        self.log: Array = read_only(self._per_variable("log", log, 0) != 0)
        self._refuse(~(self.lower <= self.upper), "needs lower <= upper")
        self._refuse((self.lower > HORIZON) | (self.upper < -HORIZON), f"lies past {HORIZON}")
        self._refuse(self.log & (self.lower <= 0), "is log-scaled, so it needs lower > 0")

    @cached_property
    def _kinds(self) -> Array:
        return np.full(self.n, REAL, np.uint8)

    @cached_property
    def _is_real(self) -> bool:  # type: ignore[override]
        return not self._kinds.any()

    @cached_property
    def _is_discrete(self) -> bool:  # type: ignore[override]
        return bool(self._kinds.all())

    @cached_property
    def _reach(self) -> tuple[Floats, Floats]:
        return np.maximum(self.lower, -HORIZON), np.minimum(self.upper, HORIZON)

    def _size(self) -> float:
        widths = self.upper - self.lower
        with np.errstate(over="ignore"):
            return float(np.where(self._kinds, widths + 1, np.where(widths > 0, np.inf, 1)).prod())

    def __repr__(self) -> str:
        options = {"lower": -np.inf, "upper": np.inf, "log": False}
        shown = "".join(
            f", {name}={_brief(getattr(self, name))}"
            for name, default in options.items()
            if (getattr(self, name) != default).any()
        )
        return f"{type(self).__name__}({self.n}{shown})"

    def _per_variable(self, name: str, given: Any, default: float) -> Floats:
        values = np.array(default if given is None else given, ndmin=1)
        if values.dtype == object:
            values = np.array([default if value is None else value for value in values])
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be numbers, not {given!r:.80}")
        if values.shape not in ((1,), (self.n,)):
            raise ValueError(f"{name} must be a scalar or have length {self.n}, not {values.shape}")
        filled: Floats = read_only(np.full(self.n, values, dtype=np.float64))
        return filled

    def _refuse(self, wrong: Array, reason: str) -> None:
        if wrong.any():
            i = wrong.argmax()
            raise ValueError(
                f"variable {i} (lower={self.lower[i]}, upper={self.upper[i]}) {reason}"
            )

    def _coordinates(self, rows: Floats) -> Floats:
        """Points in the coordinates that models see."""
        return np.log(rows, out=rows.copy(), where=self.log) if self.log.any() else rows

    def _box(self, starts: Array | None) -> tuple[Floats, Floats]:
        """The corner and the sides of the box where a search starts, in search coordinates."""
        return self._plain_box if starts is None else self._box_around(starts)

    @cached_property
    def _plain_box(self) -> tuple[Floats, Floats]:
        origin, span = self._box_around(None)
        return read_only(origin), read_only(span)

    def _box_around(self, starts: Array | None) -> tuple[Floats, Floats]:
        # Discrete bounds widen by a half, so that each whole number has an equal share.
        half = 0.5 * (self._kinds != REAL)
        low, high = self._coordinates(self.lower) - half, self._coordinates(self.upper) + half
        is_bounded = (low >= -HORIZON) & (high <= HORIZON)
        if is_bounded.all():
            return low, high - low
        if starts is None or len(starts) == 0:
            centre = np.clip(0.0, low, high)
            span = np.maximum(_DEFAULT_SPAN, np.abs(centre))
        else:
            coordinates = self._coordinates(starts)
            centre = coordinates.mean(axis=0)
            span = np.maximum(2 * np.abs(coordinates).max(axis=0), np.ptp(coordinates, axis=0))
            is_zero = span <= _ZERO_SHARE * min(span.max(), _MAX_ZERO_SCALE)
            span[is_zero | self.log] = _DEFAULT_SPAN
            span[~is_bounded] = _evened(span[~is_bounded])
        span[is_bounded] = high[is_bounded] - low[is_bounded]
        return np.maximum(np.minimum(centre - span / 2, high - span), low), span

    def _data(self, starts: Array | None) -> Data:
        return self._plain_data if starts is None else self._data_around(starts)

    @cached_property
    def _plain_data(self) -> Data:
        return self._data_around(None)

    def _data_around(self, starts: Array | None) -> Data:
        origin, span = self._box(starts)
        arrays = {"lower": self.lower, "upper": self.upper, "origin": origin, "span": span}
        logs = np.flatnonzero(self.log).astype(np.uint32).tobytes()
        kinds = b"" if self._is_real else self._kinds.tobytes()
        data = super()._data(starts) | {"logs": logs, "kinds": kinds, "size": self._size()}
        return data | {name: array.tobytes() for name, array in arrays.items()}

    def _rows(self, points: Any, name: str = "points") -> Array:
        rows, (low, high) = for_core(self._matrix(points, name), np.float64), self._reach
        inside = (low <= rows) & (rows <= high)
        if not self._is_real and (broken := (rows != rows.round()) & (self._kinds != REAL)).any():
            raise ValueError(f"{name} must be whole numbers, not {rows[broken][0]}")
        if not inside.all():
            row, i = np.argwhere(~inside)[0]
            raise ValueError(
                f"{name} must lie in the space, but variable {i} is {rows[row, i]}, outside "
                f"[{low[i]}, {high[i]}]"
            )
        return rows


class Reals(Box):
    """`n` floats within bounds, ends included.

    A bound is a scalar, has length `n`, or is None. `log` marks all or some variables to be
    searched on a logarithmic scale, and needs their lower bounds to be above 0. Without bounds,
    the search starts within 2 of the origin or, given `x0`, on the scale of its entries.
    """

    def _told_rows(self, points: Any, name: str = "points") -> Array:
        try:
            return self._rows(points, name)
        except ValueError:
            # Rounding may have taken a point that lay on a bound just past it.
            rows = self._matrix(points, name).astype(np.float64)
        inside, (_, span) = rows.clip(*self._reach), self._box(None)
        with np.errstate(all="ignore"):
            gap = np.abs(rows - inside)
            digits = rows / 10 ** np.ceil(np.log10(2 * gap))
            is_near = gap <= _MAX_ROUNDING * span * np.where(self.log, inside, 1)
            is_rounded = is_near & (self._kinds == REAL) & (abs(digits - digits.round()) < 1e-6)
        is_rounded |= gap <= _FLOAT32_ERROR * np.abs(inside)
        return self._rows(np.where(is_rounded, inside, rows), name)


def _brief(values: Array) -> str:
    if (values == values[0]).all():
        return repr(values[0].item())
    return np.array2string(values, separator=", ", threshold=6)
