"""Optimize and sample functions that can only be evaluated."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._core import VERSION as __version__
from ._objective import Compiled
from ._optimizer import Optimizer
from ._result import Optima, Result, Stop
from ._search import find_optima, maximize, minimize
from .methods import EM
from .spaces import Bits, Reals

if TYPE_CHECKING:
    from . import baselines, problems
    from .sampling import Chains, ConvergenceWarning, rare_event, sample

from . import methods, models, weights

__all__ = [
    "EM",
    "Bits",
    "Chains",
    "Compiled",
    "ConvergenceWarning",
    "Optima",
    "Optimizer",
    "Reals",
    "Result",
    "Stop",
    "__version__",
    "baselines",
    "find_optima",
    "maximize",
    "methods",
    "minimize",
    "models",
    "problems",
    "rare_event",
    "sample",
    "weights",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("baselines", "problems"):
            return import_module(f".{name}", __name__)
        if name in ("Chains", "ConvergenceWarning", "rare_event", "sample"):
            return getattr(import_module(".sampling", __name__), name)
        raise AttributeError(f"module 'popem' has no attribute {name!r}")
