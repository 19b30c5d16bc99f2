"""Every file of every release opens with all that a user could read from it, and goes on."""

import json
import shutil
import warnings

import numpy as np
import popem
import pytest
from resumable import FIXTURES, RUNS, run, waves
from stored import FILES, PLANE, himmelblau, opened_copy, reading

READINGS = json.loads((FIXTURES / "v1-readings.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:.*another version of popem")


def assert_same_reading(now, then):
    for name, value in then.items():
        if name == "model":
            assert now[name].keys() == value.keys()
            # The mixture sums in single precision, in an order that depends on the processor.
            for parameter, numbers in value.items():
                assert now[name][parameter] == pytest.approx(numbers, rel=1e-5, abs=1e-12), (
                    parameter
                )
        else:
            assert now[name] == (pytest.approx(value, nan_ok=True) if name == "fun" else value), (
                name
            )


@pytest.mark.parametrize(
    "name", sorted(READINGS.keys() - {"four-optima.popem", "workers-ahead.popem"})
)
def test_a_version_1_file_reads_as_it_did(name, tmp_path):
    assert_same_reading(reading(opened_copy("v1", name, tmp_path)), READINGS[name])


@pytest.mark.parametrize("name", [name for name in RUNS if f"{name}.popem" in READINGS])
def test_a_version_1_run_goes_on_and_says_so_once(name, tmp_path):
    path = shutil.copy(FIXTURES / f"v1-{name}.popem", tmp_path)
    with pytest.warns(UserWarning, match="another version of popem") as caught:
        before = run(name, max_evals=READINGS[f"{name}.popem"]["nfev"], checkpoint=path)
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        after = run(name, max_evals=1100, checkpoint=path)
    assert after.nfev == 1100
    if name.startswith("sample"):
        kept = before.draws.shape[1]
        assert after.draws.shape[1] > kept > 0
        assert np.array_equal(after.draws[:, :kept], before.draws)
        return
    assert np.array_equal(after.history["best"][: before.nit], before.history["best"])
    assert "noisy" in name or np.max(after.fun) >= np.max(before.fun)
    if before.evaluations:
        assert np.array_equal(after.evaluations.values[:130], before.evaluations.values)


def test_what_workers_had_finished_out_of_turn_is_kept(tmp_path):
    result = popem.Optimizer.load(FIXTURES / "v1-workers-ahead.popem").result
    points, values = result.evaluations
    assert (result.nfev, result.fun) == (39, values.max())
    assert np.array_equal(values, list(map(waves, points)))
    assert np.array_equal(
        opened_copy("v1", "workers-ahead.popem", tmp_path).evaluations[1][:39], values
    )


def test_optima_outlive_the_search_that_found_them(tmp_path):
    then = READINGS["four-optima.popem"]
    path = shutil.copy(FIXTURES / "v1-four-optima.popem", tmp_path)
    for more in 0, 50, 5000:
        keywords = {"direction": "minimize", "max_evals": then["nfev"] + more, "checkpoint": path}
        found = popem.find_optima(himmelblau, PLANE, **keywords)
        assert len(found.x) == 4
        if not more:
            assert_same_reading(reading(found), then)


@pytest.mark.parametrize("name", [name for name in FILES if "optimizer" in name or "labor" in name])
def test_the_pending_points_of_a_version_1_optimizer_can_be_told(name, tmp_path):
    optimizer = opened_copy("v1", name, tmp_path)
    points, before = optimizer.pending, optimizer.result.fun
    while not optimizer.result.stop:
        optimizer.tell(
            points, [waves(x) for x in (points["x"] if type(points) is dict else points)]
        )
        points = optimizer.ask(7)
    assert optimizer.result.nfev == 900 or optimizer.result.stop == "unbounded"
    assert optimizer.result.fun < before


def test_a_pickled_result_of_version_1_makes_a_table(tmp_path):
    result = opened_copy("v1", "result.pickle", tmp_path)
    assert np.array_equal(result.to_dataframe()["value"], result.evaluations.values)
