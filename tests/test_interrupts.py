"""Work that is too large is refused beforehand, and work that is long stops at Ctrl-C."""

import contextlib
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import popem
import pytest
from popem import methods

needs_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer")
FULL_CMA = methods.CMAES(300, diagonal=False)


def sphere(x):
    return float(np.square(x - 0.3).sum())


@contextlib.contextmanager
def ctrl_c():
    """Expects Ctrl-C. It gives a function that presses it some seconds of computing from now."""
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            yield caught, lambda seconds: signal.setitimer(signal.ITIMER_PROF, seconds)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def interrupted(calls, objective, space, **keywords):
    """A run's result at Ctrl-C just after so many calls, and the processor time since that call."""
    times = []

    def counted(x):
        value = objective(x)
        times.append(time.thread_time())
        if len(times) == calls:
            press(0.02)
        return value

    with ctrl_c() as (caught, press):
        popem.minimize(counted, space, seed=0, **keywords)
    return caught.value.popem_result, time.thread_time() - times[calls - 1]


@pytest.mark.parametrize(
    "method", ["xnes", methods.OnePlusOne(), methods.GaussianAdaptation(), FULL_CMA]
)
def test_a_covariance_past_the_limit_is_refused(method):
    with pytest.raises(ValueError, match=r"10,000 variables would take \d.* GiB.*diagonal=True"):
        popem.Optimizer(popem.Reals(10_000), direction="minimize", method=method)
    popem.Optimizer(popem.Reals(6000), direction="minimize", method=method)


def test_a_population_past_the_limit_is_refused():
    with pytest.raises(ValueError, match=r"100,000 points of 1,000 variables.*smaller population"):
        popem.minimize(sphere, popem.Reals(1000), method=methods.CMAES(100_000))
    popem.Optimizer(popem.Reals(10**6), direction="minimize", method="cma-es")


@needs_timer
@pytest.mark.parametrize("method", [methods.XNES(28), FULL_CMA])
def test_ctrl_c_cuts_into_a_long_update(method):
    result, seconds = interrupted(method.population, sphere, popem.Reals(3000), method=method)
    assert seconds < 1
    assert (result.nfev, result.fun) == (method.population, sphere(result.x))
    assert np.ptp(result.model.std) == 0


@needs_timer
@pytest.mark.parametrize(
    ("method", "n", "generations"),
    [(methods.XNES(20), 700, 1), (methods.XNES(20), 700, 2), (FULL_CMA, 1500, 2)],
)
def test_an_interrupted_update_resumes_exactly(method, n, generations, tmp_path):
    space, path = popem.Reals(n), tmp_path / "run"
    keywords = {"method": method, "max_evals": generations * method.population}
    interrupted(method.population, sphere, space, checkpoint=path, **keywords)
    resumed = popem.minimize(sphere, space, seed=0, checkpoint=path, **keywords)
    unbroken = popem.minimize(sphere, space, seed=0, **keywords)
    assert (resumed.fun, resumed.nfev, resumed.nit) == (unbroken.fun, unbroken.nfev, unbroken.nit)
    assert np.array_equal(resumed.model.cov, unbroken.model.cov)


@needs_timer
def test_an_interrupted_tell_loses_nothing():
    optimizer = popem.Optimizer(popem.Reals(700), direction="minimize", method="xnes", seed=0)
    points = optimizer.ask()
    twin, values = pickle.loads(pickle.dumps(optimizer)), list(map(sphere, points))
    twin.tell(points, values)
    with ctrl_c() as (_, press):
        press(0.02)
        optimizer.tell(points, values)
    assert np.array_equal(optimizer.ask(), twin.ask())


@needs_timer
@pytest.mark.parametrize("calls", [500, 7800], ids=["search", "remeasurement"])
def test_ctrl_c_stops_a_noisy_run_on_a_million_bits(calls):
    result, seconds = interrupted(
        calls, lambda x: int(x[:99].sum()), popem.Bits(10**6), noisy=True, max_evals=8000
    )
    assert seconds < 1
    assert result.nfev >= calls


# Ctrl-C can arrive at any call of a Python function. This raises it at each in turn, for as long
# as the extension module is starting up.
INTERRUPTED_IMPORT = """
import importlib.util, itertools, sys
import numpy

spec = importlib.util.spec_from_file_location("popem._core", sys.argv[1])
for delay in itertools.count():
    module, calls = importlib.util.module_from_spec(spec), itertools.count()

    def trace(frame, event, argument):
        if next(calls) == delay:
            raise KeyboardInterrupt

    try:
        sys.settrace(trace)
        spec.loader.exec_module(module)
        break
    except KeyboardInterrupt:
        pass

def trace(frame, event, argument):
    raise KeyboardInterrupt

sys.settrace(trace)
layout = {"variables": 2, "packed": False, "dtype": "float64"}
module.to_points(module.to_matrix({"variables": 2, "genes": bytes(16)}, layout), layout)
sys.settrace(None)
"""


def test_ctrl_c_before_the_first_array_is_no_panic():
    command = [sys.executable, "-c", INTERRUPTED_IMPORT, popem._core.__file__]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (process.returncode, process.stderr) == (0, "")
