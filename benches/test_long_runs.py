"""Busy workers, the cost of checkpoints, and memory over a long run."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import popem
import pytest
from bit_problems import make
from scipy.optimize import rosen


def problem(kind, seed):
    """A loss, its space, and a target."""
    if kind == "bits":
        ring = make("ising-ring", seed)
        return (lambda x: -ring(x)), popem.Bits(100), -ring.optimum
    return rosen, popem.Reals(10, lower=-5, upper=5), 1e-6


@pytest.mark.parametrize(("sigma", "bound"), [(0, 0.9), (0.5, 0.8)])
def test_busy_workers(target, sigma, bound):
    """On reals, `test_real_default.py` times the way to the target."""
    kind = "bits"
    (loss, space, _), rng, slept = problem(kind, 0), np.random.default_rng(0), []

    def sleeping(x):
        slept.append(seconds := 0.02 * rng.lognormal(-(sigma**2) / 2, sigma))
        time.sleep(seconds)
        return loss(x)

    with ThreadPoolExecutor(32) as executor:
        started = time.perf_counter()
        result = popem.minimize(sleeping, space, executor=executor, max_evals=6400, seed=0)
    busy = sum(slept) / 32 / (time.perf_counter() - started)

    def to_target(batch_size):
        runs = [(problem(kind, seed), seed) for seed in range(100, 111)]
        return np.median(
            [
                popem.minimize(f, at, target=goal, batch_size=batch_size, seed=seed).nfev
                for (f, at, goal), seed in runs
            ]
        )

    sooner = to_target(1) / (to_target(result.batch_size) / 32 / busy)
    target(
        f"32 threads, 20 ms sleeps of sigma {sigma}, {kind}: share busy",
        busy,
        ">=",
        bound,
        f"the target comes {sooner:.1f}x sooner than on one",
    )


def test_two_processes(race):
    def burning(x):
        return sum(range(1_600_000)) * 0 + x.sum()

    def run(**keywords):
        return lambda seed: (
            popem.maximize(burning, popem.Bits(100), max_evals=1000, seed=seed, **keywords).nfev
        )

    race(
        "A CPU-bound objective on two processes, start-up included: x one",
        run(workers=2),
        run(),
        1.8,
        rounds=1,
    )


@pytest.mark.parametrize("kind", ["bits", "reals"])
def test_checkpoint_cost(target, kind, tmp_path, monkeypatch):
    from popem._checkpoint.keeper import Keeper

    spent, save = [], Keeper.save

    def timed(self):
        started = time.perf_counter()
        save(self)
        spent.append(time.perf_counter() - started)

    monkeypatch.setattr(Keeper, "save", timed)
    loss, space, _ = problem(kind, 0)
    popem.minimize(loss, space, max_seconds=20, checkpoint=tmp_path / "run", seed=0)
    target(
        f"Checkpoints, 20 s on {kind}: per cent of the run",
        sum(spent) / 20 * 100,
        "<=",
        2,
        f"{len(spent)} saves",
    )


@pytest.mark.parametrize(("problem", "method"), [("Trap(1000)", None), ("OneMax(100)", "umda")])
def test_memory_is_flat(target, problem, method):
    program = f"""
import popem, re
for budget in 1e7, 1e9:
    popem.maximize(popem.problems.{problem}, method={method!r}, max_evals=budget)
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
    short, long = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    target(
        f"{problem}, `{method or 'default'}`: peak memory at 1e9 evaluations, x that at 1e7",
        long / short,
        "<=",
        1.05,
    )
