"""popem as a method of `scipy.optimize.minimize`."""

import inspect
import math
import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._checks import number, parameters_of
from ._evaluation.constraints import listed
from ._result import Result, Stop
from ._types import Data, Floats
from .optimize._minimize import minimize, search
from .optimize._search import Goal
from .spaces import Reals
from .spaces._product import reals_within

#: popem's names for SciPy's options.
_NAMES = {"maxfev": "max_evals", "maxiter": "max_generations", "disp": "progress"}
#: The statuses of Nelder-Mead and Powell, and that of a callback's StopIteration.
_STATUSES = {Stop.MAX_EVALS: 1, Stop.MAX_GENERATIONS: 2, Stop.CALLBACK: 99}
_OTHER_FAILURE = 3
#: A search has converged, in SciPy's local sense, once it has gained no more than `tol` over half
#: of its evaluations, and over at least this many for each variable, plus one. A rule of thumb.
_IDLE_A_VARIABLE = 20
_DEFAULT_TOL = 1e-9


class _Watch:
    """Calls SciPy's callback, and follows the progress of a run."""

    def __init__(self, callback: Any, tol: float | None, result_type: Any) -> None:
        self.callback, self.result_type = callback, result_type
        self.wants_result = callback and parameters_of(callback) == ["intermediate_result"]
        self.tol = None if tol is None else number("tol", tol, 0)
        self.best, self.gained_at, self.was_stopped = math.inf, 0, False

    def has_converged(self, result: Result) -> bool:
        least = _IDLE_A_VARIABLE * (len(result.x) + 1)
        is_idle = result.nfev - self.gained_at >= max(least, self.gained_at)
        # The default pauses its first descent to look around, which is no convergence.
        return bool(is_idle and not result._report.is_opening())

    def __call__(self, result: Result) -> bool:
        tol = _DEFAULT_TOL if self.tol is None else self.tol
        if not result.success or result.fun < self.best - tol * max(1, abs(result.fun)):
            self.best, self.gained_at = result.fun if result.success else math.inf, result.nfev
        try:
            if self.wants_result:
                self.callback(intermediate_result=self.result_type(x=result.x, fun=result.fun))
            elif self.callback:
                self.callback(result.x)
        except StopIteration:
            self.was_stopped = True
        return self.was_stopped or (self.tol is not None and self.has_converged(result))


def _with_arguments(function: Callable[..., Any], args: tuple[Any, ...], x: Floats) -> Any:
    return function(x, *args)


def _mapped(mapper: Callable[..., Any], function: Callable[..., Any], points: Floats) -> list[Any]:
    return list(mapper(function, points))


def _keywords(options: Data, warning: Any) -> Data:
    keywords = {_NAMES.get(name, name): value for name, value in options.items()}
    if unknown := sorted(keywords.keys() - inspect.signature(minimize).parameters.keys()):
        message = f"popem.scipy_method ignores unknown options: {', '.join(unknown)}"
        warnings.warn(message, warning, stacklevel=4)
    return {name: value for name, value in keywords.items() if name not in unknown}


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Any = None,
    **options: Any,
) -> Any:
    """For `scipy.optimize.minimize(f, x0, method=popem.scipy_method, ...)`.

    `options` takes the keywords of `popem.minimize`, and SciPy's `maxfev`, `maxiter` and `disp`.
    `workers` may also be -1 or a function like `map`. Hessians are ignored, and so are other
    options, with a warning as in SciPy.

    `maxfev` and `maxiter` are caps. A run ends sooner if it stops improving or, with `tol`, once
    half of its evaluations have gained no more than that. Its `status` is 0 for success, 1 or 2 if
    it was still improving at `maxfev` or `maxiter`, 99 if the callback raised `StopIteration`, and
    otherwise 3.
    """
    from scipy.optimize import OptimizeResult, OptimizeWarning

    keywords, objective = _keywords(options, OptimizeWarning), partial(_with_arguments, fun, args)
    space = Reals(np.size(x0)) if bounds is None else reals_within(bounds, np.size(x0))
    if callable(jac) and keywords.get("method") is None and not keywords.get("vectorized"):
        keywords.setdefault("gradient", partial(_with_arguments, jac, args))
    if keywords.get("workers") == -1:
        keywords["workers"] = os.cpu_count()
    elif callable(keywords.get("workers")):
        objective = partial(_mapped, keywords.pop("workers"), objective)
        keywords = {"batch_size": os.cpu_count()} | keywords | {"vectorized": True}
        keywords["equalities"] = [
            {"type": "eq", "fun": it} if callable(it) else it
            for it in listed(keywords.get("equalities"))
        ]
        if gradient := keywords.get("gradient"):
            keywords["gradient"] = partial(_mapped, map, gradient)
    caps = {Stop(_NAMES[name]) for name in ("maxfev", "maxiter") if options.get(name) is not None}
    watch = _Watch(callback, tol, OptimizeResult)
    result = search(
        Goal("minimize", ends_early=bool(caps)),
        objective,
        space,
        x0=np.clip(x0, space.lower, space.upper),
        constraints=constraints,
        callback=watch if callback or caps or tol is not None else None,
        **keywords,
    )

    status, message = 0 if result.success else _OTHER_FAILURE, result.message
    if watch.was_stopped:
        status, message = _STATUSES[Stop.CALLBACK], "`callback` raised `StopIteration`."
    elif result.stop in caps and not watch.has_converged(result):
        status = _STATUSES[result.stop]
    elif result.success and result.fun == math.inf:
        status, message = _OTHER_FAILURE, "every value was infinite"
    elif result.stop is Stop.CALLBACK:
        message = "stopped improving by more than tol"
    fields = {name: getattr(result, name) for name in ("x", "fun", "nfev", "nit", "seed")}
    maxcv = np.max([*result.constraints, *abs(result.equalities), 0.0])
    return OptimizeResult(success=not status, status=status, message=message, maxcv=maxcv, **fields)
