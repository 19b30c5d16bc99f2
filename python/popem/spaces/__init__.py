"""Spaces say what the objective receives."""

from ._base import Space
from ._bits import Bits
from ._reals import Reals

__all__ = ["Bits", "Reals", "Space"]
