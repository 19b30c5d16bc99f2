"""popem as a method of `scipy.optimize.minimize`."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._checks import parameters_of
from ._evaluation.outputs import as_floats
from ._result import Result
from ._types import Floats
from .optimize._minimize import minimize
from .spaces import Reals

#: How far from equal an equality constraint may be.
_EQUALITY_TOLERANCE = 1e-6


class _Constraint:
    """Any of SciPy's forms, as values that must lie within bounds."""

    def __init__(self, given: Any) -> None:
        self.function: Callable[[Floats], Any]
        if isinstance(given, Mapping):
            if given.get("type") not in ("eq", "ineq"):
                raise ValueError(
                    f"a constraint's type is 'eq' or 'ineq', not {given.get('type')!r}"
                )
            self.lower, self.upper = 0, 0 if given["type"] == "eq" else np.inf
            self.function = lambda x: given["fun"](x, *given.get("args", ()))
        else:
            self.lower, self.upper = given.lb, given.ub
            self.function = given.A.__matmul__ if hasattr(given, "A") else given.fun
        self.is_equality = np.equal(self.lower, self.upper)

    def _values(self, x: Floats) -> Floats:
        returned = self.function(x)
        if np.asarray(returned).dtype == bool:
            raise TypeError("a constraint must return a number, not a bool")
        return np.atleast_1d(as_floats(returned, "a constraint to return numbers"))

    def excess(self, x: Floats) -> Floats:
        """At most 0 where feasible."""
        values = self._values(x)
        # An infinite bound holds for an infinite value too, though their difference is NaN.
        with np.errstate(invalid="ignore"):
            below = np.where(values == self.lower, 0.0, self.lower - values)
            above = np.where(values == self.upper, 0.0, values - self.upper)
        beyond: Floats = np.maximum(below, above)
        beyond -= _EQUALITY_TOLERANCE * self.is_equality
        return beyond

    def residuals(self, x: Floats) -> Floats:
        return np.where(self.is_equality, self._values(x), 0.0) - np.where(
            self.is_equality, self.lower, 0.0
        )


def _projected(x: Floats, equalities: list[_Constraint], space: Reals) -> Floats:
    """A nearby point on the equalities, by Gauss-Newton: no search hits one by chance."""

    def residuals(x: Floats) -> Floats:
        return np.concatenate([equality.residuals(x) for equality in equalities])

    for _ in range(20 if equalities else 0):
        now = residuals(x)
        if not np.isfinite(now).all() or np.abs(now).max() < _EQUALITY_TOLERANCE / 1000:
            break
        steps = 1e-7 * np.maximum(np.abs(x), 1e-3)
        steps[x + steps > space.upper] *= -1
        jacobian = (
            np.nan_to_num([(residuals(x + shift) - now) for shift in np.diag(steps)]).T / steps
        )
        downhill = -now @ jacobian
        is_free = np.where(downhill > 0, x < space.upper, x > space.lower)
        x = np.clip(x - np.linalg.lstsq(jacobian * is_free, now)[0], space.lower, space.upper)
    return x


def _callback(
    callback: Any, result_type: Any, place: Callable[[Floats], Floats]
) -> Callable[[Result], bool]:
    """SciPy's two conventions; either may raise StopIteration to stop."""
    wants_result = parameters_of(callback) == ["intermediate_result"]

    def call(result: Result) -> bool:
        try:
            x = place(result.x)
            callback(result_type(x=x, fun=result.fun) if wants_result else x)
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
    Derivatives and `tol` are ignored, and so are other options, with a warning as in SciPy.
    Constraints keep SciPy's signs; an equality holds to 1e-6.
    """
    from scipy.optimize import OptimizeResult, OptimizeWarning

    for ignored in "jac", "hess", "hessp", "tol":
        options.pop(ignored, None)
    names = {"maxfev": "max_evals", "maxiter": "max_generations", "disp": "progress"}
    keywords = {names.get(name, name): value for name, value in options.items()}
    if unknown := sorted(keywords.keys() - inspect.signature(minimize).parameters.keys()):
        message = f"popem.scipy_method ignores unknown options: {', '.join(unknown)}"
        warnings.warn(message, OptimizeWarning, stacklevel=3)
        keywords = {name: value for name, value in keywords.items() if name not in unknown}
    if bounds is None or hasattr(bounds, "lb"):
        lower, upper = getattr(bounds, "lb", None), getattr(bounds, "ub", None)
    else:
        lower, upper = map(list, zip(*bounds, strict=True))
    space = Reals(np.size(x0), lower=lower, upper=upper)
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    limits = [_Constraint(constraint) for constraint in listed if constraint is not None]
    equalities = [limit for limit in limits if limit.is_equality.any()]

    def place(x: Floats) -> Floats:
        return _projected(x, equalities, space)

    def excess(x: Floats) -> Floats:
        placed = place(x)
        return np.concatenate([limit.excess(placed) for limit in limits])

    result = minimize(
        lambda x: fun(place(x), *args),
        space,
        x0=np.clip(x0, space.lower, space.upper),
        constraints=excess if limits else None,
        callback=callback and _callback(callback, OptimizeResult, place),
        **keywords,
    )
    fields = {
        name: getattr(result, name) for name in ("fun", "nfev", "nit", "success", "message", "seed")
    }
    return OptimizeResult(x=place(result.x), status=int(not result.success), **fields)
