"""Where chains begin: at given points or at random, and for the default method at the modes."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ..._evaluation.worker import is_failed
from ..._types import Array, Floats
from ...spaces import Reals
from . import modes as _modes
from .state import WARM_SHARE, AdaptationState

if TYPE_CHECKING:
    from .warmup import WarmupController

ALL_FAILED = 'every evaluation raised or timed out; on_error="raise" shows the error'


class _Spent(Exception):
    """The search for modes has used its share."""


class Start:
    """After an interruption it runs again, on the densities that it had seen."""

    def __init__(self, session: "WarmupController") -> None:
        self.session, self.core = session, session.core
        self.space, self.config = session.space, session.config
        self._unreplayed = np.concatenate([[], *session.progress.replay])

    def find(self, rows: Array | None) -> tuple[Array, Floats] | None:
        """Each chain's position and its density; None if a limit came first."""
        rng, config = np.random.default_rng([self.session.seed, 0]), self.config
        try:
            starts = self._random_starts(rng) if rows is None else self._given_starts(rows)
        except _Spent:
            return None
        if not config.is_default or config.warmup == 0 or self.space.n > _modes.MAX_VARIABLES:
            return starts
        try:
            # The search strays where arithmetic may overflow, the user's too; that is no fault.
            with np.errstate(all="ignore"):
                scouts = self._scouts(starts[0], rng)
                found = _modes.find_modes(self._log_target, scouts, config.chains, rng)
            if found:
                starts = found[1], self._densities(found[1])
                self.session.progress.modes = found[0]
        except _Spent:
            self.session.progress.search_cut = self.session.cut(WARM_SHARE / 2)
        return starts

    def _densities(self, positions: Array) -> Floats:
        progress, positions = self.session.progress, np.ascontiguousarray(positions)
        values, self._unreplayed = np.split(self._unreplayed, [len(positions)])
        self.core.charge(len(values), int(is_failed(values).sum()))
        while len(values) < len(positions):
            part = positions[len(values) :][: self.session.stake]
            progress.replay.append(new := self.core.densities(self.session.evaluator, part))
            self.core.charge(len(new), int(is_failed(new).sum()))
            if progress.witness is None and np.isfinite(new).any():
                progress.witness = [part[[np.isfinite(new).argmax()]], new[np.isfinite(new)][0]]
            if len(new) < len(part):
                raise _Spent
            values = np.append(values, new)
            if self.session.tick:
                self.session.tick()
        return np.where(is_failed(values), -np.inf, values)

    def _failed_start(self, reason: str) -> ValueError:
        """The error to raise. What was seen is forgotten, so a mended call can use the file."""
        self.session.progress = AdaptationState()
        evaluations, failures = self.core.counts()
        if failures == evaluations:
            return ValueError(ALL_FAILED)
        return ValueError(reason)

    def _given_starts(self, rows: Array) -> tuple[Array, Floats]:
        positions = self.core.positions(rows)
        densities = self._densities(positions)
        for chain in np.flatnonzero(~np.isfinite(densities)):
            raise self._failed_start(
                f"chain {chain} starts at {rows[chain].tolist()}, "
                f"where the log-density is {densities[chain]}"
            )
        return np.resize(positions, (self.config.chains, positions.shape[1])), np.resize(
            densities, self.config.chains
        )

    def _random_positions(self, count: int, rng: np.random.Generator, stretch: float = 1) -> Array:
        space = self.space
        if not isinstance(space, Reals):
            return rng.integers(2, size=(count, space.n), dtype=np.uint8)
        origin, span = space._box(None)
        shares, is_bounded = rng.random((count, space.n)), np.isfinite(space.upper - space.lower)
        # An open end stretches away from the other or, if both are open, from the middle.
        anchors = np.where(np.isfinite(space.lower), 0, np.where(np.isfinite(space.upper), 1, 0.5))
        shares = np.where(is_bounded, shares, anchors + stretch * (shares - anchors))
        return self.core.positions(space._decoded(origin + span * shares))

    def _random_starts(self, rng: np.random.Generator) -> tuple[Array, Floats]:
        chains = self.config.chains
        found: list[Array] = []
        values: list[float] = []
        for attempt in range(60):
            # Ever more points, in turn from a wider and a narrower box where it has no bounds.
            stretch = 10 ** ((-1) ** attempt * (attempt // 6))
            positions = self._random_positions(chains * min(1 + attempt, 16), rng, stretch)
            densities = self._densities(positions)
            found.extend(positions[np.isfinite(densities)])
            values.extend(densities[np.isfinite(densities)])
            if len(found) >= chains or (found and attempt > 10):
                picks = np.arange(chains) % len(found)
                return np.array(found)[picks], np.array(values)[picks]
        raise self._failed_start(
            "no random start has a finite log-density; give x0, or tighter bounds"
        )

    def _scouts(self, positions: Floats, rng: np.random.Generator) -> Floats:
        """Where to climb from: a few of the chains' starts and, within bounds, all over the box."""
        assert isinstance(self.space, Reals)
        distinct = np.unique(positions, axis=0)[: max(2, 80 // self.space.n)]
        if not np.isfinite(self.space.upper - self.space.lower).any():
            return distinct
        spread = self._random_positions(max(12, min(160, 1600 // self.space.n)), rng)
        return np.concatenate([distinct, spread])

    def _log_target(self, positions: Floats) -> Floats:
        share, sunk = WARM_SHARE / 2, self.session.progress.sunk[0]
        most = sunk + ((self.config.max_evals or math.inf) - sunk) * share
        if self.session.is_late(share) or self.core.counts()[0] + len(positions) > most:
            raise _Spent
        logs = self._densities(positions) + self.core.points(np.ascontiguousarray(positions))[1]
        return np.where(logs < np.inf, logs, -np.inf)
