"""The base of objects that only describe what a run should do."""

from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")


def changed(original: _T, **changes: Any) -> _T:
    """A shallow copy with some attributes replaced, in a fraction of `copy.copy`'s time."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original), **changes)
    return twin


class Config:
    """Shown by its public attributes. A run never changes one."""

    def __repr__(self) -> str:
        shown = (
            f"{name}=<{'x'.join(map(str, value.shape))} array>"
            if isinstance(value, np.ndarray) and value.size > 8
            else f"{name}={value!r}"
            for name, value in vars(self).items()
            if value is not None and not name.startswith("_")
        )
        return f"{type(self).__name__}({', '.join(shown)})"
