"""The base class of objects that only hold settings for a run, such as methods."""

from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")


def changed(original: _T, **changes: Any) -> _T:
    """A shallow copy with some attributes replaced, in a fraction of `copy.copy`'s time."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original), **changes)
    return twin


class Config:
    """Settings that a run never changes. The repr lists the public attributes that are set."""

    def __repr__(self) -> str:
        shown = (
            f"{name}=<{'x'.join(map(str, value.shape))} array>"
            if isinstance(value, np.ndarray) and value.size > 8
            else f"{name}={value!r}"
            for name, value in vars(self).items()
            if value is not None and not name.startswith("_")
        )
        return f"{type(self).__name__}({', '.join(shown)})"
