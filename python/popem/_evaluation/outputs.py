"""What an objective may return. The core calls the readers here for all but plain numbers."""

import reprlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._types import Data, Floats

NUMBERS = (Real, np.bool_)


class Output:
    """All that one evaluation gives, for an objective that has more to say than its value.

    From a vectorized objective, each field, and each entry of `info`, has a row for each point.

    Args:
        value: The objective's value.
        constraints: A number or a vector that is at most 0 where the point is feasible.
        equalities: A number or a vector that is within 1e-6 of 0 where the point is feasible.
        info: A dict of anything else to keep, which `Result.to_dataframe` shows as columns. A
            checkpoint keeps numbers, strings, lists and dicts; it keeps an array as a list, and
            any other object as its `repr`.
    """

    __slots__ = ("_residuals", "constraints", "equalities", "info", "value")

    def __init__(
        self,
        value: Any,
        constraints: Any = None,
        equalities: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        self.value, self.constraints, self.equalities = value, constraints, equalities
        self.info = info
        #: `least_squares` sets those whose squares add up to the value.
        self._residuals: Floats | None = None

    def __repr__(self) -> str:
        given = [name for name in self.__slots__[1:-1] if getattr(self, name) is not None]
        fields = "".join(f", {name}={getattr(self, name)!r}" for name in given)
        return f"Output({self.value!r}{fields})"


class Block(NamedTuple):
    """The checked outputs of some consecutive trials, as the core reads them."""

    values: Floats
    is_failed: bool = False
    #: Each has a row for each trial.
    inequalities: Floats | None = None
    equalities: Floats | None = None
    residuals: Floats | None = None
    info: list[Data] | None = None

    def row(self, index: int) -> "Block":
        rows = slice(index, index + 1)
        columns: list[Any] = [None if it is None else it[rows] for it in self[2:]]
        return Block(self.values[rows], self.is_failed, *columns)


class Blocks(list[Block]):
    """Outputs that have been checked already."""


class InvalidOutputError(TypeError, ValueError):
    """A function returned something unusable. That is a mistake in it, so it is never skipped."""


def failures(count: int) -> Blocks:
    return Blocks([Block(np.full(count, np.nan), is_failed=True)])


def as_floats(returned: Any, expected: str) -> Floats:
    try:
        array = np.asanyarray(returned)
        is_numeric = array.dtype.kind in "biuf" or (
            array.dtype.kind == "O" and all(hasattr(item, "__float__") for item in array.flat)
        )
    except ValueError:
        is_numeric = False
    if not is_numeric:
        raise InvalidOutputError(
            f"expected {expected}, but got {type(returned).__name__}: {reprlib.repr(returned)}"
        )
    floats = array.astype(np.float64)
    # A masked value is a missing one, whatever lies under the mask.
    return np.asarray(floats if type(floats) is np.ndarray else np.ma.filled(floats, np.nan))


def _values(returned: Any, count: int | None) -> Floats:
    """A value for each of `count` points or, with None, for a single point."""
    if count is None:
        array = as_floats(returned, expected := "the objective to return one number")
        if array.size != 1:
            raise InvalidOutputError(
                f"expected {expected}, but got an array of shape {array.shape}"
            )
    else:
        array = as_floats(returned, expected := f"one value for each of {count} points")
        if array.size != count or array.squeeze().ndim > 1:
            raise InvalidOutputError(
                f"expected {expected}, shape ({count},), but got shape {array.shape}"
            )
    return array.ravel()


def constraint_rows(returned: Any, count: int | None) -> Floats:
    """A row of constraint values for each of `count` points or, with None, for a single point."""
    array = as_floats(returned, "a constraint to return numbers")
    items = returned if isinstance(returned, list | tuple) else [returned]
    if array.size and any(
        not isinstance(it, float) and np.asarray(it).dtype == bool for it in items
    ):
        raise InvalidOutputError(
            "a constraint must return a number that is at most 0 where feasible, not a bool; "
            "for a test that only passes or fails, return `0 if passes else 1`"
        )
    if count is not None and array.shape[:1] != (count,):
        raise InvalidOutputError(
            f"a vectorized constraint must return one row a point, not shape {array.shape}"
        )
    return array.reshape(count or 1, array.size // (count or 1))


def side_by_side(tables: Sequence[Floats]) -> Floats:
    return tables[0] if len(tables) == 1 else np.concatenate(tables, axis=1)


def _info(info: Any, count: int | None) -> list[Data]:
    """A dict for each point. Arrays are copied, as the objective may write to them again."""
    if not (isinstance(info, Mapping) and all(isinstance(name, str) for name in info)):
        raise InvalidOutputError(f"info must be a dict whose keys are strings, not {info!r:.80}")
    own = {name: it.copy() if isinstance(it, np.ndarray) else it for name, it in info.items()}
    if count is None:
        return [own]
    for name, column in own.items():
        if isinstance(column, str | Mapping) or np.shape(np.asarray(column, object))[:1] != (
            count,
        ):
            raise InvalidOutputError(
                f"info[{name!r}] must have an entry for each of {count} points"
            )
    return [dict(zip(own, row, strict=True)) for row in zip(*own.values(), strict=True)]


def _block(returned: Any, count: int | None) -> Block:
    if not isinstance(returned, Output):
        return Block(_values(returned, count))
    inequalities, equalities = (
        None if field is None else constraint_rows(field, count)
        for field in (returned.constraints, returned.equalities)
    )
    info = None if returned.info is None else _info(returned.info, count)
    residuals = None if returned._residuals is None else np.atleast_2d(returned._residuals)
    return Block(_values(returned.value, count), False, inequalities, equalities, residuals, info)


def read_one(returned: Any) -> Blocks:
    """What an objective returned for one point."""
    return returned if type(returned) is Blocks else Blocks([_block(returned, None)])


def read_many(returned: Any, count: int) -> Blocks:
    """What an objective returned for `count` points: values, an `Output`, or a list of either."""
    if type(returned) is Blocks:
        return returned
    if isinstance(returned, Output):
        is_single = count == 1 and np.ndim(returned.value) == 0
        return Blocks([_block(returned, None if is_single else count)])
    is_list = isinstance(returned, list | tuple) or getattr(returned, "dtype", None) == np.dtype(
        "O"
    )
    if not (is_list and Output in set(map(type, returned))):
        return Blocks([_block(returned, count)])
    if len(returned) != count:
        raise InvalidOutputError(
            f"expected an output for each of {count} points, not {len(returned)}"
        )
    return Blocks(_block(each, None) for each in returned)
