"""Checkpoints: what a file holds, when it is written, and how older files open.

Its modules are imported on first use, as most runs need none of them.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def opened(path: Any) -> AbstractContextManager[Any]:
    """A block that gives the `Keeper` of the file, or None if there is no path."""
    if path is None:
        return nullcontext()
    from .keeper import keeper_of

    return keeper_of(path)
