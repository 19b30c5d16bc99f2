"""A run of `sample` as a checkpoint holds it, and how it goes on from one."""

import hashlib

import numpy as np

from .._checkpoint.describe import describe
from .._checkpoint.saved import Saved, snapshot, stored
from .._evaluation.trials import rows_of
from .._types import Array, Data, Streamed
from ..methods._samplers import Sampler
from .adaptation.state import SEARCH_SHARE, WARMUP_SHARE, AdaptationState
from .adaptation.warmup import WarmupController

#: The parts of the identity that a file without a single density does not insist on.
_START = ("seed", "chains", "thin", "x0")


def identity(controller: WarmupController, method: Sampler, rows: Array | None) -> Data:
    config = controller.config
    x0 = (
        rows is not None
        and f"{rows.flat[0]:g}, ... (digest {hashlib.sha256(rows.tobytes()).hexdigest()[:12]})"
    )
    start = dict(zip(_START, (config.seed, config.chains, config.thin, x0 or None), strict=True))
    return {
        "task": "sample",
        "space": describe(controller.space),
        "method": describe(method),
    } | start


def content(controller: WarmupController, identity: Data, has_failed: bool) -> Data | None:
    """A start that `has_failed` leaves a blank file."""
    if controller.is_deciding:
        return None
    runner, state, dtype = controller.runner.core, controller.state, controller.space._core_dtype
    points, densities, moves = controller.core.draws()
    record = {
        "is_blank": has_failed or runner.evaluations == 0,
        "counts": runner.counts(),
        "best": stored(runner.table("best")),
        "draws": {
            "points": points.astype(dtype, copy=False),
            "densities": densities,
            "moves": moves,
        },
        "current": None if state.phase == "start" else controller.core.current().astype(dtype),
        "thin": state.thin,
        "is_warmup_cut": state.warmup_cut is not None,
    }
    parts = {"adaptation": state.state(), "sunk": controller.budget.sunk}
    return {
        "identity": identity,
        "record": record,
        "snapshot": snapshot(Streamed(controller.core.save), **parts),
    }


def resume(saved: Saved, controller: WarmupController, identity: Data) -> Array | None:
    """Takes up what the file holds. Returns the points to start from, if it has to start again."""
    record, runner, budget = saved.record, controller.runner, controller.budget
    saved.check({name: part for name, part in identity.items() if name not in _START})
    if record.get("is_blank") and not saved.journal:
        return None
    saved.check(identity)
    if witness := saved.witness():
        row = rows_of(witness, runner.space, runner.space._core_dtype)[0]
        saved.check_outputs(witness, lambda: runner.probe(row), is_noisy=False)
    if draws := record.get("draws"):
        controller.core.set_draws(draws["points"], draws["densities"], draws["moves"])
    controller.state.thin, ess = record.get("thin", 1), controller.config.ess

    def restore(parts: Data) -> None:
        state = AdaptationState.from_state(parts["adaptation"])
        counted = record["counts"]["evaluations"]
        is_short = bool(
            state.search_cut is not None or state.warmup_cut is not None
        ) and not controller.chains()._is_adequate(ess)
        starts_over = is_short and budget.has_outgrown(state.search_cut, SEARCH_SHARE, counted)
        controller.core.restore(parts["state"], record, starts_over)
        controller.state, budget.sunk = (AdaptationState() if starts_over else state), parts["sunk"]
        if saved.journal:
            runner.core.recover(saved.journal, starts_over)
        if starts_over:
            runner.core.release()
            budget.sunk = runner.core.evaluations - state.start_evaluations
            return _drop_draws(controller)
        if state.proposals:
            controller.use_proposals(state.proposals)
        if is_short and budget.has_outgrown(state.warmup_cut, WARMUP_SHARE, counted):
            _drop_draws(controller)
            controller.reopen_warmup()

    if saved.restored(restore):
        return None
    runner.core.inherit(record)
    if saved.journal:
        runner.core.recover(saved.journal, True)
    budget.sunk = runner.core.evaluations
    # Draws after too short a warm-up would spoil good ones.
    has_room = budget.has_outgrown(0, WARMUP_SHARE, budget.sunk)
    if record.get("is_warmup_cut") and has_room and not controller.chains()._is_adequate(ess):
        _drop_draws(controller)
    current: Array | None = record.get("current")
    return current


def _drop_draws(controller: WarmupController) -> None:
    space = controller.space
    controller.core.set_draws(np.empty((0, space.n), space._core_dtype), np.empty(0), [])
