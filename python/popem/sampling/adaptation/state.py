"""What a run of `sample` is asked for, and how far it has come."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ..._checks import fits_in_memory
from ..._types import Data, Floats
from ...models import GaussianMixture
from ...spaces import Space
from .proposals import Proposals

#: Warm-up takes at most this share of a limit, and the search for modes half of that.
WARM_SHARE = 0.5
#: With no limit given, a run that does not converge ends after this many evaluations.
LAST_RESORT = 20_000_000


@dataclass
class SamplingConfig:
    chains: int
    #: Walkers for each chain, each of which costs an evaluation a step.
    rungs: int
    draws: int | None
    warmup: int | None
    thin: int | None
    ess: float
    max_evals: int | None
    max_seconds: float | None
    is_default: bool


@dataclass
class AdaptationState:
    """All that a checkpoint needs beside the core's state."""

    phase: str = "start"
    #: The densities that starting has seen; it runs again from these after an interruption.
    replay: list[Floats] = field(default_factory=list)
    #: A position and its density, which show whether the density is still the same.
    witness: list[Any] | None = None
    #: The legs so far, and the steps and thinning of this phase.
    legs: int = 0
    steps: int = 0
    thin: int = 1
    modes: GaussianMixture | None = None
    proposals: Proposals | None = None
    #: The `max_evals` that cut short the search for modes, and warm-up; 0 stands for `max_seconds`.
    search_cut: int | None = None
    warmup_cut: int | None = None
    #: The steps of warm-up's last leg.
    warmup_steps: int = 0
    #: The evaluations and failures, beside those of `replay`, from before the run started over.
    sunk: list[int] = field(default_factory=lambda: [0, 0])

    def state(self) -> Data:
        modes, proposals = self.modes and Proposals(self.modes), self.proposals
        replay = [np.concatenate(self.replay)] if self.replay else []
        return vars(self) | {
            "replay": replay,
            "modes": modes and modes.state(),
            "proposals": proposals and proposals.state(),
        }

    @classmethod
    def from_state(cls, state: Data) -> Self:
        modes, proposals = (
            state[name] and Proposals.from_state(state[name]) for name in ("modes", "proposals")
        )
        fields: Data = state | {"modes": modes and modes.mixture, "proposals": proposals}
        return cls(**fields)


def check_room(config: SamplingConfig, space: Space) -> None:
    size = 24 * config.chains * (space.n + 1) * max(config.draws or 0, 64 * config.rungs)
    fits_in_memory("the draws", size, "ask for fewer draws or chains, and use thin")
