"""A short run of every method, for the tests of checkpoints and for their stored fixtures.

`python tests/resumable.py` prints a digest of each run's outcome. On one machine, a change that is
meant to keep behaviour leaves them all as they are.
"""

import hashlib
import warnings
from pathlib import Path

import numpy as np
import popem
from conftest import served
from popem import methods, problems

FIXTURES = Path(__file__).parent / "checkpoints"
MIXED = {
    "x": popem.Reals(2),
    "k": popem.Integers(1, lower=0, upper=50),
    "c": popem.Choices(["a", "bb", (1, 2, 3)]),
}


def waves(x):
    return float(
        np.cos(3 * x + np.arange(len(x))).sum() - 0.1 * x @ x + np.diff(x) @ np.diff(x) / 50
    )


def bowl(x):
    return float(-x @ x / 2 - 0.2 * (x[1] - x[0] ** 2) ** 2)


def bowl_gradient(x):
    return -x - 0.4 * (x[1] - x[0] ** 2) * np.array([-2 * x[0], 1])


def searches():
    spaces = {"bits": popem.Bits(24), "reals": popem.Reals(3, lower=-4, upper=4)}
    for label, space in spaces.items():
        for method in served(space):
            yield f"{label}-{method}", (popem.maximize, waves, space, {"method": method})
        yield f"{label}-batches", (popem.maximize, waves, space, {"batch_size": 12})
        yield f"{label}-optima", (popem.find_optima, waves, space, {"direction": "maximize"})
        yield f"{label}-noisy", (popem.maximize, waves, space, {"noisy": True})
    yield (
        "reals-langevin",
        (popem.maximize, bowl, popem.Reals(2), {"method": "langevin", "gradient": bowl_gradient}),
    )
    for method in None, "tree", "mixture":
        yield (
            f"choices-{method}",
            (popem.maximize, waves, popem.Choices(sizes=[4] * 9), {"method": method}),
        )
    for method in None, "cross-entropy":
        yield (
            f"permutation-{method}",
            (popem.maximize, waves, popem.Permutation(12), {"method": method}),
        )
    yield (
        "mixed-None",
        (popem.maximize, lambda p: waves(p["x"]) + len(p["c"]) - abs(p["k"] - 9), MIXED, {}),
    )
    for method in None, "annealing":
        yield f"built-in-{method}", (popem.maximize, problems.NK(40, 3), None, {"method": method})


def samplers():
    for method in [None, *methods.SAMPLERS]:
        extra = {"gradient": bowl_gradient} if method and "mala" in method else {}
        extra |= {"metric": np.eye(2)} if method == "manifold-mala" else {}
        yield (
            f"sample-{method}",
            (popem.sample, bowl, popem.Reals(2), {"method": method, "ess": 1e5} | extra),
        )
    yield "sample-bits", (popem.sample, waves, popem.Bits(6), {"ess": 1e5})


RUNS = dict([*searches(), *samplers()])


def run(name, wrap=lambda objective: objective, **keywords):
    verb, objective, space, own = RUNS[name]
    with warnings.catch_warnings(action="ignore", category=popem.ConvergenceWarning):
        return verb(
            objective if space is None else wrap(objective), space, **{"seed": 1} | own | keywords
        )


def outcome(result):
    """All that a run gives but its timings, as something to compare."""
    if isinstance(result, popem.Chains):
        return result.draws.tobytes(), result.nfev, result.stop
    log = result.evaluations and result.evaluations.values.tobytes()
    return repr(result.x), repr(result.fun), result.nfev, log, result.history["mean"].tobytes()


if __name__ == "__main__":
    for name in RUNS:
        outcomes = [outcome(run(name, max_evals=budget)) for budget in (130, 2000, 30_000)]
        print(name, *(hashlib.sha256(repr(each).encode()).hexdigest()[:10] for each in outcomes))
