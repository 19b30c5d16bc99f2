"""Search: the entry points, and the same search stepped by hand."""

from ._least_squares import least_squares
from ._minimize import find_optima, maximize, minimize
from ._optimizer import Optimizer

__all__ = ["Optimizer", "find_optima", "least_squares", "maximize", "minimize"]
