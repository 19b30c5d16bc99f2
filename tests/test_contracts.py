"""What every method promises, on every kind of space that it serves."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import popem
import pytest
from conftest import served

BITS = popem.Bits(12)
REALS = popem.Reals(3, lower=-2, upper=3)
GOALS = {BITS: np.array([1, 0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 1]), REALS: np.array([0.5, -1.0, 2.0])}


class Case(NamedTuple):
    method: str | None
    space: popem.spaces.Space

    def loss(self, x):
        return ((x - GOALS[self.space]) ** 2).sum(axis=-1)

    @property
    def budget(self):
        return 300 if self.method in ("bayesian", "trust-region") else 4000

    def keywords(self, given):
        return {"method": self.method, "max_evals": self.budget, "seed": 0} | given

    def minimize(self, objective=None, space=None, **keywords):
        return popem.minimize(
            objective or self.loss, space or self.space, **self.keywords(keywords)
        )


CASES = [Case(name, space) for space in GOALS for name in served(space)]
pytestmark = pytest.mark.parametrize(
    "case", CASES, ids=lambda c: f"{c.method}-{type(c.space).__name__}"
)


class Recorder:
    def __init__(self, function):
        self.function, self.arrays, self.copies, self.values = function, [], [], []

    def __call__(self, x):
        self.arrays.append(x)
        self.copies.append(x.copy())
        self.values.append(self.function(x))
        return self.values[-1]


def same_run(a, b):
    return np.array_equal(a.evaluations.points, b.evaluations.points) and a.nfev == b.nfev


def test_the_result_is_the_best_of_what_was_evaluated(case):
    recorder = Recorder(case.loss)
    result = case.minimize(recorder)
    assert result.fun == case.loss(result.x) == min(recorder.values) < 0.05
    assert (result.nfev, result.stop, result.success) == (len(recorder.values), "max_evals", True)
    assert result.nfev == case.budget
    assert np.array_equal(result.evaluations.points, recorder.copies)
    assert np.array_equal(result.evaluations.values, recorder.values)
    assert np.array_equal(recorder.arrays, recorder.copies), "stored arrays were written to"
    case.space._rows(recorder.copies)


def test_a_budget_smaller_than_a_population_is_spent_exactly(case):
    recorder = Recorder(case.loss)
    assert case.minimize(recorder, max_evals=5).nfev == len(recorder.values) == 5


def test_a_seed_fixes_the_run_and_global_state_is_untouched(case):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first = case.minimize(seed=None, max_evals=600, threads=1)
    assert same_run(
        first, case.minimize(seed=first.seed, batch_size=first.batch_size, max_evals=600, threads=2)
    )
    assert not same_run(first, case.minimize(seed=first.seed + 1, max_evals=600))
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002


def test_minimizing_is_maximizing_the_negative(case):
    mirrored = popem.maximize(lambda x: -case.loss(x), case.space, **case.keywords({}))
    assert same_run(case.minimize(), mirrored)


def test_vectorized_calls_give_the_same_run(case):
    vectorized = case.minimize(lambda x: list(case.loss(x)), vectorized=True)
    by_hand = popem.Optimizer(
        case.space, direction="minimize", **case.keywords({"batch_size": vectorized.batch_size})
    )
    while by_hand.result.stop is None:
        points = by_hand.ask()
        by_hand.tell(points, case.loss(points))
    # By hand, the last batch is asked short; a run asks it whole and evaluates a part.
    points = [run.evaluations.points[: case.budget - 100] for run in (vectorized, by_hand.result)]
    assert np.array_equal(*points)


def test_what_the_objective_does_to_its_argument_changes_nothing(case):
    def vandal(x):
        value = case.loss(x)
        x[...] = 0
        x.flags.writeable = value > 1
        return value

    assert same_run(case.minimize(vandal), case.minimize())


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
def test_nan_and_infinity_rank_last(case, bad):
    result = case.minimize(lambda x: bad if x[1] > 0.5 else case.loss(x))
    assert result.fun < 0.05


def test_infinity_is_an_ordinary_best(case):
    result = case.minimize(lambda x: -np.inf if case.loss(x) < 2 else case.loss(x))
    assert (result.fun, result.success) == (-np.inf, True)


@pytest.mark.parametrize("value", [np.nan, -3.0])
def test_a_flat_objective_ends_by_itself(case, value):
    result = case.minimize(lambda x: value, max_evals=None)
    assert result.stop in ("converged", "exhausted")
    assert result.success == (value == -3) == ("NaN" not in result.message)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e6), (1e-18, 0), (1, -5)])
def test_scale_and_shift_do_not_matter(case, scale, shift):
    result = case.minimize(lambda x: scale * case.loss(x) + shift, max_evals=None)
    assert case.loss(result.x) < 1e-3
    assert result.stop in ("converged", "exhausted")


def test_one_variable_works(case):
    space = popem.Bits(1) if case.space is BITS else popem.Reals(1, lower=0, upper=1)
    assert case.minimize(lambda x: -x[0], space, max_evals=None).x == [1]


def test_each_limit_gives_its_reason(case):
    reached = case.minimize(target=1)
    assert (reached.stop, reached.success) == ("target", True)
    assert np.argmax(reached.evaluations.values <= 1) >= reached.nfev - 3 * reached.batch_size
    missed = case.minimize(target=-1, max_evals=100)
    assert (missed.stop, missed.success) == ("max_evals", False)
    counted = case.minimize(max_generations=3)
    assert (counted.stop, counted.nit) == ("max_generations", 3)
    timed = case.minimize(max_seconds=0)
    assert (timed.stop, timed.nfev) == ("max_seconds", 1)


def test_the_callback_sees_each_generation_and_can_stop(case):
    seen = []
    result = case.minimize(callback=lambda so_far: seen.append(so_far) or so_far.nit == 4)
    assert [so_far.nit for so_far in seen] == [1, 2, 3, 4]
    assert (result.stop, seen[0].stop, result.nfev) == ("callback", None, seen[-1].nfev)
    history = pd.DataFrame(result.history)
    assert list(history) == ["generation", "evaluations", "seconds", "best", "mean"]
    assert list(history.best) == [so_far.fun for so_far in seen]
    assert history["mean"][0] == pytest.approx(seen[0].evaluations.values.mean())
    assert len(seen[1].history["best"]) == 2


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_arrives_with_the_work_so_far(case, kind):
    def failing(x):
        if len(recorder.values) == 77:
            raise kind("the user's own")
        return case.loss(x)

    recorder = Recorder(failing)
    with pytest.raises(kind, match="the user's own") as caught:
        case.minimize(recorder)
    assert caught.traceback[-1].name == "failing"
    result = caught.value.popem_result
    assert (result.nfev, result.fun, result.stop) == (77, min(recorder.values), "interrupted")


def test_starting_points_are_evaluated_first_and_searched_around(case):
    goal = GOALS[case.space]
    assert case.minimize(x0=goal, max_evals=1).fun == 0
    assert np.array_equal(
        case.minimize(x0=[0 * goal, goal]).evaluations.points[:2], [0 * goal, goal]
    )
    warm, cold = (
        [case.minimize(x0=x0, max_evals=13, seed=s) for s in range(10)] for x0 in (goal, None)
    )
    means = [np.mean([run.evaluations.values[1:] for run in runs]) for runs in (warm, cold)]
    assert means[0] < means[1]


def test_results_pickle_and_models_start_new_runs(case):
    result = pickle.loads(pickle.dumps(case.minimize(max_evals=3001)))
    assert result.history["evaluations"][-1] == len(result.evaluations.values) == 3001
    assert len(repr(result)) < 300
    if result.model is not None:
        again = case.minimize(x0=result.model, max_evals=20)
        assert again.evaluations.values.mean() < result.evaluations.values[:20].mean()


def test_a_laboratory_may_tell_anything_in_any_order(case, rng):
    optimizer = popem.Optimizer(case.space, direction="minimize", method=case.method, seed=0)
    assert optimizer.result.x is None
    optimizer.tell(0 * GOALS[case.space], case.loss(0))
    for _ in range(150):
        asked = np.concatenate([optimizer.ask(17), optimizer.ask(8)])
        waiting = rng.permutation(optimizer.pending)
        assert len(asked) == 25 <= len(waiting)
        optimizer.tell(waiting[3:], case.loss(waiting[3:]))
        assert sorted(optimizer.pending.tolist()) == sorted(waiting[:3].tolist())
    with pytest.raises(ValueError, match="one value for each of 3 points"):
        optimizer.tell(waiting[:3], [1.0])
    with pytest.raises(ValueError, match=r"0 and 1|must lie in the space"):
        optimizer.tell(waiting[:3] + 7, [1.0, 2.0, 3.0])
    assert optimizer.result.nfev == 1 + 150 * 25 - 3
    assert optimizer.result.fun < 0.2
