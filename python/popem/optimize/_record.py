"""A search as a checkpoint holds it, and how it goes on from one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import methods
from .._checkpoint.describe import describe, describe_model, restore_model
from .._checkpoint.saved import Saved, snapshot, stored
from .._evaluation.constraints import ConstraintOptions, Constraints, Values, listed
from .._evaluation.options import EvaluationOptions, Limits
from .._evaluation.runner import BY_HAND
from .._evaluation.trials import Table, rows_of
from .._result import HISTORY_ROW, history_of, model_of
from .._types import Array, Data, Streamed, View
from ..models._adapter import Adapter
from ..spaces import Space
from ._search import Goal, Inheritance, Search, Settings


def _identity(space: Space, goal: Goal, method: Any, noisy: Any, given: ConstraintOptions) -> Data:
    """What must be the same for a saved run to be this one, besides its seed and batch size."""
    return {
        "task": "find_optima" if goal.archive else "search",
        "direction": goal.direction,
        "space": describe(space),
        "method": describe(methods.resolve(method, space)),
        "noisy": bool(noisy),
        "constraints": bool(listed(given.constraints)),
        # These are None in place of False, as in a file that lacks them.
        "equalities": bool(listed(given.equalities)) or None,
        "keep_feasible": bool(given.keep_feasible) or None,
    }


def content(
    search: Search, view: View = "full", pack: Callable[[Any], Data] = describe_model
) -> Data:
    """`pack` says how to store a model."""
    setup, runner, is_by_hand = search.setup, search.runner.core, search.runner.objective is BY_HAND
    report = search.core.report(view)
    progress_at, batches, starts = search.core.position()
    tables = ["trials", "best", "recent", "remeasured", *["pending"] * is_by_hand]
    model, (matters, size) = model_of(report, setup.model), search.core.noise()
    record = {name: stored(runner.table(name)) for name in tables} | {
        "counts": runner.counts(),
        "optima": report.optima(),
        "history": history_of(report, setup.direction),
        "model": None if model is None else pack(model),
        "starts": starts.astype(search.space._core_dtype),
        "box": {
            name: np.frombuffer(search.space_data.get(name, b"")) for name in ("origin", "span")
        },
        "progress_at": progress_at,
        "batches": batches,
        "noise": {"matters": matters, "size": size, "is_ignored": search.noisy is False},
        "limits": search.limits._asdict() | {"threads": search.runner.options.threads}
        if is_by_hand
        else None,
    }
    # The core's snapshot cannot hold a model that lives in Python.
    is_foreign = isinstance(setup.model, Adapter)
    current = pack(model_of(search.core.report("quick"), setup.model)) if is_foreign else None
    identity = _identity(
        search.space, search.goal, search.method, search.noisy, search.given_constraints
    )
    return {
        "identity": identity | {"seed": setup.seed, "batch_size": setup.batch_size},
        "record": record,
        "snapshot": snapshot(Streamed(search.core.save), model=current),
    }


def resumed(
    saved: Saved,
    objective: Any,
    space: Space,
    goal: Goal,
    limits: Limits,
    options: EvaluationOptions,
    settings: Settings,
) -> Search:
    """A `Search` of these arguments that goes on from `saved`, if that is the same run."""
    record = saved.record
    settings = settings._replace(
        seed=saved.settled("seed", settings.seed),
        batch_size=saved.settled("batch_size", settings.batch_size),
    )
    saved.check(_identity(space, goal, settings.method, settings.noisy, settings.constraints))
    inheritance = Inheritance(
        record["starts"],
        {name: array.tobytes() for name, array in record["box"].items()},
        record["model"] and partial(restore_model, record["model"], space=space),
        record.get("noise", {}).get("matters", False),
    )
    search = Search(objective, space, goal, limits, options, settings, inheritance)
    try:
        saved.check({"seed": search.setup.seed, "batch_size": search.setup.batch_size})
        _check_functions(saved, search)
        _restore(saved, search)
    except BaseException:
        search.runner.close()
        raise
    return search


def _check_functions(saved: Saved, search: Search) -> None:
    best, runner = saved.witness(), search.runner
    if best is None:
        return
    row = rows_of(best, search.space, search.space._core_dtype)[0]
    noise = saved.record.get("noise", {})
    is_noisy = bool(search.noisy or (noise.get("matters") and noise["size"] is None))
    if runner.objective is not BY_HAND:
        if search.constraints or not is_noisy:
            saved.check_outputs(best, lambda: runner.probe(row), is_noisy)
    elif constraints := search.constraints:
        typed = row.astype(search.space._row_dtype)
        saved.check_outputs(best, lambda: _with_fresh(constraints, best, typed), is_noisy)


def _with_fresh(constraints: Constraints, trial: Table, row: Array) -> Table:
    """A trial with its constraint functions evaluated again. The rest cannot be, by hand."""
    now, before, fresh = constraints.values(row), [], {}
    for name, values in zip(("inequalities", "equalities"), now, strict=False):
        fresh[name] = np.array(trial.get(name, values))
        width = min(values.shape[1], fresh[name].shape[1])
        ours = slice(width) if constraints.are_guards else slice(fresh[name].shape[1] - width, None)
        before.append(fresh[name][:, ours].copy())
        fresh[name][:, ours] = values[:, :width]
    if not fresh.keys() & trial.keys():
        return trial | {"violations": now.violations()}
    with np.errstate(invalid="ignore"):
        change = now.violations() - Values(before[0], before[1], now.is_refused).violations()
    return trial | fresh | {"violations": trial["violations"] + np.nan_to_num(change)}


def _restore(saved: Saved, search: Search) -> None:
    record, runner, start = saved.record, search.runner.core, search.setup.model
    history = record["history"]
    seconds = float(history["seconds"].max(initial=0))

    def restore(parts: Data) -> None:
        model = parts["model"] and restore_model(parts["model"], start.model, search.space)
        search.core.restore(parts["state"], record, seconds)
        if parts["model"]:
            adapter = start.holding(model)
            search.setup = search.setup._replace(model=adapter)
            runner.use_model(adapter, adapter.layout())

    if is_exact := saved.restored(restore):
        if saved.journal:
            runner.recover(saved.journal, False)
            search.core.catch_up()
    else:
        runner.inherit(record)
        if saved.journal:
            runner.recover(saved.journal, True)
        rows = np.zeros(len(history["seconds"]), HISTORY_ROW)
        for name, column in history.items():
            rows[name] = column * (search.runner.sign if name in ("best", "mean") else 1)
        # A model says where to go on. Without one, the optima or the best point do.
        points = record["optima"] if len(record["optima"]["ids"]) else runner.table("best")
        recalled = record.get("unfitted") if record["model"] else points
        search.core.inherit(record | {"recalled": recalled}, rows.tobytes(), seconds)
    if is_exact and search.runner.objective is BY_HAND and record["limits"] is None:
        # The user has never seen the points that a run had asked for, so none of them is pending.
        search.core.abandon()


def pickled_content(state: Data) -> Data:
    """What an `Optimizer`'s pickle holds. One of the first release holds version 1 state."""
    if "content" in state:
        return dict(state["content"])
    from .._checkpoint.version1 import migrated

    keywords, (start, current) = state["keywords"], state["models"]
    kinds = (
        keywords.get("method"),
        keywords.get("noisy"),
        ConstraintOptions(keywords.get("constraints")),
    )
    identity = _identity(keywords["space"], Goal(keywords["direction"]), *kinds)
    identity |= {name: keywords[name] for name in ("seed", "batch_size")}
    old = {
        "identity": identity,
        "state": state["state"],
        "model": describe(start),
        "model_state": None,
    }
    content = migrated(old | {"limits": keywords})
    if current is not None:
        content["record"]["model"] = {"object": current}
    return content
