"""Executors, failing evaluations, and workers that die or hang."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing

import loky
import numpy as np
import popem
import psutil
import pytest
from popem._evaluation.options import evaluation_options
from popem._evaluation.pool import Pool
from popem._evaluation.task import Task

BITS, REALS = popem.Bits(20), popem.Reals(3)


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
    assert (result.stop, result.nfail, result.fun) == ("exhausted", 1, 3)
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


def new_pool(objective, **keywords):
    options = evaluation_options(**keywords)
    return closing(Pool(Task(objective, popem.Reals(1), options, None), options))


def next_replies(pool):
    while not (replies := pool.receive(True)):
        pass
    return replies


@pytest.mark.parametrize("eval_timeout", [None, 300])
def test_abandoned_work_does_not_hold_up_our_own_workers(eval_timeout):
    with new_pool(lambda x: time.sleep(x[0]) or 7, workers=1, eval_timeout=eval_timeout) as pool:
        pool.send(0, np.array([[0.0], [600.0]]))
        next_replies(pool)
        pool.receive(True)
        pool.abandon()
        pool.send(2, np.zeros((1, 1)))
        assert [reply.first_id for reply in next_replies(pool)] == [2]


def test_abandoned_work_on_an_executor_is_not_taken_for_stuck():
    def objective(x):
        return time.sleep(x[0]) or 7

    with ThreadPoolExecutor(1) as one, new_pool(objective, executor=one, eval_timeout=60) as pool:
        pool.send(0, np.array([[0.3]]))
        pool.receive(True)
        pool.abandon()
        pool.send(1, np.zeros((1, 1)))
        assert [reply.first_id for reply in next_replies(pool)] == [1]


def test_a_costly_result_does_not_wait_for_the_rest_of_its_chunk():
    def objective(x):
        return time.sleep(x[0]) or 7

    with ThreadPoolExecutor(1) as one, new_pool(objective, executor=one) as pool:
        pool.send(0, np.zeros((1, 1)))
        next_replies(pool)
        pool.send(1, np.full((4, 1), 0.06))
        replies = []
        while sum(reply.size for reply in replies) < 4:
            replies += next_replies(pool)
    assert sorted((reply.first_id, reply.size) for reply in replies) == [
        (i, 1) for i in range(1, 5)
    ]


def test_a_timeout_ends_the_script_without_pgrep():
    script = """
import time, popem
popem.minimize(lambda x: time.sleep(600), popem.Bits(4), workers=1, eval_timeout=0.1)
"""
    keywords = {"env": os.environ | {"PATH": ""}, "capture_output": True, "timeout": 60}
    assert b"TimeoutError" in subprocess.run([sys.executable, "-c", script], **keywords).stderr


@pytest.mark.parametrize("work", ["time.sleep(600)", "sum(range(10**13))"])
def test_workers_end_when_their_parent_is_killed(work):
    if "sum" in work and sys.platform != "linux":
        pytest.skip("only Linux can end a call that holds the GIL")
    script = f"""
import os, time, popem
popem.minimize(lambda x: print(os.getpid(), flush=True) or {work}, popem.Bits(4), workers=1)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        try:
            # The pipe closes once every process that inherited it has ended.
            parent.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            worker.kill()
            raise


def test_workers_share_the_cores_unless_the_user_has_set_a_limit(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setenv("BLIS_NUM_THREADS", "5")

    def limits(x):
        return popem.Output(0, info={k: v for k, v in os.environ.items() if "_THREADS" in k})

    table = popem.minimize(limits, BITS, workers=2, max_evals=1).to_dataframe()
    assert table["NUMBA_NUM_THREADS"][0] == str(max(1, loky.cpu_count() // 2))
    assert table["BLIS_NUM_THREADS"][0] == "5"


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


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier Pythons evaluate annotations")
def test_an_objective_may_be_annotated_with_a_name_that_only_type_checkers_see():
    def ones(x: Unseen):  # noqa: F821
        return x.sum()

    assert popem.maximize(ones, popem.Bits(5), workers=2, target=5).fun == 5
