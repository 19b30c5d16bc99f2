"""Where features meet: resuming, noise, failures, timeouts and rankings."""

import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import popem
import pytest
from popem import Bits, Choices, Reals
from scipy import optimize

BOX = Reals(3, lower=-5, upper=5)


def sphere(x):
    return float(((x - 0.3) ** 2).sum())


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("bound", [1, 6])
def test_changed_constraints_are_refused_on_resume(tmp_path, bound, noisy):
    path = tmp_path / "run.popem"
    keywords = {"seed": 0, "checkpoint": path, "noisy": noisy}
    for budget in 300, 400:
        popem.minimize(
            sphere, BOX, constraints=lambda x: bound - x[0], max_evals=budget, **keywords
        )
    saved = path.read_bytes()
    with pytest.raises(ValueError, match="constraints have changed"):
        popem.minimize(sphere, BOX, constraints=lambda x: 7 - x[0], max_evals=900, **keywords)
    with pytest.raises(ValueError, match="constraints have changed"):
        popem.Optimizer.load(path, constraints=lambda x: 7 - x[0])
    assert path.read_bytes() == saved


@pytest.mark.parametrize("search", [popem.minimize, popem.maximize])
def test_a_noisy_estimate_leaves_out_failures(search):
    calls = itertools.count(1)

    def flaky(x):
        return sphere(x) if next(calls) % 10 else 1 / 0

    result = search(flaky, BOX, noisy=True, on_error="skip", max_evals=1000, seed=0)
    assert result.success
    assert result.fun == pytest.approx(sphere(result.x))


def test_an_objective_cannot_change_the_options():
    options = [[1, 2], [3]]
    space = {"a": Choices(options), "b": Bits(3)}
    result = popem.minimize(lambda p: p["a"].append(1) or len(p["a"]), space, max_evals=16, seed=0)
    assert (result.fun, result.x["a"], options) == (2, [3], [[1, 2], [3]])


@pytest.mark.parametrize(
    "options",
    [
        [[1, [2]], [3]],
        [{"w": np.ones(2)}, {"w": np.zeros(2)}],
        [np.array([1, np.nan]), np.zeros(2)],
        [{1}, ([2], object()), None],
    ],
)
def test_copied_options_can_be_told(options):
    for space in Choices(options, 3), {"a": Choices(options), "b": Bits(3)}:
        optimizer = popem.Optimizer(space, direction="minimize", seed=0)
        optimizer.tell(optimizer.ask(4), np.arange(4))
        optimizer.tell(optimizer.result.x, 0)
        assert optimizer.result.nfev == 5


def test_an_exception_on_a_worker_prints_nothing_else():
    script = """
import popem
for _ in range(3):
    try:
        popem.maximize(lambda x: 1 / 0, popem.Reals(3, lower=-5, upper=5), workers=2, max_evals=40)
    except ZeroDivisionError:
        pass
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert done.stderr == b""


@pytest.fixture(params=["threads", "dask"])
def executor(request):
    if request.param == "threads":
        with ThreadPoolExecutor(2) as threads:
            yield threads
        return
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    with distributed.Client(n_workers=1, threads_per_worker=2, protocol="tcp", **local) as client:
        yield client


def test_a_timeout_counts_running_and_not_queueing(executor):
    keywords = {"executor": executor, "eval_timeout": 0.5, "max_evals": 4}
    busy = [executor.submit(time.sleep, seconds) for seconds in (1.5, 1.51)]
    time.sleep(0.2)
    assert popem.minimize(lambda x: x[0], BOX, **keywords).nfev == 4
    for future in busy:
        future.result()
    with pytest.raises(TimeoutError, match="took over"):
        popem.minimize(lambda x: time.sleep(1.5) or 0, BOX, **keywords)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_compare_ranks_nan_and_infeasible_runs_last(direction):
    keywords = {"space": BOX, "direction": direction, "max_evals": 1, "seeds": 6}
    for comparison in (
        popem.compare(lambda x: np.nan if x[0] < 0 else x[0], {"a": "ga"}, **keywords),
        popem.compare(lambda x: x[0], {"a": "ga"}, constraints=lambda x: -x[0], **keywords),
    ):
        values = [run.fun for run in comparison.results["a"] if run.success]
        assert comparison.table["best"] == (max if direction == "maximize" else min)(values)
        assert np.isnan(comparison.table["worst"])


def test_an_interrupted_comparison_keeps_its_finished_runs():
    calls = itertools.count()

    def objective(x):
        if next(calls) == 35:
            raise KeyboardInterrupt
        return sphere(x)

    with pytest.raises(KeyboardInterrupt) as caught:
        popem.compare(
            objective, {"a": "ga", "b": None}, space=BOX, direction="minimize", max_evals=10
        )
    comparison = caught.value.popem_result
    assert [len(runs) for runs in comparison.results.values()] == [2, 1]
    assert len(repr(comparison).splitlines()) == 3


def through_scipy(**keywords):
    keywords["options"] = {"maxfev": 600, "seed": 0} | keywords.get("options", {})
    return optimize.minimize(sphere, np.ones(3), method=popem.scipy_method, **keywords)


@pytest.mark.parametrize("kind", ["eq", "ineq"])
def test_scipy_refuses_a_boolean_constraint(kind):
    with pytest.raises(TypeError, match="not a bool"):
        through_scipy(constraints={"type": kind, "fun": lambda x: x[0] > 1})


def test_an_infinite_value_meets_an_infinite_bound():
    constraint = optimize.NonlinearConstraint(lambda x: np.inf if x[0] > 0 else -1, 0, np.inf)
    result = through_scipy(constraints=constraint)
    assert result.success
    assert result.fun < 0.01


def test_scipy_warns_of_unknown_options():
    with pytest.warns(optimize.OptimizeWarning, match="xatol"):
        assert through_scipy(options={"xatol": 1e-3}).success
