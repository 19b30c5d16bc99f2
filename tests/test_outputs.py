"""What one evaluation may give, how it is counted, and the table that shows it."""

import itertools
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import popem
import pytest
from popem import Output, problems

BOX = popem.Reals(2, lower=-5, upper=5)
KEYWORDS = {"max_evals": 400, "batch_size": 6, "method": "cma-es", "seed": 0}


def loss(x):
    return ((x - 0.5) ** 2).sum(axis=-1)


def walls(x):
    return np.stack([1 - x[..., 0], x[..., 1] - 3], axis=-1)


def simulate(x):
    return Output(loss(x), constraints=walls(x), info={"mass": x.sum(axis=-1)})


def by_hand(evaluate, **keywords):
    optimizer = popem.Optimizer(
        BOX, direction="minimize", **KEYWORDS | {"max_evals": 396}, **keywords
    )
    while len(points := optimizer.ask()):
        optimizer.tell(points, evaluate(points))
    return optimizer.result


def test_every_way_to_give_constraints_makes_the_same_run():
    with ThreadPoolExecutor(3) as threads:
        runs = [
            popem.minimize(simulate, BOX, **KEYWORDS),
            popem.minimize(simulate, BOX, vectorized=True, **KEYWORDS),
            popem.minimize(lambda x: list(map(simulate, x)), BOX, vectorized=True, **KEYWORDS),
            popem.minimize(simulate, BOX, executor=threads, **KEYWORDS),
            popem.minimize(simulate, BOX, workers=2, vectorized=True, **KEYWORDS),
            by_hand(simulate),
            by_hand(lambda points: [simulate(point) for point in points]),
            popem.minimize(loss, BOX, constraints=walls, **KEYWORDS),
            popem.minimize(loss, BOX, constraints=walls, vectorized=True, **KEYWORDS),
            popem.minimize(
                lambda x: Output(loss(x), 1 - x[0]), BOX, constraints=lambda x: x[1] - 3, **KEYWORDS
            ),
            by_hand(loss, constraints=walls),
        ]
    tables = [run.to_dataframe()[:396] for run in runs]
    points = tables[0][["x[0]", "x[1]"]].to_numpy()
    assert np.array_equal(tables[0][["constraint[0]", "constraint[1]"]], walls(points))
    assert np.array_equal(tables[0]["violation"], walls(points).clip(0).sum(axis=1))
    assert np.array_equal(tables[0]["mass"], points.sum(axis=1))
    for run, table in zip(runs, tables, strict=True):
        pd.testing.assert_frame_equal(table, tables[0][table.columns])
        assert (run.x[0] >= 1, run.fun) == (True, pytest.approx(0.25, abs=0.01))
    assert all("mass" in table for table in tables[:7])


def test_an_equality_holds_to_a_millionth():
    optimizer = popem.Optimizer(BOX, direction="minimize")
    optimizer.tell([0, 0], Output(1.0, equalities=-2e-6))
    assert "no feasible point" in optimizer.result.message
    optimizer.tell([1, 1], Output(5.0, equalities=[9e-7, 0]))
    assert (optimizer.result.fun, optimizer.result.success) == (5, True)
    assert optimizer.result.to_dataframe()["equality[0]"].tolist() == [-2e-6, 9e-7]


def test_constraints_run_on_the_workers_with_the_objective():
    callers = []

    def constraint(x):
        callers.append(threading.get_ident())
        return 1 - x[0]

    with ThreadPoolExecutor(4) as threads:
        result = popem.minimize(loss, BOX, constraints=constraint, executor=threads, max_evals=99)
    assert len(callers) == result.nfev
    assert threading.get_ident() not in callers


@pytest.mark.parametrize("kind", ["per point", "vectorized", "threads", "built in"])
def test_a_constraint_that_raises_is_skipped_with_its_point(kind):
    def fragile(x):
        return x[..., 1] - 2 + 0 / (1 - x[..., 0].max().item())

    objective = problems.OneMax(8) if kind == "built in" else lambda x: x.sum(axis=-1)
    with ThreadPoolExecutor(2) as threads:
        keywords = {"vectorized": kind == "vectorized", "constraints": fragile}
        keywords |= {"executor": threads} if kind == "threads" else {}
        result = popem.maximize(
            objective, popem.Bits(8), on_error="skip", max_evals=256, **keywords
        )
        assert (result.fun, result.nfail) == (7, 128)
        with pytest.raises(ZeroDivisionError):
            popem.maximize(objective, popem.Bits(8), max_evals=256, **keywords)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (Output(None), "one number, but got NoneType"),
        (Output(1, constraints=True), "not a bool"),
        (Output(1, equalities="0"), "a constraint to return numbers"),
        (Output(1, info=[1]), "info must be a dict"),
    ],
)
def test_a_bad_output_is_named_and_never_skipped(output, message):
    with pytest.raises(TypeError, match=message):
        popem.minimize(lambda x: output, BOX, constraints=walls, on_error="skip")
    optimizer = popem.Optimizer(BOX, direction="minimize")
    with pytest.raises(TypeError, match=message):
        optimizer.tell(optimizer.ask(2), [1.0, output])
    assert (optimizer.result.nfev, len(optimizer.pending)) == (0, 2)


@pytest.mark.parametrize("fields", [{"constraints": [1, 2]}, {"info": {"name": "abcdef"}}])
def test_a_vectorized_output_needs_a_row_for_each_point(fields):
    with pytest.raises(ValueError, match=r"one row a point|each of 6 points"):
        popem.minimize(lambda x: Output(loss(x), **fields), BOX, vectorized=True, **KEYWORDS)


@pytest.mark.parametrize("nan", [np.nan, np.uint64(0x7FF8_0000_0FA1_1ED0).view(np.float64)])
def test_nans_and_failures_are_counted_and_the_message_tells_them_apart(nan):
    calls = itertools.count()

    def objective(x):
        call = next(calls)
        return nan if call < 401 else 1 / 0 if call < 404 else loss(x)

    result = popem.minimize(objective, BOX, on_error="skip", max_evals=1000, seed=0)
    assert (result.nfail, result.success) == (404, True)
    assert result.message.endswith(
        "3 of 1000 evaluations failed; 401 of 1000 evaluations returned NaN"
    )
    assert dict(result.to_dataframe().status.value_counts()) == {
        "complete": 596,
        "nan": 401,
        "failed": 3,
    }


def test_an_error_with_workers_ahead_leaves_one_consistent_result():
    calls, all_others_are_done = itertools.count(), threading.Event()

    def first_fails_late(x):
        if (call := next(calls)) == 0:
            all_others_are_done.wait(10)
            time.sleep(0.1)
            raise ZeroDivisionError
        if call == 39:
            all_others_are_done.set()
        return x.sum()

    keywords = {"method": popem.methods.UMDA(40)}
    with ThreadPoolExecutor(4) as threads, pytest.raises(ZeroDivisionError) as caught:
        popem.maximize(first_fails_late, popem.Bits(24), executor=threads, **keywords)
    result = caught.value.popem_result
    values = result.evaluations.values
    assert (result.nfev, len(values), result.history["evaluations"][-1]) == (39, 39, 39)
    assert result.fun == result.x.sum() == values.max() == result.history["best"][-1]
    assert (result.message, result.history["mean"][-1]) == (
        "interrupted",
        pytest.approx(values.mean()),
    )


@pytest.mark.parametrize("batch_size", [None, 3, 4, 16])
@pytest.mark.parametrize(
    ("space", "x0"),
    [
        (popem.Reals(3, lower=-1, upper=7), [0.1, 0.7, 1 / 3]),
        (popem.Reals(2, lower=1e-3, upper=10, log=True), [0.3, 0.7]),
        (popem.Permutation(10), range(10)),
        (popem.Integers(4, lower=0, upper=99), [1, 2, 3, 4]),
        (popem.Bits(20), [0] * 20),
    ],
)
def test_the_default_pays_for_no_point_twice(space, x0, batch_size):
    weights, starts = np.cos(np.arange(space.n)), [list(x0)] * 2
    keywords = {"x0": starts, "batch_size": batch_size, "noisy": False, "seed": 0}
    result = popem.minimize(lambda x: x @ weights, space, max_evals=3000, **keywords)
    points = result.evaluations.points
    assert len(np.unique(points, axis=0)) == result.nfev == 3000
    assert np.isclose(points, starts[0], rtol=1e-14, atol=0).all(axis=1).sum() == 1


def test_the_table_names_variables_and_no_column_hides_another():
    space = {
        "value": popem.Reals(1),
        "net": {"kind": popem.Choices(["a", "b"]), "w": popem.Bits(2)},
    }
    scratch, notes = np.zeros(1), {}

    def objective(point):
        scratch[0] = point["value"]
        notes.update(status="mine", last=scratch)
        return Output(abs(point["value"]), info=notes if point["net"]["kind"] == "a" else None)

    result = popem.minimize(objective, space, max_evals=200, method="ga", seed=0)
    for table in result.to_dataframe(), pickle.loads(pickle.dumps(result)).to_dataframe():
        assert list(table) == [
            *("x.value", "net.kind", "net.w[0]", "net.w[1]"),
            *("value", "status", "purpose", "info.status", "last"),
        ]
        assert np.array_equal(table["value"], table["x.value"].abs())
        noted = table[table["net.kind"] == "a"]
        assert np.array_equal(np.concatenate(noted["last"].tolist()), noted["x.value"])
        assert table["info.status"].notna().sum() == len(noted) < 200
    with pytest.raises(ValueError, match="are not kept"):
        popem.maximize(problems.OneMax(3)).to_dataframe()


def test_a_noisy_run_logs_its_closing_evaluations():
    rng = np.random.default_rng(0)
    result = popem.minimize(
        lambda x: loss(x) + rng.normal(), BOX, noisy=True, max_evals=1000, seed=0
    )
    table = result.to_dataframe()
    counts = table.purpose.value_counts()
    assert (counts["search"] + counts["repeat"], counts["selection"] + counts["estimate"]) == (
        920,
        80,
    )
    fresh = table[table.purpose == "estimate"]
    assert (fresh[["x[0]", "x[1]"]] == result.x).all(axis=None)
    assert (result.fun, result.fun_error) == pytest.approx((fresh.value.mean(), fresh.value.sem()))


@pytest.mark.parametrize("max_evals", [150, 1000])
def test_a_noisy_run_does_not_recommend_an_infeasible_consensus(max_evals):
    def ring(x):
        return Output(0.0, constraints=1 - x @ x)

    for seed in range(10):
        result = popem.minimize(ring, BOX, noisy=True, method="ga", max_evals=max_evals, seed=seed)
        assert (result.x @ result.x >= 1, result.success) == (True, True)


def test_a_callback_under_noise_averages_a_number_of_points_linear_in_the_run(monkeypatch):
    from popem.optimize._noise import Remeasurement

    def counting(self, rows):
        windows.append(len(rows))
        return candidates(self, rows)

    windows, candidates = [], Remeasurement._candidates
    monkeypatch.setattr(Remeasurement, "_candidates", counting)
    keywords = {"noisy": True, "max_evals": 100_000, "method": "pbil", "callback": lambda _: False}
    popem.maximize(np.sum, popem.Bits(30), **keywords)
    assert sum(windows) < 6 * 100_000


def test_an_output_bounds_the_support_of_a_density():
    chains = popem.sample(lambda x: Output(-x @ x / 2, constraints=-x), popem.Reals(1), seed=0)
    assert chains.draws.min() > 0
    assert chains.draws.mean() == pytest.approx((2 / np.pi) ** 0.5, abs=0.08)


def test_a_point_that_breaks_its_constraints_is_not_the_rare_event():
    def score(x):
        return popem.Output(x[:, 0], constraints=x[:, 1])

    normal = popem.models.Gaussian(np.zeros(2), 1.0)
    for seed in range(3):
        estimate = popem.rare_event(score, 3, normal, vectorized=True, seed=seed)
        assert estimate.probability == pytest.approx(0.0013499 / 2, rel=0.05)
