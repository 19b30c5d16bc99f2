"""The warm-up controller. It leads a run of `sample` from window to window: start, warm up until
the chains are ready, and draw until the draws are adequate."""

import contextlib
import math
from typing import Any

import numpy as np

from ... import _core
from ..._evaluation.runner import Runner
from ..._result import Stop
from ..._types import Array
from .._chains import Chains, batch_means_ess
from .._diagnostics import diagnose
from .proposals import Proposals, fit_proposals
from .start import Start
from .state import LAST_RESORT, SEARCH_SHARE, WARMUP_SHARE, AdaptationState, Budget, SamplingConfig

#: A run that is left to itself keeps at most this many bytes of draws, by thinning.
_DRAW_BYTES = 256 << 20
# The rest are rules of thumb, which the densities of `benches/test_sampling.py` check.
#: The steps in the first window when the modes are known, and the factor from each to the next.
_STEPS_FROM_MODES, _WINDOW_GROWTH = 128, 1.6
#: A window records about this many steps.
_RECORDED_STEPS = 512
#: The chains have mixed once a window has this effective sample size a chain, and this a variable.
_ESS_A_CHAIN, _ESS_A_VARIABLE = 16, 2
#: Independent proposals are good enough at this acceptance rate, if this share of the recorded
#: points is effective too; they are failing below the last rate.
_GOOD_ACCEPTANCE, _GOOD_ESS_SHARE, _FAILING_ACCEPTANCE = 0.7, 1 / 8, 0.15
#: Otherwise warm-up lasts this many windows, and until one has a third of the effective sample size
#: that is wanted, within these bounds.
_MIN_WINDOWS, _MIN_WINDOW_ESS, _MAX_WINDOW_ESS = 3, 800, 1500
#: The local steps after each block of independent proposals: when those come from the modes, and
#: otherwise by the acceptance rate that the last ones exceeded.
_LOCAL_STEPS_FROM_MODES, _LOCAL_STEPS = 4, {0.3: 12, 0.03: 32, -1.0: 256}
#: R-hat comes under its bound only with about this many effective draws a chain.
_MIN_ESS_A_CHAIN = 200
#: The draws recorded for each effective one, and the most that are worth keeping: more would only
#: slow the diagnostics. A chain may always keep the last number.
_DRAWS_AN_ESS, _MAX_DRAWS_AN_ESS, _ALWAYS_USEFUL = 4, 8, 4000
#: Inadequate draws grow by this much more than their shortfall, within these factors. The shortfall
#: in R-hat is measured against a little less than the excess that is allowed.
_MARGIN, _MIN_GROWTH, _MAX_GROWTH, _RHAT_EXCESS = 1.1, 1.25, 2, 0.008


class WarmupController:
    def __init__(self, core: _core.Sampler, runner: Runner, config: SamplingConfig) -> None:
        self.core, self.runner, self.space, self.config = core, runner, runner.space, config
        self.state, self.budget = AdaptationState(), Budget(runner.core, config)
        #: The final draws, with the diagnostics that have been computed for them.
        self.verdict: Chains | None = None
        #: While it is half way through a decision, its state is not fit to be saved.
        self.is_deciding = False

    def start(self, rows: Array | None) -> None:
        """Puts the chains in place and begins warm-up, unless a limit comes first."""
        found, state = (
            Start(self.core, self.runner, self.config, self.budget).find(rows),
            self.state,
        )
        if found is None:
            return
        self.is_deciding = True
        self.core.start(np.ascontiguousarray(found.positions), found.densities)
        state.modes, state.phase = found.modes, "warm-up"
        if found.modes:
            self._propose_from(Proposals(found.modes), _LOCAL_STEPS_FROM_MODES)
        if found.is_cut:
            # The cache stays, so that a larger limit can take the search up where it was.
            state.search_cut = self.budget.cut(SEARCH_SHARE)
            state.start_evaluations = self.runner.core.evaluations - self.budget.sunk
        else:
            self.runner.core.clear_cache()
        if self.config.warmup == 0:
            self._begin_drawing(1.0)
        else:
            self._begin_warming(self.config.warmup or self._first_window())
        self.is_deciding = False

    def _first_window(self) -> int:
        return _STEPS_FROM_MODES if self.state.modes else 100 + 10 * self.space.n

    def reopen_warmup(self) -> None:
        self.state.phase, self.state.warmup_cut = "warm-up", None
        self._begin_warming(max(self.state.warmup_steps, 100 + 10 * self.space.n))

    def use_proposals(self, proposals: Proposals) -> None:
        layout = {"variables": self.core.dimension, "dtype": "float64", "packed": False}
        self.runner.core.use_model(proposals, layout)
        self.state.proposals = proposals

    def _propose_from(self, proposals: Proposals, local_steps: int) -> None:
        self.use_proposals(proposals)
        self.core.retune(proposals.local_covariance(), local_steps)

    def _steps_left(self, share: float) -> float:
        return self.budget.evaluations_left(share) / (self.config.chains * self.config.temperatures)

    def _begin_warming(self, steps: int) -> None:
        if not self.config.warmup:
            steps = max(1, math.ceil(min(steps, self._steps_left(WARMUP_SHARE))))
        self.state.steps = steps
        self.core.begin(steps, max(1, steps // _RECORDED_STEPS), True, False)

    def _begin_drawing(self, steps_a_draw: float) -> None:
        """`steps_a_draw` is how many steps of a chain warm-up found to be worth one draw."""
        config, state = self.config, self.state
        # Draws that a checkpoint's record gave stay, and the new ones are thinned like them.
        inherited = len(self.core.draws()[1]) // config.chains
        thin = config.thin or (1 if config.draws else max(1, int(steps_a_draw / _DRAWS_AN_ESS)))
        effective = max(config.ess / config.chains, _MIN_ESS_A_CHAIN)
        draws = config.draws or min(math.ceil(effective * steps_a_draw / thin), self._most_draws())
        if not (config.draws or config.thin):
            thin = max(1, int(min(thin, self._steps_left(1) / _MIN_ESS_A_CHAIN)))
        state.phase, state.thin = "draw", state.thin if inherited else thin
        state.steps = max(draws, inherited + 1) * state.thin
        self.core.begin(state.steps - inherited * state.thin, state.thin, False, False)

    def _most_draws(self) -> int:
        chains = self.config.chains
        useful = max(_ALWAYS_USEFUL, math.ceil(_MAX_DRAWS_AN_ESS * self.config.ess / chains))
        return max(64, min(useful, _DRAW_BYTES // (8 * chains * (self.space.n + 1))))

    def next_window(self) -> Stop | None:
        """Decides what follows a finished window, and returns any reason to stop."""
        self.is_deciding, stop = True, None
        if self.state.phase == "draw":
            stop = self._after_drawing()
        else:
            with np.errstate(all="ignore"):
                self._after_warming()
            self.state.windows += 1
        self.is_deciding = False
        return stop

    def _after_warming(self) -> None:
        config, state = self.config, self.state
        positions, densities, moves = self.core.trace()
        n, chains = positions.shape[1], config.chains
        draws = np.column_stack([positions, densities]).reshape(-1, chains, n + 1)
        ess = batch_means_ess(draws) if np.ptp(positions, axis=0).any() else 0.0
        is_ready = ess >= _ESS_A_CHAIN * chains + _ESS_A_VARIABLE * n
        if config.is_default:
            is_ready = self._review_proposals(positions, ess, is_ready, *moves)
        is_spent = self.budget.is_spent(WARMUP_SHARE)
        if is_spent and not (is_ready or config.warmup):
            state.warmup_cut, state.warmup_steps = self.budget.cut(WARMUP_SHARE), state.steps
        is_endless = self.runner.core.evaluations - self.budget.sunk > LAST_RESORT / 4
        if is_ready or is_spent or is_endless or config.warmup:
            self._begin_drawing(state.steps * chains / max(ess, 4 * chains))
        else:
            self._begin_warming(math.ceil(_WINDOW_GROWTH * state.steps))

    def _review_proposals(
        self, positions: Array, ess: float, has_mixed: bool, accepted: int, proposed: int
    ) -> bool:
        """Whether the default's independent proposals are ready. If not, it may fit them again."""
        config, state, n = self.config, self.state, positions.shape[1]
        acceptance = accepted / max(proposed, 1)
        wanted = config.draws * config.chains / _DRAWS_AN_ESS if config.draws else config.ess
        # A narrow proposal is accepted often, until a chain reaches a place that it neglects.
        is_efficient = acceptance > _GOOD_ACCEPTANCE and ess > _GOOD_ESS_SHARE * len(positions)
        is_long = ess > np.clip(wanted / 3, _MIN_WINDOW_ESS, _MAX_WINDOW_ESS)
        if has_mixed and (is_efficient or (state.windows >= _MIN_WINDOWS and is_long)):
            return True
        # A fit from too few points would be worse than proposals that work at all.
        is_failing = (proposed and acceptance < _FAILING_ACCEPTANCE) or state.windows > 2 + n // 10
        is_informed = is_failing or (ess > n * n / 4 if proposed else has_mixed)
        if is_informed and ess > 0 and len(positions) > 4 * n:
            local_steps = next(steps for rate, steps in _LOCAL_STEPS.items() if acceptance > rate)
            # Chains that have barely moved leave nothing to fit; the old proposals stay.
            with contextlib.suppress(ValueError):
                self._propose_from(
                    fit_proposals(positions, 2 * ess, state.modes, state.windows), local_steps
                )
        return False

    def judge(self, chains: Chains) -> Stop | None:
        """The reason to stop at these draws, if there is one."""
        config = self.config
        if chains.draws.shape[1] < (config.draws or 1):
            return None
        if diagnose(chains, self.space, config.ess):
            stop: Stop | None = Stop.EXHAUSTED
        elif chains._is_adequate(config.ess):
            stop = Stop.CONVERGED
        else:
            stop = Stop.MAX_GENERATIONS if config.draws else None
        self.verdict = chains if stop else None
        return stop

    def _after_drawing(self) -> Stop | None:
        config, state, chains = self.config, self.state, self.chains()
        if stop := self.judge(chains):
            return stop
        shortfall = (
            0
            if config.draws
            else max(config.ess / max(chains.ess.min(), 1), (chains.rhat.max() - 1) / _RHAT_EXCESS)
        )
        growth = np.clip(_MARGIN * np.nan_to_num(shortfall), _MIN_GROWTH, _MAX_GROWTH)
        wanted = config.draws or math.ceil(chains.draws.shape[1] * growth)
        steps = wanted * state.thin - state.steps
        if not config.draws and wanted > self._most_draws():
            self.core.halve()
            state.thin *= 2
        state.steps += steps
        self.core.begin(steps, state.thin, False, True)
        return None

    def chains(self) -> Chains:
        """The draws so far; none before warm-up is over."""
        (rows, densities, moves), count = self.core.draws(), self.config.chains
        points: Any = self.space._points(rows)
        draws = np.ascontiguousarray(points.reshape(-1, count, self.space.n).swapaxes(0, 1))
        accepted, proposed = np.array(moves or [[0, 0]] * count).T
        counts = self.runner.core.counts()
        return Chains(
            draws,
            densities.reshape(-1, count).T.copy(),
            accepted / np.maximum(proposed, 1),
            self.state.thin,
            (counts["evaluations"], counts["failures"]),
            self.config.seed,
        )
