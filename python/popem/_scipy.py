"""popem as a method of `scipy.optimize.minimize`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._result import Result
from ._search import minimize
from .spaces import Reals

#: How far from equal an equality constraint may be.
_EQUALITY_TOLERANCE = 1e-6


def _at_most_zero(constraint: Any) -> Callable[..., Any]:
    """Any of SciPy's forms as a function that is at most 0 where feasible."""
    if isinstance(constraint, Mapping):
        if constraint.get("type") not in ("eq", "ineq"):
            raise ValueError(
                f"a constraint's type must be 'eq' or 'ineq', not {constraint.get('type')!r}"
            )
        lower, upper = 0, 0 if constraint["type"] == "eq" else np.inf
    else:
        lower, upper = constraint.lb, constraint.ub
    slack = _EQUALITY_TOLERANCE * np.equal(lower, upper)

    def excess(x: Any, *_: Any) -> Any:
        if isinstance(constraint, Mapping):
            values = constraint["fun"](x, *constraint.get("args", ()))
        else:
            values = constraint.A @ x if hasattr(constraint, "A") else constraint.fun(x)
        return np.maximum(lower - np.asarray(values), np.asarray(values) - upper) - slack

    return excess


def _callback(callback: Any, result_type: Any) -> Callable[[Result], bool]:
    """SciPy's two conventions; either may raise StopIteration to stop."""
    wants_result = list(inspect.signature(callback).parameters) == ["intermediate_result"]

    def call(result: Result) -> bool:
        try:
            callback(result_type(x=result.x, fun=result.fun) if wants_result else result.x)
        except StopIteration:
            return True
        return False

    return call


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    bounds: Any = None,
    constraints: Any = (),
    callback: Any = None,
    **options: Any,
) -> Any:
    """For `scipy.optimize.minimize(f, x0, method=popem.scipy_method, ...)`.

    `options` takes the keywords of `popem.minimize`, and SciPy's `maxfev`, `maxiter` and `disp`.
    Derivatives and `tol` are ignored. Constraints keep SciPy's signs; an equality holds to 1e-6.
    """
    from scipy.optimize import OptimizeResult

    for ignored in "jac", "hess", "hessp", "tol":
        options.pop(ignored, None)
    names = {"maxfev": "max_evals", "maxiter": "max_generations", "disp": "progress"}
    keywords = {names.get(name, name): value for name, value in options.items()}
    if bounds is None or hasattr(bounds, "lb"):
        lower, upper = getattr(bounds, "lb", None), getattr(bounds, "ub", None)
    else:
        lower, upper = map(list, zip(*bounds, strict=True))
    space = Reals(np.size(x0), lower=lower, upper=upper)
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    result = minimize(
        fun,
        space,
        x0=np.clip(x0, space.lower, space.upper),
        args=args,
        constraints=[_at_most_zero(constraint) for constraint in listed if constraint is not None],
        callback=callback and _callback(callback, OptimizeResult),
        **keywords,
    )
    fields = ("x", "fun", "nfev", "nit", "success", "message", "seed")
    return OptimizeResult(
        status=int(not result.success), **{name: getattr(result, name) for name in fields}
    )
