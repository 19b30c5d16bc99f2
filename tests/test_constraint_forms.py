"""The ways to give constraints, `keep_feasible`, and what a result says of them."""

import ctypes
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import popem
import pytest
import scipy.sparse
from popem import Output
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

BOX = popem.Reals(3, lower=-3, upper=3)
KEYWORDS = {"max_evals": 90, "seed": 0, "batch_size": 1}


def total(x):
    return x.sum(axis=-1)


def sphere(x):
    return (x * x).sum(axis=-1) - 2


def wall(x):
    return -0.5 - x[..., 0]


#: On the sphere and against the wall, the other two variables are equal.
LEAST = -0.5 - 3.5**0.5


def by_hand(objective, optimizer):
    while optimizer.result.stop is None:
        points = optimizer.ask()
        optimizer.tell(points, [objective(x) for x in points])
    return optimizer.result


def test_every_way_to_give_an_equality_makes_the_same_run():
    both = {"constraints": wall, "equalities": sphere}
    ranges = [NonlinearConstraint(wall, -np.inf, 0), NonlinearConstraint(sphere, 0, 0)]
    dicts = [{"type": "ineq", "fun": lambda x: -wall(x)}, {"type": "EQ", "fun": sphere}]
    joint = NonlinearConstraint(lambda x: [sphere(x), wall(x)], [0, -np.inf], 0)
    with ThreadPoolExecutor(1) as thread:
        results = [
            popem.minimize(lambda x: Output(total(x), wall(x), sphere(x)), BOX, **KEYWORDS),
            popem.minimize(total, BOX, **both, **KEYWORDS),
            popem.minimize(total, BOX, vectorized=True, **both, **KEYWORDS),
            popem.minimize(total, BOX, executor=thread, **both, **KEYWORDS),
            popem.minimize(total, BOX, constraints=ranges, vectorized=True, **KEYWORDS),
            popem.minimize(total, BOX, constraints=dicts, **KEYWORDS),
            popem.minimize(total, BOX, constraints=joint, **KEYWORDS),
            by_hand(total, popem.Optimizer(BOX, direction="minimize", **both, **KEYWORDS)),
        ]
    for result in results:
        assert np.array_equal(result.evaluations.points, results[0].evaluations.points)
        assert result.fun == pytest.approx(LEAST, abs=1e-5)
        assert (result.constraints, result.equalities) == ([wall(result.x)], [sphere(result.x)])


@pytest.mark.parametrize(
    "limits",
    [
        LinearConstraint(np.eye(3), -1, [2, 2, np.inf]),
        LinearConstraint(scipy.sparse.eye_array(3), -1, [2, 2, np.inf]),
        Bounds(-1, [2, 2, np.inf]),
        NonlinearConstraint(lambda x: x, -1, [2, 2, np.inf]),
    ],
)
def test_each_finite_limit_is_one_inequality(limits):
    result = popem.minimize(total, BOX, constraints=limits, **KEYWORDS)
    assert result.constraints == pytest.approx([0, -3, 0, -3, 0], abs=1e-9)


def test_a_result_names_what_it_breaks():
    keywords = {"constraints": lambda x: [x[0] - 9, 4 - x[1]], "equalities": lambda x: x[2] - 5}
    result = pickle.loads(pickle.dumps(popem.minimize(total, BOX, **keywords, **KEYWORDS)))
    assert not result.success
    assert result.message.endswith("breaks constraint[1] = 1, equality[0] = -2")
    assert (result.constraints[1], result.equalities[0]) == (1, -2)


def test_linear_constraints_that_cannot_be_met_are_reported():
    limits = LinearConstraint([[1, 1, 0], [1, 1, 0]], [1, -np.inf], [np.inf, 0])
    assert "no feasible point" in popem.minimize(total, BOX, constraints=limits).message


def test_a_noisy_result_has_the_constraints_of_its_own_point(rng):
    def noisy(x):
        return total(x) + 0.1 * rng.normal()

    result = popem.minimize(noisy, BOX, constraints=sphere, noisy=True, max_evals=400, seed=0)
    assert result.constraints == [sphere(result.x)]
    assert result.success


def guarded(x):
    assert np.all(sphere(x) <= 0)
    return total(x)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(("method", "budget"), [(None, 1000), ("cma-es", 3000), ("de", 5000)])
def test_keep_feasible_never_calls_the_objective_outside(method, budget, vectorized):
    keywords = {"method": method, "max_evals": budget, "vectorized": vectorized, "seed": 0}
    result = popem.maximize(guarded, BOX, constraints=sphere, keep_feasible=True, **keywords)
    assert result.fun == pytest.approx(6**0.5, abs=0.01)
    table = result.to_dataframe()
    assert np.array_equal(table.value == -np.inf, table.violation > 0)
    assert result.nfail == 0


def test_keep_feasible_holds_for_equalities():
    def on_sphere(x):
        assert abs(sphere(x)) <= 1e-6
        return total(x)

    keywords = {"equalities": sphere, "keep_feasible": True, "max_evals": 300}
    values = [popem.minimize(on_sphere, BOX, seed=seed, **keywords).fun for seed in range(5)]
    assert np.median(values) == pytest.approx(-(6**0.5), abs=1e-5)


def test_one_of_scipys_constraints_can_be_kept_alone():
    limits = [NonlinearConstraint(sphere, -np.inf, 0, keep_feasible=True), wall]
    result = popem.minimize(guarded, BOX, constraints=limits, max_evals=400, seed=0)
    assert result.fun == pytest.approx(LEAST, abs=1e-4)
    assert np.isfinite(result.to_dataframe().query("violation > 0").value).any()


def test_keep_feasible_holds_by_hand_and_after_a_pickle():
    keywords = {"constraints": sphere, "keep_feasible": True, "max_evals": 300, "seed": 0}
    optimizer = popem.Optimizer(BOX, direction="minimize", **keywords)
    points = optimizer.ask(4)
    assert len(points) == 4
    optimizer.tell(points, guarded(points))
    result = by_hand(guarded, pickle.loads(pickle.dumps(optimizer)))
    assert result.fun == pytest.approx(-(6**0.5), abs=1e-4)


def test_keep_feasible_holds_for_compiled_and_built_in_objectives():
    seen = []

    @ctypes.CFUNCTYPE(
        ctypes.c_double, ctypes.POINTER(ctypes.c_double), ctypes.c_size_t, ctypes.c_void_p
    )
    def function(x, n, _):
        seen.append(np.array(x[:n]))
        return sum(x[:n])

    keywords = {"keep_feasible": True, "max_evals": 2000, "seed": 0}
    result = popem.minimize(popem.Compiled(function), BOX, constraints=sphere, **keywords)
    assert result.fun == pytest.approx(-(6**0.5), abs=1e-4)
    assert sphere(np.array(seen)).max() <= 0
    ones = popem.problems.OneMax(12)
    assert popem.maximize(ones, constraints=lambda x: x.sum() - 4, **keywords).fun == 4


@pytest.mark.parametrize("keep_feasible", [False, True])
def test_an_interrupted_run_resumes_exactly(tmp_path, keep_feasible):
    keywords = {"constraints": wall, "equalities": sphere, "keep_feasible": keep_feasible}
    keywords |= {"max_evals": 150, "seed": 0, "batch_size": 3}
    calls = iter(range(7))

    def interrupted(x):
        return total(x) + 0 * next(calls)

    with pytest.raises(StopIteration):
        popem.minimize(interrupted, BOX, checkpoint=tmp_path / "run", **keywords)
    resumed = popem.minimize(total, BOX, checkpoint=tmp_path / "run", **keywords)
    assert resumed.to_dataframe().equals(popem.minimize(total, BOX, **keywords).to_dataframe())


def test_a_saved_optimizer_asks_for_its_equalities(tmp_path):
    optimizer = popem.Optimizer(BOX, direction="minimize", equalities=sphere, **KEYWORDS)
    by_hand(total, optimizer)
    optimizer.save(path := tmp_path / "run")
    with pytest.raises(ValueError, match="pass them as equalities="):
        popem.Optimizer.load(path)
    with pytest.raises(ValueError, match="constraints have changed"):
        popem.Optimizer.load(path, equalities=lambda x: sphere(x) + 1)
    assert popem.Optimizer.load(path, equalities=sphere).result.fun == optimizer.result.fun


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"keep_feasible": True}, "needs constraints= or equalities="),
        ({"constraints": lambda x: [x[0] < 1, x[1]]}, "not a bool"),
        ({"equalities": 3}, "must be callable"),
        ({"constraints": {"type": "less", "fun": wall}}, "'eq' or 'ineq'"),
        ({"constraints": LinearConstraint([1, 1], 0, 1)}, "a column for each of 3"),
        ({"constraints": NonlinearConstraint(wall, 2, 1)}, "no number lies between"),
        ({"constraints": NonlinearConstraint(wall, [0, 0], 1)}, "2 limits for 1 values"),
    ],
)
def test_misuse_is_named(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        popem.minimize(total, BOX, **keywords)


def test_an_outputs_own_constraints_come_last_under_keep_feasible():
    keywords = {"constraints": sphere, "keep_feasible": True, "max_evals": 2000, "seed": 0}
    result = popem.minimize(lambda x: Output(guarded(x), wall(x)), BOX, **keywords)
    assert result.fun == pytest.approx(LEAST, abs=0.01)
    assert result.constraints.tolist() == [sphere(result.x), wall(result.x)]
