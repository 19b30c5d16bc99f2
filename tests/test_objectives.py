"""The four kinds of objective, and what may go wrong between them and the core."""

import multiprocessing
import os
import signal
import threading
import time
import weakref
from fractions import Fraction

import ioh
import numpy as np
import popem
import pytest
from popem import methods, problems

BITS = popem.Bits(8)


@pytest.mark.parametrize(
    "wrap", [np.float32, np.int8, bool, np.bool_, Fraction, np.atleast_2d, np.array]
)
def test_any_single_number_may_be_returned(wrap):
    assert popem.maximize(lambda x: wrap(int(x[0])), BITS, max_evals=50, seed=0).fun == 1


@pytest.mark.parametrize(
    ("returned", "vectorized", "message"),
    [
        (None, False, "one number, but got NoneType"),
        ("1.5", False, "one number, but got str"),
        (1j, False, "one number, but got complex"),
        (np.ones(3), False, r"one number, but got an array of shape \(3,\)"),
        (1.0, True, r"shape \(64,\), but got shape \(\)"),
        (np.ones((8, 8)), True, r"but got shape \(8, 8\)"),
        ([None] * 64, True, "but got list"),
    ],
)
def test_anything_else_is_named_in_the_error(returned, vectorized, message):
    with pytest.raises((TypeError, ValueError), match=message):
        popem.maximize(lambda x: returned, BITS, vectorized=vectorized)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.int64, np.float32, float])
def test_bits_arrive_in_the_dtype_asked_for_with_any_args(dtype):
    def objective(x, goal):
        assert x.dtype == dtype
        return np.count_nonzero(x == goal)

    goal = np.arange(70) % 3 == 0
    result = popem.maximize(objective, popem.Bits(70, dtype=dtype), args=(goal,), target=70)
    assert result.x.dtype == dtype
    assert np.array_equal(result.x, goal)


@pytest.mark.parametrize("keep", [lambda x: x[:], memoryview, lambda *args: args, lambda x: x.flat])
def test_an_array_kept_in_any_way_is_never_written_again(keep):
    kept = []
    result = popem.maximize(lambda *args: kept.append(keep(*args)) or 0, BITS, max_evals=50)
    assert np.array_equal([np.ravel(np.array(item)) for item in kept], result.evaluations.points)


def test_an_array_is_never_seen_twice():
    references = []

    def objective(x):
        assert all(reference() is None for reference in references)
        references.append(weakref.ref(x))
        return 0

    assert popem.maximize(objective, BITS, max_evals=20).nfev == 20


def test_a_python_objective_stays_on_the_callers_thread():
    threads = set()
    method = methods.UMDA(5000)
    popem.maximize(
        lambda x: threads.add(threading.get_ident()) or 0,
        popem.Bits(2000),
        method=method,
        max_generations=2,
        threads=2,
    )
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("number", [1, 2, 19])
def test_ioh_problems_are_plain_callables(number):
    problem = ioh.get_problem(number, 7, 49, ioh.ProblemClass.PBO)
    result = popem.maximize(problem, popem.Bits(49), target=problem.optimum.y - 1e-9, seed=0)
    assert result.success
    assert problem.state.evaluations == result.nfev


@pytest.mark.parametrize("method", [None, "annealing", methods.Mixture(5, 4000), methods.BOA(4000)])
def test_ctrl_c_stops_a_built_in_problem(method):
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt) as caught:
        popem.maximize(problems.Trap(2000), method=method, max_seconds=60)
    result = caught.value.popem_result
    assert result.fun == problems.Trap(2000)(result.x)
    assert result.history["seconds"][-1] < 30


def test_max_seconds_cuts_into_a_slow_generation():
    result = popem.maximize(
        lambda x: time.sleep(0.01) or 0, BITS, method=methods.UMDA(5000), max_seconds=0.05
    )
    assert result.stop == "max_seconds"
    assert result.nfev <= 6


def threaded_run(threads=2):
    method = methods.Mixture(3, 6000)
    result = popem.maximize(
        problems.SixPeaks(3000), method=method, max_generations=3, seed=0, threads=threads
    )
    return result.model.probabilities.tobytes()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_threads_change_nothing_even_in_a_child_process(start):
    expected = threaded_run()
    with multiprocessing.get_context(start).Pool(1) as pool:
        assert pool.apply_async(threaded_run).get(60) == expected == threaded_run(1)


def test_nothing_is_printed_unless_asked(capfd):
    popem.maximize(problems.OneMax(50), max_seconds=1.2)
    assert capfd.readouterr() == ("", "")
    popem.maximize(problems.OneMax(50), max_evals=1000, progress=True)
    assert "best 50" in capfd.readouterr().err
