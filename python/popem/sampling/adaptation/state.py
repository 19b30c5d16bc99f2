"""What a run of `sample` is asked for, how much of its limits is left, and how far it has come."""

import math
import time
from dataclasses import dataclass, fields
from typing import Self

from ... import _core
from ..._checks import fits_in_memory
from ..._types import Data
from ...models import GaussianMixture
from ...spaces import Space
from .proposals import Proposals

#: Warm-up takes at most this share of a limit, as the manual states, and the search for modes half
#: of that.
WARMUP_SHARE, SEARCH_SHARE = 0.5, 0.25
#: With no limit given, a run that does not converge ends after this many evaluations.
LAST_RESORT = 20_000_000


@dataclass
class SamplingConfig:
    chains: int
    #: The temperatures that each chain has a walker at. Each walker costs an evaluation a step.
    temperatures: int
    draws: int | None
    warmup: int | None
    thin: int | None
    ess: float
    max_evals: int | None
    max_seconds: float | None
    is_default: bool
    seed: int

    def check_room(self, space: Space) -> None:
        size = 24 * self.chains * (space.n + 1) * max(self.draws or 0, 64 * self.temperatures)
        fits_in_memory("the draws", size, "ask for fewer draws or chains, and use thin")


class Budget:
    """The runner enforces the limits. This says when a phase has used its share of them."""

    def __init__(self, runner: _core.Runner, config: SamplingConfig) -> None:
        self.runner, self.started = runner, time.monotonic()
        self.max_evals = config.max_evals or math.inf
        self.max_seconds = math.inf if config.max_seconds is None else config.max_seconds
        #: The evaluations from before the run had to start over. Shares are of what is left.
        self.sunk = 0

    def evaluations_left(self, share: float) -> float:
        return self.sunk + share * (self.max_evals - self.sunk) - self.runner.evaluations

    def is_late(self, share: float) -> bool:
        return time.monotonic() - self.started >= share * self.max_seconds

    def is_spent(self, share: float) -> bool:
        return self.evaluations_left(share) <= 0 or self.is_late(share)

    def cut(self, share: float) -> float:
        """The `max_evals` that has just ended a phase; 0 if it was `max_seconds` that did."""
        return 0 if self.is_late(share) else self.max_evals

    def has_outgrown(self, cut: float | None, share: float, spent: int) -> bool:
        """Whether a phase that `cut` ended would have its share to spend if it began again."""
        is_raised = cut is not None and self.max_evals > cut
        return is_raised and spent < share * self.max_evals


@dataclass
class AdaptationState:
    """Python's part of a checkpoint's snapshot."""

    #: "start", "warm-up" or "draw".
    phase: str = "start"
    #: The windows of warm-up so far, and the steps and the thinning of the current phase.
    windows: int = 0
    steps: int = 0
    thin: int = 1
    modes: GaussianMixture | None = None
    proposals: Proposals | None = None
    #: The limits that cut short the search for modes, and warm-up; see `Budget.cut`.
    search_cut: float | None = None
    warmup_cut: float | None = None
    #: The evaluations that starting took, and the steps in the last window of warm-up.
    start_evaluations: int = 0
    warmup_steps: int = 0

    def state(self) -> Data:
        modes, proposals = self.modes and Proposals(self.modes), self.proposals
        return vars(self) | {
            "modes": modes and modes.state(),
            "proposals": proposals and proposals.state(),
        }

    @classmethod
    def from_state(cls, state: Data) -> Self:
        if state.keys() != {field.name for field in fields(cls)}:
            raise ValueError("the state of its warm-up has other fields")
        modes, proposals = (
            state[name] and Proposals.from_state(state[name]) for name in ("modes", "proposals")
        )
        given: Data = state | {"modes": modes and modes.mixture, "proposals": proposals}
        return cls(**given)
