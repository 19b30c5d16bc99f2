"""What an objective may return. The core calls these for all but the commonest types."""

import reprlib
from numbers import Real
from typing import Any

import numpy as np

from .._types import Floats

NUMBERS = (Real, np.bool_)


def as_floats(returned: Any, expected: str) -> Floats:
    try:
        array = np.asanyarray(returned)
        is_numeric = array.dtype.kind in "biuf" or (
            array.dtype.kind == "O" and all(hasattr(item, "__float__") for item in array.flat)
        )
    except ValueError:
        is_numeric = False
    if not is_numeric:
        raise TypeError(
            f"expected {expected}, but got {type(returned).__name__}: {reprlib.repr(returned)}"
        )
    floats = array.astype(np.float64)
    # A masked value is a missing one, whatever lies under the mask.
    return np.asarray(floats if type(floats) is np.ndarray else np.ma.filled(floats, np.nan))


def as_value(returned: Any) -> float:
    expected = "the objective to return one number"
    array = as_floats(returned, expected)
    if array.size != 1:
        raise ValueError(f"expected {expected}, but got an array of shape {array.shape}")
    return float(array.item())


def as_values(returned: Any, count: int) -> Floats:
    if type(returned) is np.ndarray and returned.shape == (count,) and returned.dtype == float:
        return returned
    expected = f"one value for each of {count} points"
    array = as_floats(returned, expected)
    if array.size != count or array.squeeze().ndim > 1:
        raise ValueError(f"expected {expected}, shape ({count},), but got shape {array.shape}")
    return array.reshape(count)
