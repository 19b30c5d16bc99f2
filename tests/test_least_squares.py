"""`least_squares`, against linear algebra and SciPy."""

import numpy as np
import popem
import pytest
import scipy.optimize

TIMES = np.linspace(0, 4, 40)
DATA = 2.5 * np.exp(-1.3 * TIMES) + 0.5 + 0.05 * np.random.default_rng(0).normal(size=40)
BOX = popem.Reals(3, lower=0, upper=5)


def decay(x):
    a, rate, floor = np.moveaxis(x, -1, 0)[..., None]
    return a * np.exp(-rate * TIMES) + floor - DATA


EXPECTED = scipy.optimize.least_squares(decay, [1, 1, 1], xtol=1e-15, ftol=1e-15)


@pytest.mark.parametrize("keywords", [{"x0": [1, 1, 1]}, {"space": BOX, "max_evals": 80}])
def test_a_curve_is_fitted_as_scipy_fits_it(keywords):
    for seed in range(3):
        fit = popem.least_squares(decay, seed=seed, **keywords)
        assert fit.success
        assert fit.x == pytest.approx(EXPECTED.x, rel=1e-5)
        assert fit.fun == pytest.approx(2 * EXPECTED.cost, rel=1e-10)
        assert np.array_equal(fit.residuals, decay(fit.x))


@pytest.mark.parametrize("count", [6, 50, 100_000])
def test_a_linear_fit_takes_a_few_evaluations(rng, count):
    matrix, data = rng.normal(size=(count, 6)), rng.normal(size=count)
    fit = popem.least_squares(lambda x: matrix @ x - data, popem.Reals(6), max_evals=20, seed=0)
    assert fit.x == pytest.approx(np.linalg.lstsq(matrix, data)[0], abs=1e-7)


def test_residuals_beat_their_sum():
    def valley(x):
        return np.r_[10 * (x[1:] - x[:-1] ** 2), 1 - x]

    for seed in range(3):
        keywords = {"x0": np.full(8, 2.0), "max_evals": 80, "seed": seed}
        assert popem.least_squares(valley, **keywords).fun < 1e-12
        assert (
            popem.minimize(lambda x: valley(x) @ valley(x), popem.Reals(8), **keywords).fun > 0.01
        )


def test_bounds_and_constraints():
    sum_is_4 = {"type": "eq", "fun": lambda x: x.sum() - 4}
    bounds = [(0, 5), (0, 1.1), (0, 5)]
    expected = scipy.optimize.minimize(
        lambda x: decay(x) @ decay(x), [2, 1, 1], bounds=bounds, constraints=sum_is_4, tol=1e-14
    )
    fit = popem.least_squares(decay, bounds, constraints=sum_is_4, max_evals=100, seed=0)
    assert fit.x == pytest.approx(expected.x, abs=1e-5)

    def together(x):
        return popem.Output(decay(x), equalities=x.sum() - 4, info={"rate": x[1]})

    same = popem.least_squares(together, bounds, max_evals=100, seed=0)
    assert (same.fun, same.to_dataframe().rate[0]) == (fit.fun, fit.evaluations.points[0, 1])


def test_restarts_find_a_frequency():
    def wave(x):
        return x[0] * np.sin(x[1] * TIMES) - 2 * np.sin(17 * TIMES)

    fits = [popem.least_squares(wave, [(0, 3), (0, 25)], max_evals=1500, seed=s) for s in range(7)]
    assert np.median([fit.fun for fit in fits]) < 1e-20


def test_a_mixed_space():
    space = {
        "power": popem.Integers(1, lower=0, upper=8),
        "size": popem.Reals(lower=0, upper=9, n=1),
    }

    def curve(p):
        return p["size"] * (TIMES / 4) ** p["power"] - 3 * (TIMES / 4) ** 5

    assert popem.least_squares(curve, space, max_evals=200, seed=0).x["power"] == 5


def test_workers_batches_and_checkpoints_make_the_same_run(tmp_path):
    keywords = {"seed": 0, "batch_size": 4, "max_evals": 120}
    calls = iter(range(21))
    with pytest.raises(StopIteration):
        popem.least_squares(
            lambda x: decay(x) + 0 * next(calls), BOX, checkpoint=tmp_path / "run", **keywords
        )
    plain = popem.least_squares(decay, BOX, **keywords)
    for other in {"vectorized": True}, {"workers": 2}, {"checkpoint": tmp_path / "run"}:
        fit = popem.least_squares(decay, BOX, **other, **keywords)
        assert np.array_equal(fit.evaluations.points, plain.evaluations.points)
        assert np.array_equal(fit.residuals, plain.residuals)


def test_noisy_residuals_are_fresh_ones(rng):
    def noisy(x):
        return decay(x) + 0.01 * rng.normal(size=40)

    fit = popem.least_squares(noisy, BOX, max_evals=300, seed=0)
    assert fit.fun_error > 0
    assert fit.x == pytest.approx(EXPECTED.x, rel=0.05)
    assert fit.residuals == pytest.approx(decay(fit.x), abs=0.06)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_region_of_useless_residuals_is_left(bad):
    def fragile(x):
        return decay(x) if x[1] < 2 and x[0] < 2.8 else np.full(40, bad)

    fits = [popem.least_squares(fragile, BOX, max_evals=400, seed=seed) for seed in range(5)]
    assert np.median([fit.fun for fit in fits]) == pytest.approx(2 * EXPECTED.cost)


@pytest.mark.parametrize("returned", [None, [], "1", [1j]])
def test_what_is_no_residual_is_refused(returned):
    with pytest.raises(TypeError, match="residuals"):
        popem.least_squares(lambda x: returned, BOX, on_error="skip")


def test_a_parameter_with_a_large_offset():
    times = 1e7 + np.linspace(0, 600, 100)

    def peak(p):
        return p[0] * np.exp(-(((times - p[1]) / p[2]) ** 2) / 2) + p[3]

    keywords = {"x0": [4, 1e7 + 280, 50, 0], "max_evals": 400}
    data = peak([5, 1e7 + 300, 40, 1])
    fits = [popem.least_squares(lambda p: peak(p) - data, seed=s, **keywords) for s in range(7)]
    assert np.median([fit.fun for fit in fits]) < 1e-10


def test_mistakes_are_named():
    for keywords in {"space": [1, 1, 1]}, {"space": ([0, 1], [9, 9])}, {"bounds": (0, 1)}:
        with pytest.raises(TypeError, match="its start as x0="):
            popem.least_squares(decay, **keywords)
    with pytest.raises(ValueError, match="residuals as before"):
        popem.least_squares(lambda x: decay(x)[: 30 + (x[0] > 2)], BOX)
    assert not popem.least_squares(lambda x: [np.inf], BOX, max_evals=20).success
