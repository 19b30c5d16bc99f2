"""What users of a release may have saved, and what they could read from it.

`python tests/stored.py v1`, run on that release, writes the files of `tests/checkpoints/` that are
missing, each with a reading of it. No stored file is ever rewritten.
"""

import hashlib
import json
import pickle
import shutil
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import popem
from resumable import FIXTURES, MIXED, RUNS, bowl, run, waves

MODEL_PARAMETERS = ("probabilities", "weights", "mean", "cov", "means", "edges", "centres", "step")
PLANE = popem.Reals(2, lower=-6, upper=6)


def himmelblau(x):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def disc(point):
    return point["x"] @ point["x"] - 1


def laboratory(space, **keywords):
    """An optimizer that has been told 21 points, and waits for 7."""
    optimizer = popem.Optimizer(space, direction="minimize", seed=1, max_evals=900, **keywords)
    for _ in range(3):
        points = optimizer.ask(7)
        optimizer.tell(points, [waves(x) for x in (points["x"] if space is MIXED else points)])
    optimizer.ask(7)
    return optimizer


def stop_with_workers_ahead(path):
    def first_fails_late(x):
        calls.append(None)
        if len(calls) == 1:
            time.sleep(0.5)
            raise ZeroDivisionError
        return waves(x)

    calls = []
    with ThreadPoolExecutor(4) as executor, suppress(ZeroDivisionError):
        workers_ahead(path, first_fails_late, executor=executor)


def workers_ahead(path, objective=waves, **keywords):
    keywords |= {"method": popem.methods.UMDA(40), "max_evals": 40, "seed": 1}
    return popem.maximize(objective, popem.Bits(24), checkpoint=path, **keywords)


def four_optima(path):
    return popem.find_optima(himmelblau, PLANE, direction="minimize", seed=1, checkpoint=path)


def converged_chains(path):
    space = popem.Reals(2, lower=[-5, None], upper=[5, None])
    return popem.sample(bowl, space, chains=2, ess=100, seed=1, checkpoint=path)


def first_budget(name):
    return 600 if name.startswith("sample") else 130


def repeated(name):
    return (lambda path: run(name, max_evals=first_budget(name), checkpoint=path),) * 2


def pickled(make):
    return (
        lambda path: path.write_bytes(pickle.dumps(make())),
        lambda path: pickle.loads(path.read_bytes()),
    )


#: For each file, a function that writes it and one that opens it.
FILES = {f"{name}.popem": repeated(name) for name in RUNS} | {
    "laboratory.popem": (
        lambda path: laboratory(MIXED, constraints=disc).save(path),
        lambda path: popem.Optimizer.load(path, constraints=disc),
    ),
    "workers-ahead.popem": (stop_with_workers_ahead, workers_ahead),
    "four-optima.popem": (four_optima, four_optima),
    "converged-chains.popem": (converged_chains, converged_chains),
    "default-optimizer.pickle": pickled(lambda: laboratory(MIXED)),
    "cma-es-optimizer.pickle": pickled(lambda: laboratory(PLANE, method="cma-es")),
    "mixture-optimizer.pickle": pickled(lambda: laboratory(PLANE, method="mixture")),
    "result.pickle": pickled(lambda: run("bits-ga", max_evals=130)),
    "optima.pickle": pickled(lambda: run("bits-optima", max_evals=130)),
    "chains.pickle": pickled(lambda: run("sample-de-mcz", max_evals=600)),
}


def digest(points):
    if isinstance(points, dict):
        return {name: digest(column) for name, column in points.items()}
    return hashlib.sha256(repr(np.asarray(points).tolist()).encode()).hexdigest()[:16]


def parameters(model):
    found = {}
    for name in MODEL_PARAMETERS:
        with suppress(AttributeError, ValueError):
            value = getattr(model, name)
            parts = value if isinstance(value, list) else [value]
            found[name] = np.concatenate([np.ravel(part) for part in parts]).tolist()
    return found


def reading(opened):
    """All that the public API shows of a result, an optimizer or chains, as JSON holds it."""
    if isinstance(opened, popem.Optimizer):
        return reading(opened.result) | {"pending": digest(opened.pending)}
    counts = {"nfev": opened.nfev, "nfail": opened.nfail, "seed": opened.seed}
    if isinstance(opened, popem.Chains):
        arrays = opened.draws.round(9), opened.log_density, opened.acceptance
        return counts | {"thin": opened.thin, "draws": list(map(digest, arrays))}
    history = {name: column for name, column in opened.history.items() if name != "seconds"}
    return counts | {
        "x": digest(opened.x.round(9) if isinstance(opened, popem.Optima) else opened.x),
        "fun": np.ravel([opened.fun, opened.fun_error * np.ones_like(opened.fun)]).tolist(),
        "nit": opened.nit,
        "evaluations": opened.evaluations and list(map(digest, opened.evaluations)),
        "history": digest(history),
        "model": parameters(opened.model),
    }


def opened_copy(release, name, folder):
    path = Path(shutil.copy(FIXTURES / f"{release}-{name}", folder))
    with warnings.catch_warnings(action="ignore", category=popem.ConvergenceWarning):
        return FILES[name][1](path)


if __name__ == "__main__":
    release, readings = sys.argv[1], {}
    for name, (write, _) in FILES.items():
        if not (path := FIXTURES / f"{release}-{name}").exists():
            write(path)
        with tempfile.TemporaryDirectory() as folder:
            readings[name] = reading(opened_copy(release, name, folder))
    with (FIXTURES / f"{release}-readings.json").open("x") as file:
        lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in readings.items()]
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
