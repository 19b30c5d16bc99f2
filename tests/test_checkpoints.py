"""Runs that are killed, interrupted, moved and extended end as unbroken ones do."""

import json
import multiprocessing
import pickle
import resource
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import popem
import pytest
from popem import methods, models
from popem._checkpoint import file as _storage
from popem._checkpoint import keeper as _checkpoint
from resumable import MIXED, RUNS, outcome, run, waves

BITS = popem.Bits(24)
every_run = pytest.mark.parametrize("name", RUNS)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.popem"


def budget(name):
    return {"built-in": 3_000_000, "sample-N": 6000}.get(name[:8], 2000)


def in_a_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    return child


@every_run
def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(name, path, monkeypatch, rng):
    """Four kills for each of more than fifty runs, with saves at every chance."""
    expected = outcome(run(name, max_evals=budget(name)))
    monkeypatch.setattr(_checkpoint, "_SPACING", 0)

    def slowed(objective):
        return lambda x: time.sleep(2e-4) or objective(x)

    for _ in range(4):
        child = in_a_child(
            lambda: run(
                name, slowed, max_evals=budget(name), checkpoint=path, callback=lambda _: False
            )
        )
        time.sleep(rng.uniform(0.02, 0.12))
        child.kill()
        child.join()
    assert outcome(run(name, max_evals=budget(name), checkpoint=path)) == expected


@pytest.mark.parametrize("name", [name for name in RUNS if not name.startswith("built-in")])
def test_an_exception_saves_the_half_finished_batch(name, path):
    calls = []

    def failing(objective):
        def wrapped(x):
            calls.append(None)
            if len(calls) in (2, 58, 777):
                raise KeyboardInterrupt
            return objective(x)

        return wrapped

    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            run(name, failing, max_evals=budget(name), checkpoint=path)
    result = run(name, failing, max_evals=budget(name), checkpoint=path)
    assert outcome(result) == outcome(run(name, max_evals=budget(name)))
    assert len(calls) <= result.nfev + 6


@pytest.mark.parametrize(
    "name", ["bits-None", "bits-batches", "reals-cma-es", "reals-mixture", "mixed-None"]
)
def test_a_larger_limit_extends_a_finished_run(name, path):
    first = run(name, max_evals=333, checkpoint=path, seed=None)
    assert outcome(run(name, max_evals=333, checkpoint=path, seed=None)) == outcome(first)
    extended = run(name, max_evals=1000, checkpoint=path, seed=None)
    assert outcome(extended) == outcome(run(name, max_evals=1000, seed=first.seed))


def test_what_workers_finished_out_of_turn_is_not_evaluated_again(path):
    calls, keywords = (
        [],
        {"method": methods.UMDA(40), "max_evals": 40, "checkpoint": path, "seed": 0},
    )

    def first_fails_late(x):
        calls.append(x.tobytes())
        if calls[0] == x.tobytes() and calls.count(calls[0]) == 1:
            time.sleep(0.3)
            raise ZeroDivisionError
        return x.sum()

    with ThreadPoolExecutor(4) as executor:
        with pytest.raises(ZeroDivisionError) as caught:
            popem.maximize(first_fails_late, BITS, executor=executor, **keywords)
        assert caught.value.popem_result.nfev == 39
        assert popem.maximize(first_fails_late, BITS, executor=executor, **keywords).nfev == 40
    assert len(calls) <= 42


def test_a_full_disk_leaves_the_last_checkpoint_whole(path):
    run("bits-None", max_evals=100, checkpoint=path)
    before = path.read_bytes()

    def outgrow_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)
        with pytest.raises(OSError, match="too large") as caught:
            run("bits-None", max_evals=900, checkpoint=path)
        assert caught.value.popem_result.nfev > 100

    child = in_a_child(outgrow_the_disk)
    child.join()
    assert (child.exitcode, path.read_bytes(), list(path.parent.iterdir())) == (0, before, [path])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"space": popem.Bits(25)}, "its space is"),
        ({"method": methods.UMDA(keep=0.4)}, "its method is"),
        ({"verb": popem.minimize}, "its direction is 'maximize'"),
        ({"verb": popem.sample, "method": None}, "its task is 'search'"),
        ({"seed": 2}, "its seed is 1"),
        ({"objective": lambda x: waves(x) + 1}, "the objective has changed"),
    ],
)
def test_another_runs_file_is_refused_and_left_alone(change, message, path):
    run("bits-umda", max_evals=100, checkpoint=path)
    before, call = (
        path.read_bytes(),
        {"verb": popem.maximize, "objective": waves, "space": BITS, "method": "umda"} | change,
    )
    with pytest.raises(ValueError, match=message):
        call.pop("verb")(call.pop("objective"), checkpoint=path, **call)
    assert path.read_bytes() == before


def test_a_damaged_or_newer_file_is_refused_and_left_alone(path, rng):
    expected = outcome(run("bits-None", max_evals=200, checkpoint=path))
    whole, content = path.read_bytes(), _storage.read(path)
    for attempt in range(400):
        damaged = bytearray(whole[: rng.integers(len(whole))] if attempt % 4 == 0 else whole)
        for place in rng.integers(len(damaged) or 1, size=attempt % 4):
            damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            reason, same = "", outcome(run("bits-None", max_evals=200, checkpoint=path)) == expected
        except ValueError as error:
            reason, same = str(error), path.read_bytes() == damaged
        assert same
        assert not reason or "is damaged" in reason
    _storage.write(path, {"identity": content["identity"], "version": 3})
    with pytest.raises(ValueError, match="format version 3, and needs a newer popem"):
        run("bits-None", checkpoint=path)


def test_a_file_is_plain_data(path):
    run("reals-mixture", max_evals=50, checkpoint=path)
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("header.json"))["identity"]["method"]["class"] == "Mixture"


@pytest.mark.parametrize(
    ("space", "keywords"),
    [
        (BITS, {}),
        (
            BITS,
            {
                "method": "mixture",
                "x0": models.BernoulliMixture(probabilities=np.full((2, 24), 0.4)),
            },
        ),
        (popem.Reals(2), {"method": "cross-entropy", "x0": models.Gaussian([1, 2], cov=np.eye(2))}),
        (popem.Reals(2, lower=[0, None]), {"method": methods.CMAES(sigma=[1, 2])}),
        (MIXED, {"max_evals": 5000}),
    ],
)
def test_an_optimizer_survives_saving_and_pickling(space, keywords, path):
    def step(optimizer):
        points = optimizer.pending
        rows = optimizer._search.space._rows(points)
        optimizer.tell(points, [waves(row.astype(float)) for row in rows])
        optimizer.ask(70)
        return outcome(optimizer.result), repr(optimizer.result.model)

    optimizer = popem.Optimizer(space, direction="minimize", **keywords)
    for _ in range(3):
        step(optimizer)
    optimizer.save(path)
    copies = [optimizer, popem.Optimizer.load(path), pickle.loads(pickle.dumps(optimizer))]
    assert len({tuple(step(each) for _ in range(5)) for each in copies}) == 1


class Coin:
    def sample(self, n, rng):
        return rng.integers(2, size=(n, 24))

    def fit(self, points, weights):
        return self


def test_a_users_model_needs_state_for_a_file_but_not_for_a_pickle(path):
    with pytest.raises(TypeError, match="needs a state method on Coin"):
        popem.maximize(pytest.fail, BITS, method=popem.EM(Coin()), checkpoint=path)
    optimizer = popem.Optimizer(BITS, direction="maximize", method=popem.EM(Coin()))
    assert np.array_equal(pickle.loads(pickle.dumps(optimizer)).ask(), optimizer.ask())
