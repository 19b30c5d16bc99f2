"""What holds on every kind of process executor, and what is particular to Dask."""

import copy
import importlib
import multiprocessing
import os
import pickle
import random
import sys
import threading
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

import cloudpickle
import numpy as np
import popem
import pytest
from distributed import Client, LocalCluster, get_worker
from popem._evaluation import streams

BITS = popem.Bits(20)


@pytest.fixture(scope="module", autouse=True)
def by_value():
    """Workers get this module's functions as they get a script's."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@contextmanager
def dask(n_workers, threads_per_worker=1, **keywords):
    local = {"host": "127.0.0.1", "protocol": "tcp", "silence_logs": 100}
    local["dashboard_address"] = "127.0.0.1:0"
    with (
        LocalCluster(
            n_workers=n_workers, threads_per_worker=threads_per_worker, **local, **keywords
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with dask(2, 2) as client:
        yield client


@pytest.fixture(params=["workers", "processes", "dask"])
def where(request):
    if request.param == "workers":
        yield {"workers": 2}
    elif request.param == "dask":
        yield {"executor": request.getfixturevalue("client")}
    else:
        start = "fork" if sys.platform == "linux" else "spawn"
        with ProcessPoolExecutor(2, multiprocessing.get_context(start)) as executor:
            yield {"executor": executor}


def trials(objective, max_evals=24, **keywords):
    keywords = {"method": "umda", "batch_size": 8, "seed": 0} | keywords
    return popem.minimize(objective, BITS, max_evals=max_evals, **keywords).to_dataframe()


class OnArrival:
    """An objective that calls `action` when it is unpickled."""

    def __init__(self, action, function=np.sum, weight=0):
        self.action, self.function, self.ballast = action, function, bytes(weight)

    def __setstate__(self, state):
        vars(self).update(state)
        self.action()

    def __call__(self, x):
        return self.function(x)


def test_a_lambda_gives_what_it_gives_serially(where):
    def run(**keywords):
        space = {"x": BITS, "c": popem.Choices(["a", "bb"])}
        keywords |= {"max_evals": 100, "batch_size": 8, "seed": 0}
        return popem.maximize(lambda p: p["x"].sum() + len(p["c"]), space, **keywords)

    assert np.array_equal(run(**where).evaluations.values, run().evaluations.values)


def test_no_draw_is_repeated_across_workers_or_runs(where):
    rng, legacy, plain = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    parent, copied = np.random.default_rng(1), np.random.RandomState(1)
    # Each now holds a second normal draw in reserve.
    legacy.normal(), plain.gauss()

    def noise(x):
        copy.deepcopy(copied)
        draws = [rng.normal(), legacy.normal(), plain.gauss(), copied.normal()]
        draws += [parent.spawn(1)[0].normal(), np.random.normal(), random.random()]  # noqa: NPY002
        return popem.Output(0, info={"draws": draws})

    np.random.seed(0)  # noqa: NPY002
    draws = [draw for _ in range(2) for row in trials(noise, **where)["draws"] for draw in row]
    assert len(set(draws)) == len(draws) == 2 * 24 * 7


def test_a_generator_of_an_imported_module_is_separated(tmp_path, monkeypatch):
    (tmp_path / "noisy_module.py").write_text(
        "import numpy as np\n"
        "rng, common = np.random.default_rng(0), np.random.RandomState(0)\n"
        "aliased = common.normal\n"
        "def noise(x): return rng.normal()\n"
        "def reseeded(x): return common.seed(1) or aliased()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("noisy_module")
    assert len({*trials(module.noise, workers=2)["value"], module.noise(0)}) == 25
    assert set(trials(module.reseeded, workers=2)["value"]) == {module.reseeded(0)}


def common_random_numbers():
    bits, legacy, plain = np.random.PCG64(0), np.random.RandomState(0), random.Random(0)
    rng, start = np.random.Generator(bits), bits.state
    legacy.normal()

    def restoring(draw, get, put):
        state, value = get(), draw()
        put(state)
        return value

    def cloned():
        from sklearn import base, dummy

        return base.clone(dummy.DummyClassifier(random_state=legacy)).random_state.normal()

    def reset(state):
        bits.state = state

    return [
        lambda: [copy.deepcopy(each).random() for each in (rng, legacy, plain)],
        lambda: [pickle.loads(pickle.dumps(each)).random() for each in (rng, legacy, plain)],
        cloned,
        lambda: np.random.Generator(rng.bit_generator.jumped()).random(),
        lambda: np.random.default_rng(bits.seed_seq).random(),
        lambda: restoring(rng.normal, lambda: rng.bit_generator.state, reset),
        lambda: restoring(legacy.normal, legacy.get_state, legacy.set_state),
        lambda: restoring(plain.gauss, plain.getstate, plain.setstate),
        lambda: reset(start) or rng.normal(),
        lambda: legacy.seed(3) or copy.deepcopy(legacy).normal() + legacy.normal(),
        lambda: plain.seed(3) or plain.random(),
        lambda draw=random.random: random.seed(3) or draw(),
    ]


@pytest.mark.parametrize("case", range(len(common_random_numbers())))
def test_common_random_numbers_stay_common(case):
    original = common_random_numbers()[case]
    sent = streams.loads(streams.dumps(original), with_globals=False)
    for _ in range(3):
        assert sent() == original()
        streams.after_call()


def test_an_error_in_unpickling_arrives_and_is_never_skipped(where):
    with pytest.raises(ZeroDivisionError):
        trials(OnArrival(lambda: 1 / 0), on_error="skip", **where)


def test_a_slow_start_is_not_timed(where):
    assert len(trials(OnArrival(lambda: time.sleep(0.7)), 4, eval_timeout=0.4, **where)) == 4


def test_a_slow_process_is_not_timed():
    with ProcessPoolExecutor(1, initializer=time.sleep, initargs=(1,)) as executor:
        assert len(trials(np.sum, 2, executor=executor, eval_timeout=0.4)) == 2
        with pytest.raises(TimeoutError, match="took over"):
            trials(lambda x: time.sleep(0.6) or 0, 1, executor=executor, eval_timeout=0.1)


@pytest.mark.parametrize("is_dask", [False, True])
def test_a_killed_worker_changes_nothing_and_its_restart_is_not_timed(is_dask, tmp_path):
    def dies_once(x):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            time.sleep(0.2)
            os._exit(1)
        return x.sum()

    objective = OnArrival(lambda: time.sleep(0.7), dies_once)
    if is_dask:
        with dask(1) as client:
            table = trials(objective, executor=client, eval_timeout=0.6)
    else:
        table = trials(objective, workers=1, eval_timeout=0.6)
    assert table.equals(trials(np.sum))


@pytest.mark.parametrize(("kind", "most"), [(ProcessPoolExecutor, 0), (Executor, 6)])
def test_a_large_objective_does_not_travel_with_the_points(kind, most):
    sizes, table = [], np.random.default_rng(0).random(100_000)

    class Measuring(kind):
        _max_workers = 2

        def submit(self, *call):
            sizes.append(len(pickle.dumps(call)))
            return executor.submit(*call)

    with ProcessPoolExecutor(2) as executor, Measuring() as measuring:
        keywords = {"method": "umda", "executor": measuring, "max_evals": 5000, "seed": 0}
        popem.maximize(lambda x: table[x.sum()], BITS, **keywords)
    assert sum(size > table.nbytes for size in sizes) <= most
    assert len(sizes) < 2000, "cheap points were sent one by one"


def test_dask_workers_fetch_a_large_objective_once_each(client):
    def count_fetches(dask_scheduler):
        get, dask_scheduler.fetches = dask_scheduler.handlers["publish_get"], []
        dask_scheduler.handlers["publish_get"] = lambda **request: (
            dask_scheduler.fetches.append(request) or get(**request)
        )

    client.run_on_scheduler(count_fetches)
    objective = OnArrival(lambda: None, lambda x: time.sleep(0.01) or os.getpid(), 12_000_000)
    workers = set(trials(objective, executor=client)["value"])
    assert len(client.cluster.scheduler.fetches) == len(workers)
    assert not client.list_datasets()


def test_the_executor_of_a_client_runs_every_call(client):
    rng, keywords = np.random.default_rng(0), {"noisy": True, "max_evals": 100, "seed": 0}
    result, direct = (
        popem.minimize(lambda x: rng.normal(), popem.Bits(1), executor=each, **keywords)
        for each in (client.get_executor(), client)
    )
    assert len(set(result.evaluations.values)) == len(result.evaluations.values)
    assert result.batch_size == direct.batch_size


def test_each_thread_of_a_dask_worker_has_its_own_copy(client):
    scratch = np.zeros(20)

    def objective(x):
        scratch[:] = x
        time.sleep(0.01)
        return scratch.sum()

    assert trials(objective, executor=client).equals(trials(np.sum))


def test_a_cluster_that_starts_empty_uses_workers_as_they_come():
    def objective(x):
        time.sleep(0.05)
        return popem.Output(x.sum(), info={"worker": get_worker().address})

    keywords = {"max_evals": 150, "seed": 0}
    with dask(0, processes=False) as client:
        threading.Timer(0.3, client.cluster.scale, [6]).start()
        result = popem.minimize(objective, BITS, executor=client, **keywords)
    assert result.batch_size >= 4 * 6
    assert result.to_dataframe()["worker"].nunique() == 6
    again = popem.minimize(np.sum, BITS, batch_size=result.batch_size, **keywords)
    assert np.array_equal(result.evaluations.points, again.evaluations.points)
