"""One run of `sample`, led from leg to leg: start, warm up until ready, and draw until adequate."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _core
from ..._evaluation.worker import is_failed
from ..._result import Stop
from ..._types import Array, Data, Streamed
from ...spaces import Space
from .._chains import Chains, rough_ess
from .._diagnostics import diagnose
from .proposals import Proposals, refitted
from .start import Start
from .state import LAST_RESORT, WARM_SHARE, AdaptationState, SamplingConfig

#: A run that is left to itself keeps at most this many bytes of draws, by thinning.
_DRAW_BYTES = 256 << 20


class WarmupController:
    def __init__(
        self,
        core: _core.Sampler,
        evaluator: _core.Evaluator,
        space: Space,
        seed: int,
        config: SamplingConfig,
    ) -> None:
        self.core, self.evaluator, self.space, self.seed, self.config = (
            core,
            evaluator,
            space,
            seed,
            config,
        )
        self.progress, self.started = AdaptationState(), time.monotonic()
        self.verdict: Chains | None = None
        #: Called whenever the state is fit to be saved, while starting.
        self.tick: Callable[[], None] | None = None
        #: The most evaluations of that start that an interruption may cost.
        self.stake: int | None = None

        self._is_deciding = False

    def content(self) -> Data | None:
        """None while it is half way through a decision."""
        state = None if self.progress.phase == "start" else Streamed(self.core.save)
        return None if self._is_deciding else {"progress": self.progress.state(), "state": state}

    def restore(self, content: Data) -> None:
        """Takes up a saved run; one that a limit cut short goes back, if there is now room."""
        progress = self.progress = AdaptationState.from_state(content["progress"])
        replay = np.concatenate([[], *progress.replay])
        if content["state"] is None:
            self.core.charge(*progress.sunk)
            return
        blank = bytes(Streamed(self.core.save))
        self.core.restore(content["state"])
        if self._has_outgrown(progress.search_cut, WARM_SHARE / 2):
            evaluations, failures = self.core.counts()
            sunk = [evaluations - len(replay), failures - int(is_failed(replay).sum())]
            self.progress = AdaptationState(
                replay=progress.replay, witness=progress.witness, sunk=sunk
            )
            self.core.restore(blank)
            self.core.charge(*sunk)
            return
        if progress.proposals:
            self.core.attach_proposals(progress.proposals)
        if self._has_outgrown(progress.warmup_cut, WARM_SHARE):
            progress.phase, progress.warmup_cut = "warm-up", None
            self._begin_warming(max(progress.warmup_steps, 100 + 10 * self.space.n))

    def _has_outgrown(self, cut: int | None, share: float) -> bool:
        """Whether the draws fall short, and a phase that `cut` ended has its `share` to spend."""
        return (
            cut is not None
            and (self.config.max_evals or math.inf) > cut
            and self.spent() < share
            and not self.chains()._is_adequate(self.config.ess)
        )

    def cut(self, share: float) -> int:
        """The limit that has just ended a phase with this share, as the state records it."""
        return 0 if self.is_late(share) else self.config.max_evals or 0

    def is_late(self, share: float) -> bool:
        seconds = self.config.max_seconds
        return seconds is not None and time.monotonic() - self.started >= share * seconds

    def spent(self) -> float:
        """The share of the limits that is used."""
        most, seconds = self.config.max_evals, self.config.max_seconds
        used = self.core.counts()[0] / most if most else 0
        return (
            used
            if seconds is None
            else max(used, (time.monotonic() - self.started) / max(seconds, 1e-9))
        )

    def limit(self) -> Stop:
        is_counted = self.core.counts()[0] >= (self.config.max_evals or math.inf)
        return Stop.MAX_EVALS if is_counted else Stop.MAX_SECONDS

    def start(self, rows: Array | None) -> None:
        """Puts the chains in place and begins warm-up, unless a limit comes first."""
        if (found := Start(self).find(rows)) is None:
            return
        positions, densities = found
        self._is_deciding = True
        self.core.start(np.ascontiguousarray(positions), densities)
        if self.progress.modes:
            self.propose_from(Proposals(self.progress.modes), local_steps=4)
        self.progress.phase = "warm-up"
        if self.progress.search_cut is None:
            self.progress.replay = []
        if self.config.warmup == 0:
            self._begin_drawing(1.0)
        else:
            self._begin_warming(
                self.config.warmup or (128 if self.progress.modes else 100 + 10 * self.space.n)
            )
        self._is_deciding = False

    def propose_from(self, proposals: Proposals, local_steps: int) -> None:
        self.core.attach_proposals(proposals)
        self.core.retune(proposals.local_covariance(), local_steps)
        self.progress.proposals = proposals

    def _begin_warming(self, steps: int) -> None:
        cost, most = self.config.chains * self.config.rungs, self.config.max_evals
        if most and not self.config.warmup:
            steps = max(
                1, min(steps, math.ceil((WARM_SHARE * most - self.core.counts()[0]) / cost))
            )
        self.progress.steps = steps
        self.core.begin(steps, max(1, steps // 512), True, False)

    def _begin_drawing(self, steps_a_draw: float) -> None:
        """`steps_a_draw` is how many steps of a chain warm-up found to be worth one draw."""
        config, progress = self.config, self.progress
        progress.thin = config.thin or (1 if config.draws else max(1, int(steps_a_draw / 4)))
        # R-hat comes under its bound only with a few hundred effective draws a chain.
        draws = config.draws or math.ceil(
            max(config.ess / config.chains, 200) * steps_a_draw / progress.thin
        )
        if not config.draws:
            draws = min(draws, self._most_draws())
            if config.max_evals and not config.thin:
                room = (config.max_evals - self.core.counts()[0]) // (config.chains * config.rungs)
                progress.thin = max(1, min(progress.thin, room // 200))
        progress.phase, progress.steps = "draw", draws * progress.thin
        self.core.begin(progress.steps, progress.thin, False, False)

    def _most_draws(self) -> int:
        """More than a few for each effective draw would only slow the diagnostics."""
        chains = self.config.chains
        useful = max(4000, math.ceil(8 * self.config.ess / chains))
        return max(64, min(useful, _DRAW_BYTES // (8 * chains * (self.space.n + 1))))

    def next_window(self) -> Stop | None:
        """Decides what follows a finished leg; returns the reason to stop, if that is nothing."""
        self._is_deciding, stop = True, None
        if self.progress.phase == "draw":
            stop = self._after_drawing()
        else:
            with np.errstate(all="ignore"):
                self._after_warming()
            self.progress.legs += 1
        self._is_deciding = False
        return stop

    def _after_warming(self) -> None:
        config, progress = self.config, self.progress
        positions, densities = self.core.draws()
        n, chains = positions.shape[1], config.chains
        draws = np.column_stack([positions, densities]).reshape(-1, chains, n + 1)
        (taken, tried), ess = (
            self.core.moves()[1],
            rough_ess(draws) if np.ptp(positions, axis=0).any() else 0.0,
        )
        has_mixed = ess >= 16 * chains + 2 * n
        is_ready = has_mixed
        is_over = (
            config.warmup or self.spent() >= WARM_SHARE or self.core.counts()[0] > LAST_RESORT / 4
        )
        if config.is_default:
            acceptance = taken / max(tried, 1)
            wanted = config.draws * chains / 4 if config.draws else config.ess
            # A narrow proposal is accepted often, until a chain reaches a place that it neglects.
            is_efficient = acceptance > 0.7 and ess > len(positions) / 8
            is_ready = has_mixed and (
                is_efficient or (progress.legs >= 3 and ess > np.clip(wanted / 3, 800, 1500))
            )
            # A fit from too few points would be worse than proposals that work at all.
            is_failing = (tried and acceptance < 0.15) or progress.legs > 2 + n // 10
            is_informed = is_failing or (ess > n * n / 4 if tried else has_mixed)
            if not is_ready and is_informed and ess > 0 and len(positions) > 4 * n:
                # Chains that have barely moved leave nothing to fit; the old proposals stay.
                with contextlib.suppress(ValueError):
                    proposals = refitted(positions, 2 * ess, progress.modes, progress.legs)
                    self.propose_from(
                        proposals, 12 if acceptance > 0.3 else 32 if acceptance > 0.03 else 256
                    )
        if not is_ready and not config.warmup and self.spent() >= WARM_SHARE:
            progress.warmup_cut, progress.warmup_steps = self.cut(WARM_SHARE), progress.steps
        if is_ready or is_over:
            self._begin_drawing(progress.steps * chains / max(ess, 4 * chains))
        else:
            self._begin_warming(math.ceil(1.6 * progress.steps))

    def _after_drawing(self) -> Stop | None:
        config, progress, chains = self.config, self.progress, self.chains()
        count = chains.draws.shape[1]
        if config.draws and count < config.draws:
            wanted = config.draws
        elif diagnose(chains, self.space, config.ess):
            self.verdict = chains
            return Stop.EXHAUSTED
        elif (is_adequate := chains._is_adequate(config.ess)) or config.draws:
            self.verdict = chains
            return Stop.CONVERGED if is_adequate else Stop.MAX_GENERATIONS
        else:
            shortfall = max(config.ess / max(chains.ess.min(), 1), (chains.rhat.max() - 1) / 0.008)
            wanted = math.ceil(count * np.clip(1.1 * np.nan_to_num(shortfall), 1.25, 2))
        steps = wanted * progress.thin - progress.steps
        if not config.draws and wanted > self._most_draws():
            self.core.halve()
            progress.thin *= 2
        progress.steps += steps
        self.core.begin(steps, progress.thin, False, True)
        return None

    def chains(self) -> Chains:
        """The draws so far; none before warm-up is over."""
        positions, densities = self.core.draws()
        count, progress = self.config.chains, self.progress
        if progress.phase != "draw":
            positions, densities = np.empty((0, self.space.n)), densities[:0]
        points: Any = (
            self.space._points(self.core.points(positions)[0]) if len(positions) else positions
        )
        draws = np.ascontiguousarray(points.reshape(-1, count, self.space.n).swapaxes(0, 1))
        moves = np.array(self.core.moves()[0] or [(0, 0)] * count)
        acceptance = moves[:, 0] / np.maximum(moves[:, 1], 1)
        return Chains(
            draws,
            densities.reshape(-1, count).T.copy(),
            acceptance,
            progress.thin,
            self.core.counts(),
            self.seed,
        )
