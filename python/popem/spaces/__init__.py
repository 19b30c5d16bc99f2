"""Spaces say what the objective receives. A dict of spaces is one too."""

from ._base import Space
from ._bits import Bits, Subset
from ._discrete import Choices, Integers, Permutation
from ._reals import Reals

__all__ = ["Bits", "Choices", "Integers", "Permutation", "Reals", "Space", "Subset"]
