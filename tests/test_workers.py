"""Executors, failing evaluations, and workers that die or hang."""

import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import popem
import pytest
from distributed import Client, LocalCluster

BITS, REALS = popem.Bits(20), popem.Reals(3)


@pytest.fixture(scope="module")
def client():
    keywords = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**keywords, silence_logs=100) as cluster, Client(cluster) as client:
        yield client


def assert_same(a, b):
    assert (a.nfev, a.stop) == (b.nfev, b.stop)
    assert np.array_equal(a.evaluations.points, b.evaluations.points)
    assert np.array_equal(a.evaluations.values, b.evaluations.values, equal_nan=True)


@pytest.mark.parametrize(
    ("space", "keywords"),
    [
        (BITS, {"target": 0}),
        (BITS, {"max_generations": 3}),
        (BITS, {"callback": lambda result: result.nit == 2}),
        (BITS, {"method": "ga", "vectorized": True, "max_evals": 333}),
        (REALS, {"max_evals": 201, "constraints": lambda x: x[0] + 1}),
        (REALS, {"max_evals": 200, "noisy": True}),
        (REALS, {"method": "cma-es", "max_evals": 100}),
    ],
)
def test_an_executor_changes_nothing(space, keywords):
    calls = []

    def uneven(x):
        calls.append(len(x) if x.ndim == 2 else 1)
        time.sleep(np.random.default_rng().exponential(2e-4))
        return (x**2).sum(axis=-1)

    with ThreadPoolExecutor(5) as executor:
        pooled = popem.minimize(uneven, space, executor=executor, seed=0, **keywords)
    assert sum(calls) == pooled.nfev
    assert_same(
        pooled, popem.minimize(uneven, space, batch_size=pooled.batch_size, seed=0, **keywords)
    )


def test_a_lambda_works_on_every_kind_of_process(client):
    def run(**keywords):
        return popem.maximize(
            lambda p: p["x"].sum() + len(p["c"]),
            {"x": BITS, "c": popem.Choices(["a", "bb"])},
            max_evals=100,
            batch_size=8,
            seed=0,
            **keywords,
        )

    with ProcessPoolExecutor(2) as executor:
        runs = [run(), run(workers=2), run(executor=executor), run(executor=client)]
    assert len({tuple(each.evaluations.values) for each in runs}) == 1


def test_sampling_and_niching_run_on_workers_too():
    def bowl(x):
        return -x @ x

    with ThreadPoolExecutor(3) as executor:
        pooled, here = (
            popem.sample(bowl, REALS, seed=0, executor=each) for each in (executor, None)
        )
        found = popem.find_optima(
            bowl, REALS, direction="maximize", max_evals=6000, executor=executor, seed=0
        )
    assert np.array_equal(pooled.draws, here.draws)
    assert found.x == pytest.approx(np.zeros((1, 3)), abs=1e-4)


def test_a_large_objective_is_not_shipped_with_each_point():
    sizes, table = [], np.random.default_rng(0).random(100_000)

    class Measuring(ProcessPoolExecutor):
        def submit(self, function, *arguments):
            sizes.append(len(arguments[1] or b""))
            return super().submit(function, *arguments)

    with Measuring(2) as executor:
        popem.maximize(
            lambda x: table[x.sum()], BITS, method="umda", executor=executor, max_evals=5000, seed=0
        )
    assert 0 < sum(sizes) < 10 * table.nbytes
    assert len(sizes) < 2000, "cheap points were sent one by one"


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    ("error", "kind"),
    [(lambda: KeyError("mine"), KeyError), (lambda: Awkward("mine", 2), RuntimeError)],
)
def test_a_workers_exception_arrives_with_its_traceback_and_the_work_so_far(error, kind):
    def failing(x):
        if x.sum() >= 17:
            raise error()
        return x.sum()

    with pytest.raises(kind, match="mine") as caught:
        popem.maximize(failing, BITS, workers=2, seed=0)
    assert "in failing" in "".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    assert 12 <= caught.value.popem_result.fun <= 16


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("is_pooled", [False, True])
def test_skipped_failures_rank_last_and_are_counted(vectorized, is_pooled):
    def failing(x):
        return 1 / (1 - x[..., 0].max().item()) + x.sum(axis=-1)

    with ThreadPoolExecutor(2) as executor:
        keywords = {"vectorized": vectorized, "executor": executor if is_pooled else None}
        result = popem.maximize(
            failing, BITS, method="umda", on_error="skip", max_evals=2000, seed=0, **keywords
        )
    assert result.fun == 20
    assert result.nfail == result.evaluations.points[:, 0].sum() > 0


def test_skipping_truncates_a_density_and_says_so():
    with pytest.warns(popem.ConvergenceWarning, match="truncates the density"):
        chains = popem.sample(
            lambda x: -x @ x if x[0] < 1 else 1 / 0,
            popem.Reals(1),
            on_error="skip",
            seed=0,
        )
    assert chains.nfail > 0
    assert chains.draws.max() < 1


@pytest.mark.parametrize(
    ("mishap", "keywords", "message"),
    [
        (lambda: os._exit(1), {}, "killed 2 workers"),
        (lambda: time.sleep(600), {"eval_timeout": 1}, "took over 1.0 s"),
    ],
)
def test_a_point_that_kills_or_stalls_workers_is_a_failed_evaluation(mishap, keywords, message):
    def run(on_error):
        return popem.maximize(
            lambda x: mishap() if x.all() else x.sum(),
            popem.Bits(4),
            workers=2,
            on_error=on_error,
            seed=0,
            **keywords,
        )

    result = run("skip")
    assert (result.nfev, result.nfail, result.fun) == (16, 1, 3)
    with pytest.raises((RuntimeError, TimeoutError), match=message):
        run("raise")


def test_an_executor_that_cannot_recover_raises_and_does_not_hang():
    with ProcessPoolExecutor(2) as executor, pytest.raises(BrokenExecutor):
        popem.maximize(lambda x: os._exit(1), BITS, executor=executor)
    release = threading.Event()
    with ThreadPoolExecutor(2) as executor:
        with pytest.raises(TimeoutError, match="every worker is stuck"):
            popem.maximize(
                lambda x: release.wait(),
                BITS,
                executor=executor,
                eval_timeout=0.05,
                on_error="skip",
            )
        release.set()


def test_killing_a_dask_worker_changes_nothing(client):
    victim = next(iter(client.run(os.getpid).values()))

    def kill(result):
        if result.nit == 3:
            os.kill(victim, signal.SIGKILL)

    keywords = {"max_evals": 200, "batch_size": 8, "seed": 0}
    pooled = popem.maximize(
        lambda x: time.sleep(0.005) or x.sum(), BITS, executor=client, callback=kill, **keywords
    )
    assert_same(pooled, popem.maximize(np.sum, BITS, **keywords))


def test_runs_from_several_threads_do_not_disturb_one_another():
    def run(seed):
        built_in = popem.maximize(
            popem.problems.SixPeaks(500), method="mixture", max_generations=3, seed=seed % 2
        )
        return built_in.x.tobytes(), popem.minimize(
            lambda x: x @ x, REALS, max_evals=2000, seed=seed % 2
        ).fun

    with ThreadPoolExecutor(6) as executor:
        assert list(executor.map(run, range(6))) == [run(0), run(1)] * 3
