"""Checks on arguments. Most return the checked value; errors name the argument and its value."""

import inspect
import math
import os
import sys
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from ._types import Floats, Seed

#: The most memory that one population or one model may take. As a rule of thumb, a request for
#: more is a mistake, and an error serves better than a killed process.
MEMORY_LIMIT = 4 << 30


def whole(name: str, value: Any, least: int = 1, most: float = 2**63 - 1) -> int:
    """An integer in a range; `1e6` counts as one."""
    if type(value) is int and least <= value <= most:
        return value
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not isinstance(value, Integral) and not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    value = math.floor(value)
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value:,}")
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value:,}")
    return int(value)


def optional_count(name: str, value: Any, least: int = 1) -> int | None:
    return None if value is None else whole(name, value, least)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A number from `low` to `high`, ends included."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not low <= (checked := float(value)) <= high:
        raise ValueError(f"{name} must lie from {low:g} to {high:g}, not {value!r}")
    return checked


def positive(name: str, value: Any, high: float = 1e300) -> float:
    if (checked := number(name, value, 0, high)) == 0:
        raise ValueError(f"{name} must be above 0")
    return checked


def one_of(name: str, value: Any, options: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def finite(name: str, values: Any) -> Floats:
    """A new array of finite floats."""
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}")
    return array


def weights_for(count: int, weights: Any, name: str = "weights") -> Floats:
    """One weight a point, summing to 1; equal if none are given."""
    if count == 0:
        raise ValueError("there are no points to fit")
    if weights is None:
        return np.full(count, 1 / count)
    array = finite(name, weights)
    if array.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), not {array.shape}")
    if (top := array.max()) == 0 or array.min() < 0:
        raise ValueError(f"{name} must be at least 0, and not all 0")
    array /= top
    array /= array.sum()
    return array


def fits_in_memory(what: str, size: float, alternative: str) -> None:
    """Refuses `what` if `size`, the caller's estimate in bytes with temporaries, is too large."""
    if size > MEMORY_LIMIT:
        # Rounding up keeps the figure above the limit.
        gibibytes = np.ceil(10 * size / 2**30) / 10
        raise ValueError(
            f"{what} would take {gibibytes:,.1f} GiB, past the limit of "
            f"{MEMORY_LIMIT >> 30} GiB; {alternative}"
        )


def settled_seed(seed: Seed) -> int:
    """A seed as an integer. A fresh one has 48 bits, so that JSON's floats hold it exactly."""
    if seed is None:
        return int.from_bytes(os.urandom(6))
    if type(seed) is not int and isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    return whole("seed", seed, 0, 2**64 - 1)


def generator(seed: Seed) -> "np.random.Generator":
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(settled_seed(seed))


def read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def parameters_of(function: Any) -> list[str]:
    """The names of a user's function's parameters."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        # It would otherwise evaluate the annotations, which may name what only type checkers see.
        import annotationlib

        options["annotation_format"] = annotationlib.Format.STRING
    return list(inspect.signature(function, **options).parameters)
