"""Sampling runs that are mended or extended, and draws that must not pass for converged."""

import numpy as np
import pytest
from popem import ConvergenceWarning, Reals, sample


def normal(x):
    return -0.5 * (x * x).sum(-1)


@pytest.fixture
def kept(tmp_path):
    return {"checkpoint": tmp_path / "run.popem", "vectorized": True, "seed": 0}


@pytest.mark.parametrize("change", [{"x0": [30, 30]}, {"x0": None}, {"thin": 3}])
def test_another_start_or_thinning_is_refused(change, kept):
    calls = []

    def interrupted(x):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return normal(x)

    with pytest.raises(KeyboardInterrupt):
        sample(interrupted, Reals(2), x0=[0, 0], **kept)
    with pytest.raises(ValueError, match=f"its {next(iter(change))} is"):
        sample(normal, Reals(2), **{"x0": [0, 0]} | change, **kept)
    assert sample(normal, Reals(2), x0=[0, 0], **kept).stop == "converged"


def test_a_refused_start_can_be_mended(kept):
    def half(x):
        return np.where(x[:, 0] > 0, normal(x), -np.inf)

    with pytest.raises(ValueError, match="no random start"):
        sample(lambda x: normal(x) - np.inf, Reals(2), **kept)
    with pytest.raises(ValueError, match="chain 0 starts"):
        sample(half, Reals(2), x0=[-1, 0], **kept)
    assert sample(half, Reals(2), x0=[1, 0], **kept).stop == "converged"


@pytest.mark.parametrize("wrong", [np.nan, np.inf])
@pytest.mark.parametrize("how", [{}, {"vectorized": False}, {"method": "metropolis"}])
def test_a_density_can_be_mended_after_a_nan(wrong, how, kept):
    def cut(beyond):
        return lambda x: np.where(x[..., 0] > 2.5, beyond, normal(x))[()]

    for _ in range(2):
        with pytest.raises(ValueError, match="the log-density is"):
            sample(cut(wrong), Reals(2), **kept | how)
    assert sample(cut(-np.inf), Reals(2), **kept | how).stop == "converged"


@pytest.mark.parametrize(("method", "decades"), [(None, 2), ("adaptive-metropolis", 1)])
def test_a_larger_limit_reopens_warm_up(method, decades, kept):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]

    def run(max_evals):
        def skewed(x):
            return normal(x @ axes / np.logspace(-decades, decades, 10))

        return sample(skewed, Reals(10), method=method, max_evals=max_evals, **kept)

    with pytest.warns(ConvergenceWarning):
        first, again = run(4000), run(4000)
    assert np.array_equal(first.draws, again.draws)
    extended = run(2 * 10**6)
    assert extended.stop == "converged"
    assert method or extended.nfev < 20_000
    assert np.array_equal(run(10**7).draws, extended.draws)


@pytest.mark.parametrize(
    ("density", "space", "cause"),
    [
        (lambda x: -np.logaddexp(0, -x[:, 0]), Reals(1), "improper"),
        (normal, Reals(2, lower=-1e16, upper=1e16), "distinct values"),
    ],
)
def test_the_limits_of_floats_do_not_pass_for_convergence(density, space, cause):
    with pytest.warns(ConvergenceWarning, match=cause):
        assert sample(density, space, vectorized=True, seed=0).stop == "exhausted"


@pytest.mark.parametrize("x0", [None, [0, 0]])
def test_it_says_when_every_evaluation_raised(x0):
    with pytest.raises(ValueError, match="every evaluation raised"):
        sample(lambda x: 1 / 0, Reals(2), x0=x0, on_error="skip")
