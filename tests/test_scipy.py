"""`scipy_method` keeps the conventions of SciPy's own methods."""

import numpy as np
import popem
import pytest
from scipy import optimize
from scipy.optimize import rosen, rosen_der


def sphere(x):
    return ((x - 1) ** 2).sum(axis=-1)


def solve(objective=sphere, n=2, options=(), **keywords):
    options = {"seed": 0, **dict(options)}
    return optimize.minimize(
        objective, np.full(n, -2.0), method=popem.scipy_method, options=options, **keywords
    )


def stop(x):
    raise StopIteration


@pytest.mark.parametrize(
    "keywords", [{"callback": stop}, {"options": {"maxiter": 1}}, {"options": {"maxfev": 5}}]
)
def test_a_run_that_is_cut_short_has_the_status_of_nelder_mead(keywords):
    expected = optimize.minimize(rosen, [-2, -2], method="Nelder-Mead", **keywords)
    result = solve(rosen, **keywords)
    assert (result.success, result.status) == (False, expected.status)


def test_an_objective_that_is_always_infinite_fails():
    result = solve(lambda x: np.inf)
    assert (result.success, result.status) == (False, 3)


def test_limits_are_caps():
    result = solve(options={"maxiter": 100_000})
    assert result.success
    assert result.nfev == pytest.approx(solve().nfev, rel=0.5)
    calls = []
    line = {"type": "EQ", "fun": lambda x: calls.append(x) or x.sum() - 1}
    result = solve(constraints=line, options={"maxfev": 200})
    assert len(calls) == result.nfev <= 200
    assert result.success
    assert result.x == pytest.approx([0.5, 0.5], abs=1e-5)
    assert result.maxcv == abs(result.x.sum() - 1)


def test_maxcv_is_the_largest_violation():
    limits = optimize.NonlinearConstraint(lambda x: x, [2, 3], np.inf)
    result = solve(bounds=[(-2, 1)] * 2, constraints=limits, options={"maxfev": 300})
    assert (result.success, result.maxcv) == (False, 2)


def test_a_looser_tolerance_ends_sooner():
    loose, tight, none = (solve(rosen, 4, tol=tol) for tol in (0.1, 1e-12, None))
    assert loose.nfev < tight.nfev < none.nfev
    assert loose.success
    assert tight.fun < 1e-10


def test_a_jacobian_is_used():
    options = {"maxfev": 400}
    assert solve(rosen, 30, options, jac=rosen_der).fun < 1e-10
    assert solve(lambda x: (rosen(x), rosen_der(x)), 30, options, jac=True).fun < 1e-10


def test_a_callback_may_take_its_result_by_keyword():
    seen = []
    result = solve(
        callback=lambda *, intermediate_result: seen.append(intermediate_result.fun),
        options={"maxfev": 30},
    )
    assert seen[-1] == result.fun


def test_a_kept_constraint_is_never_broken():
    def guarded(x):
        assert x @ x >= 4
        return sphere(x)

    outside = optimize.NonlinearConstraint(lambda x: x @ x, 4, np.inf, keep_feasible=True)
    result = solve(guarded, constraints=outside, options={"maxfev": 300})
    assert result.x == pytest.approx([2**0.5] * 2, abs=1e-4)


@pytest.mark.parametrize("options", [{"workers": map}, {"workers": -1}, {"vectorized": True}])
def test_batches_go_with_constraints_on_single_points(options):
    limit = {"type": "ineq", "fun": lambda x: 0.5 - x[0]}
    result = solve(constraints=limit, options=options | {"maxfev": 1000})
    assert result.x == pytest.approx([0.5, 1], abs=1e-5)


@pytest.mark.parametrize(
    "constraints",
    [
        {"type": "ineq", "fun": lambda x, least: x.sum() - least, "args": (2,)},
        [{"type": "eq", "fun": lambda x: x.sum() - 2}],
        optimize.LinearConstraint([1, 1], 2, 9),
        optimize.NonlinearConstraint(np.sum, 2, np.inf),
    ],
)
@pytest.mark.parametrize("bounds", [[(None, 0.5), (-4, None)], optimize.Bounds(-9, [0.5, 9])])
def test_scipy_keeps_its_own_conventions(constraints, bounds):
    seen, options = [], {"seed": 0, "maxfev": 8000}
    result = optimize.minimize(
        lambda x, scale: scale * x @ x,
        [3, 3],
        args=(2,),
        method=popem.scipy_method,
        bounds=bounds,
        constraints=constraints,
        callback=lambda x: seen.append(x),
        options=options,
    )
    assert result.x == pytest.approx([0.5, 1.5], abs=1e-3)
    assert (result.success, result.status, result.maxcv < 1e-6) == (True, 0, True)
    assert result.nit - 1 <= len(seen) <= result.nit


@pytest.mark.parametrize("keywords", [{"tol": 1e-8}, {"options": {"maxfev": 200}}])
def test_a_pause_in_the_descent_is_not_taken_for_convergence(keywords):
    for seed in range(10):
        own = keywords | {"options": keywords.get("options", {}) | {"seed": seed}}
        result = optimize.minimize(rosen, [-1.2, 1], method=popem.scipy_method, **own)
        assert result.fun < 1e-8 or (not result.success and "options" in keywords)
