"""Where chains begin: at given points or at random, and for the default method at the modes.

Every density goes through the trial store's cache. So no point is paid for twice, and after an
interruption the same steps simply run again, for free as far as they had come.
"""

from typing import NamedTuple

import numpy as np

from ... import _core
from ..._evaluation.runner import Runner
from ..._evaluation.trials import PROPOSED
from ..._types import Array, Floats
from ...models import GaussianMixture
from ...spaces import Reals
from . import modes
from .state import SEARCH_SHARE, Budget, SamplingConfig

ALL_FAILED = 'every evaluation raised or timed out; on_error="raise" shows the error'
#: The number of densities that the cache holds, which is more than any search for modes asks.
CACHE = 7 << 18
#: Rules of thumb. Random starts are tried in this many rounds, of up to this many points a chain.
#: After this many rounds, chains share the starts that have been found.
_ROUNDS, _MAX_POINTS_A_CHAIN, _ROUNDS_TO_SHARE = 60, 16, 10
#: Where there are no bounds, the box changes tenfold every this many rounds.
_ROUNDS_A_DECADE = 6
#: The search for modes climbs from as many of the chains' starts, and as many random points, as
#: hold these numbers of variables, within these limits.
_CHAIN_VARIABLES, _MIN_FROM_CHAINS = 80, 2
_RANDOM_VARIABLES, _MIN_RANDOM, _MAX_RANDOM = 1600, 12, 160


class StartError(ValueError):
    """No chain can start. The checkpoint is left blank, so that a mended call can use it."""


class _Spent(Exception):
    """A limit, or a share of one, is used up."""


class Starts(NamedTuple):
    #: A row for each chain, in unconstrained coordinates, and its log-density.
    positions: Array
    densities: Floats
    modes: GaussianMixture | None = None
    #: Whether the search for modes ran out of its share.
    is_cut: bool = False


class Start:
    def __init__(
        self, core: _core.Sampler, runner: Runner, config: SamplingConfig, budget: Budget
    ) -> None:
        self.core, self.runner, self.config, self.budget = core, runner, config, budget
        self.space = runner.space

    def find(self, rows: Array | None) -> Starts | None:
        """None if a limit came first."""
        rng, config = np.random.default_rng([self.config.seed, 0]), self.config
        try:
            starts = self._random_starts(rng) if rows is None else self._given_starts(rows)
        except _Spent:
            return None
        if not config.is_default or config.warmup == 0 or self.space.n > modes.MAX_VARIABLES:
            return starts
        try:
            # The search strays where arithmetic may overflow, the user's too; that is no fault.
            with np.errstate(all="ignore"):
                origins = self._origins(starts.positions, rng)
                found = modes.find_modes(self._log_target, origins, config.chains, rng)
            return Starts(found[1], self._densities(found[1]), found[0]) if found else starts
        except _Spent:
            return starts._replace(is_cut=True)

    def _densities(self, positions: Array, share: float | None = None) -> Floats:
        """With a `share`, new points are evaluated only if all of them fit within it."""
        points = self.core.points(np.ascontiguousarray(positions))[0]
        points, core = points.astype(self.space._core_dtype, copy=False), self.runner.core
        is_known, densities = core.look_up(points)
        if is_known.all():
            return densities
        if share and (
            self.budget.is_late(share) or (~is_known).sum() > self.budget.evaluations_left(share)
        ):
            raise _Spent
        core.submit(points, PROPOSED, True)
        while core.open_batches:
            self.runner.finish()
        is_known, densities = core.look_up(points)
        if not is_known.all():
            raise _Spent
        return densities

    def _refusal(self, reason: str) -> StartError:
        counts = self.runner.core.counts()
        return StartError(ALL_FAILED if counts["failures"] == counts["evaluations"] else reason)

    def _given_starts(self, rows: Array) -> Starts:
        positions, chains = self.core.positions(rows), self.config.chains
        densities = self._densities(positions)
        for chain in np.flatnonzero(~np.isfinite(densities)):
            raise self._refusal(
                f"chain {chain} starts at {rows[chain].tolist()}, "
                f"where the log-density is {densities[chain]}"
            )
        return Starts(
            np.resize(positions, (chains, positions.shape[1])), np.resize(densities, chains)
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

    def _random_starts(self, rng: np.random.Generator) -> Starts:
        chains = self.config.chains
        found: list[Array] = []
        values: list[float] = []
        for attempt in range(_ROUNDS):
            # Ever more points, in turn from a wider and a narrower box where it has no bounds.
            stretch = 10 ** ((-1) ** attempt * (attempt // _ROUNDS_A_DECADE))
            count = chains * min(1 + attempt, _MAX_POINTS_A_CHAIN)
            densities = self._densities(positions := self._random_positions(count, rng, stretch))
            found.extend(positions[np.isfinite(densities)])
            values.extend(densities[np.isfinite(densities)])
            if len(found) >= chains or (found and attempt > _ROUNDS_TO_SHARE):
                picks = np.arange(chains) % len(found)
                return Starts(np.array(found)[picks], np.array(values)[picks])
        raise self._refusal("no random start has a finite log-density; give x0, or tighter bounds")

    def _origins(self, positions: Floats, rng: np.random.Generator) -> Floats:
        """Where to climb from: a few of the chains' starts and, within bounds, all over the box."""
        space = self.space
        assert isinstance(space, Reals)
        distinct = np.unique(positions, axis=0)[
            : max(_MIN_FROM_CHAINS, _CHAIN_VARIABLES // space.n)
        ]
        if not np.isfinite(space.upper - space.lower).any():
            return distinct
        count = max(_MIN_RANDOM, min(_MAX_RANDOM, _RANDOM_VARIABLES // space.n))
        return np.concatenate([distinct, self._random_positions(count, rng)])

    def _log_target(self, positions: Floats) -> Floats:
        jacobians = self.core.points(np.ascontiguousarray(positions))[1]
        logs = self._densities(positions, SEARCH_SHARE) + jacobians
        return np.where(logs < np.inf, logs, -np.inf)
