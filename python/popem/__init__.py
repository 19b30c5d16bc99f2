"""Optimize and sample functions that can only be evaluated."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import methods, models, weights
from ._core import VERSION as __version__
from ._evaluation.compiled import Compiled
from ._evaluation.outputs import Output
from ._result import Optima, Result, Stop
from .methods import EM
from .optimize import Optimizer, find_optima, least_squares, maximize, minimize
from .spaces import Bits, Choices, Integers, Permutation, Reals, Subset

if TYPE_CHECKING:
    from . import baselines, problems
    from . import plot as plot
    from . import sklearn as sklearn
    from ._compare import compare
    from ._scipy import scipy_method
    from .rare_events import rare_event
    from .sampling import Chains, ConvergenceWarning, sample

#: What is imported on first use, and from where.
_LAZY = {
    **dict.fromkeys(("baselines", "plot", "problems", "sklearn")),
    **dict.fromkeys(("Chains", "ConvergenceWarning", "sample"), "sampling"),
    "rare_event": "rare_events",
    "compare": "_compare",
    "scipy_method": "_scipy",
}

__all__ = [
    "EM",
    "Bits",
    "Chains",
    "Choices",
    "Compiled",
    "ConvergenceWarning",
    "Integers",
    "Optima",
    "Optimizer",
    "Output",
    "Permutation",
    "Reals",
    "Result",
    "Stop",
    "Subset",
    "__version__",
    "baselines",
    "compare",
    "find_optima",
    "least_squares",
    "maximize",
    "methods",
    "minimize",
    "models",
    "problems",
    "rare_event",
    "sample",
    "scipy_method",
    "weights",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'popem' has no attribute {name!r}")
        module = import_module(f".{_LAZY[name] or name}", __name__)
        return getattr(module, name) if _LAZY[name] else module

    def __dir__() -> list[str]:
        return [*__all__, "plot", "sklearn"]
