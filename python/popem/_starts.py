"""What `x0` may be, for searches and samplers alike."""

from typing import Any

import numpy as np

from ._result import Result
from ._types import Array
from .models._adapter import Adapter
from .spaces import Space

#: The points drawn from an `x0` model that the method cannot take as its own; a rule of thumb.
_SAMPLED_STARTS = 32


def is_model(x0: Any) -> bool:
    return hasattr(x0, "sample") and hasattr(x0, "fit")


def start_rows(x0: Any, space: Space, seed: int) -> Array | None:
    """The rows that `x0` gives, or some drawn from it if it is a model."""
    if x0 is None:
        return None
    if isinstance(x0, Result):
        raise TypeError("x0 takes a result's x or model, not the result")
    if is_model(x0):
        return space._decoded(Adapter(x0, space).sample(_SAMPLED_STARTS, seed))
    rows = np.array(space._rows(x0, "x0"))
    if len(rows) == 0:
        raise ValueError("x0 holds no points")
    return rows
