"""A checkpoint loses no work: not to a kill, a second writer, a flaky disk or a new release."""

import multiprocessing
import os
import signal
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import popem
import pytest
from popem import _core, methods
from popem._checkpoint import file, keeper
from resumable import RUNS, outcome, run, waves

BOX = popem.Reals(3, lower=-4, upper=4)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.popem"


def in_a_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def counting(calls):
    return lambda objective: lambda x: calls.append(None) or objective(x)


@pytest.mark.parametrize(
    ("name", "killed_at"),
    [
        ("reals-None", 9),
        ("bits-batches", 17),
        ("reals-mixture", 5),
        ("reals-noisy", 145),
        ("sample-None", 11),
        ("sample-de-mcz", 21),
    ],
)
def test_a_kill_loses_no_costly_evaluation(name, killed_at, path, monkeypatch):
    """Only the last few evaluations are costly, and no save comes after the first."""

    def dying(objective):
        def wrapped(x):
            calls.append(None)
            time.sleep(0.1 * (len(calls) > killed_at - 3))
            return objective(x) if len(calls) <= killed_at else os.kill(os.getpid(), signal.SIGKILL)

        return wrapped

    calls, keywords = [], {"max_evals": 150, "checkpoint": path}
    monkeypatch.setattr(keeper, "_SPACING", 1e9)
    assert in_a_child(lambda: run(name, dying, **keywords)) == -signal.SIGKILL
    if not name.startswith("sample"):
        assert popem.Optimizer.load(path).result.nfev == killed_at
    # A kill may also come in the middle of a line of the journal.
    with path.open("ab") as journal:
        journal.write(b'0badf00d {"ids"')
    assert outcome(run(name, counting(calls), **keywords)) == outcome(run(name, max_evals=150))
    assert len(calls) <= 150 - killed_at + 1
    assert list(path.parent.iterdir()) == [path]


def test_a_kill_loses_nothing_that_workers_finished_out_of_turn(path, monkeypatch):
    def first_hangs(x):
        if not x.any():
            while len(calls) < 11:
                time.sleep(0.05)
            time.sleep(1)
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.1)
        calls.append(None)
        return popem.Output(x.sum(), constraints=x[0] - 9, info={"first": x[0]})

    def search(objective):
        with ThreadPoolExecutor(4) as threads:
            keywords = {"method": methods.CMAES(12), "x0": np.zeros(3), "max_evals": 12, "seed": 0}
            return popem.maximize(objective, BOX, executor=threads, checkpoint=path, **keywords)

    calls = []
    monkeypatch.setattr(keeper, "_SPACING", 1e9)
    assert in_a_child(lambda: search(first_hangs)) == -signal.SIGKILL
    assert popem.Optimizer.load(path).result.nfev == 11
    table = search(lambda x: calls.append(None) or popem.Output(x.sum(), x[0] - 9)).to_dataframe()
    assert (len(table), len(calls)) == (12, 2)
    assert np.array_equal(table["first"][1:], table["x[0]"][1:])
    assert np.array_equal(table["constraint[0]"][1:], table["x[0]"][1:] - 9)


def test_a_file_keeps_info_as_plain_data(path):
    info = {"$": "0.bin", "dtype": "f8", "array": np.eye(2), "object": range(3), "n": np.int8(2)}
    popem.minimize(lambda x: popem.Output(0, info=info), BOX, max_evals=1, checkpoint=path)
    row = popem.Optimizer.load(path).result.to_dataframe().iloc[0]
    assert list(row[list(info)]) == ["0.bin", "f8", [[1, 0], [0, 1]], "range(0, 3)", 2]


@pytest.mark.parametrize("name", RUNS)
def test_another_builds_file_goes_on_from_its_record(name, path, monkeypatch):
    before = run(name, max_evals=700, checkpoint=path)
    monkeypatch.setattr(_core, "SNAPSHOT_TAG", "a later build")
    with pytest.warns(UserWarning, match="another version of popem"):
        again = run(name, max_evals=700, checkpoint=path)
    assert outcome(again)[:2] == outcome(before)[:2] or np.allclose(again.x, before.x, rtol=1e-12)
    assert again.nfev == 700
    with warnings.catch_warnings(action="error"):
        assert run(name, max_evals=1300, checkpoint=path).nfev == 1300


def test_a_snapshot_with_an_unknown_field_is_never_used_silently(path):
    before = run("reals-None", max_evals=300, checkpoint=path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(b"prompt_trials", b"prompt_trails"))
    with pytest.warns(UserWarning, match="prompt_trails is unknown"):
        after = run("reals-None", max_evals=600, checkpoint=path)
    assert np.array_equal(after.evaluations.values[:300], before.evaluations.values)
    repeats = (after.to_dataframe().purpose == "repeat").sum()
    assert len(np.unique(after.evaluations.points, axis=0)) == 600 - repeats >= 597


def test_a_file_from_before_a_keyword_existed_opens_with_its_default(path):
    run("bits-umda", max_evals=100, checkpoint=path)
    content = file.read(path)
    del content["identity"]["method"]["arguments"]["keep"]
    file.write(path, content | {"snapshot": {}})
    with pytest.raises(ValueError, match="its method is"):
        run("bits-umda", method=methods.UMDA(keep=0.4), checkpoint=path)
    with pytest.warns(UserWarning, match="another version"):
        assert run("bits-umda", max_evals=200, checkpoint=path).nfev == 200


@pytest.mark.parametrize("seed", range(10))
def test_slight_noise_is_no_change_of_the_objective(seed, path):
    def search(shift, max_evals):
        def objective(x):
            return x @ x + shift + 1e-7 * rng.normal()

        return popem.minimize(objective, BOX, max_evals=max_evals, checkpoint=path)

    rng = np.random.default_rng(seed)
    search(1, 2000)
    assert search(1, 2100).nfev == 2100
    with pytest.raises(ValueError, match=r"the objective has changed.*To go on.*x0="):
        search(1.001, 2200)


def test_a_second_writer_is_refused(path):
    def intrude():
        with pytest.raises(ValueError, match="in use by another run"):
            run("bits-None", checkpoint=path)
        with pytest.raises(ValueError, match="in use by another run"):
            popem.Optimizer.load(path).save(path)

    def callback(result):
        intrude()
        assert in_a_child(intrude) == 0
        return True

    assert run("bits-None", checkpoint=path, callback=callback).stop == "callback"
    assert run("bits-None", checkpoint=path, max_evals=99).nfev == 99


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_request_to_end_saves(number, path):
    def stopping(x):
        calls.append(None)
        return os.kill(os.getpid(), number) if len(calls) == 30 else waves(x)

    calls = []
    assert in_a_child(lambda: popem.maximize(stopping, BOX, checkpoint=path)) == 128 + number
    assert popem.Optimizer.load(path).result.nfev == 29


def test_a_file_that_cannot_be_replaced_at_first_is_tried_again(path, monkeypatch):
    def flaky(*paths):
        calls.append(None)
        if len(calls) % 3:
            raise PermissionError
        replace(*paths)

    calls, replace = [], os.replace
    monkeypatch.setattr(os, "replace", flaky)
    run("bits-None", max_evals=99, checkpoint=path)
    assert popem.Optimizer.load(path).result.nfev == 99


@pytest.mark.parametrize("how", ["keyword", "output", "by hand"])
def test_a_loosened_constraint_is_a_change_though_the_best_point_stays_feasible(how, path):
    def search(cap):
        def size(x):
            return x.sum() - cap

        def worth(x):
            return popem.Output(x @ np.arange(8), constraints=size(x) if how == "output" else None)

        if how == "by hand" and path.exists():
            return popem.Optimizer.load(path, constraints=size).result
        keywords = {"constraints": None if how == "output" else size, "checkpoint": path}
        return popem.maximize(worth, popem.Bits(8), max_evals=256, **keywords)

    assert search(3).fun == search(3).fun == 7 + 6 + 5
    with pytest.raises(ValueError, match="the constraints have changed"):
        search(5)


@pytest.mark.parametrize("rounded", [np.float32, lambda value: round(value, 6)])
def test_noise_in_the_last_digit_of_rounded_values_is_no_change(rounded, tmp_path, rng):
    def search(seed, shift):
        def objective(x):
            return rounded(x @ x + shift + 1e-7 * rng.normal())

        return popem.minimize(objective, BOX, max_evals=300, checkpoint=tmp_path / str(seed))

    for seed in range(40):
        assert search(seed, 1.0000004).fun == search(seed, 1.0000004).fun
        with pytest.raises(ValueError, match="the objective has changed"):
            search(seed, 1.001)


def test_a_kill_loses_no_costly_constraint_of_a_built_in_problem(path, monkeypatch):
    def search(constraint):
        keywords = {"method": "umda", "max_evals": 12, "seed": 0, "checkpoint": path}
        return popem.maximize(popem.problems.OneMax(40), constraints=constraint, **keywords)

    def dying(x):
        calls.append(time.sleep(0.1))
        return 0 if len(calls) <= 5 else os.kill(os.getpid(), signal.SIGKILL)

    calls = []
    monkeypatch.setattr(keeper, "_SPACING", 1e9)
    assert in_a_child(lambda: search(dying)) == -signal.SIGKILL
    assert (search(lambda x: calls.append(None) or 0).nfev, len(calls)) == (12, 12 - 5 + 1)
