"""Simulated annealing."""

import math
from collections.abc import Callable
from typing import Any

from .._checks import positive, whole
from ..models._kernel import mutation_data
from ..spaces import Space
from ._base import Method, Plan, ProblemSetup, patience

#: The length of the first round; a rule of thumb. Batches lengthen it, as they waste some steps.
_STEPS_A_VARIABLE = 20


class Annealing(Method):
    """Simulated annealing, in rounds that double in length and start from the best point.

    Args:
        temperatures: The first and the last of each round, in the objective's units. By default
            they follow the losses that the search meets.
        steps: Evaluations in the first round; by default 20 a variable.
        step: On reals, the first step as a share of each range. It then adapts.
    """

    def __init__(
        self,
        *,
        temperatures: tuple[float, float] | None = None,
        steps: int | None = None,
        step: float = 0.1,
    ) -> None:
        if temperatures is not None:
            if not hasattr(temperatures, "__len__") or len(temperatures) != 2:
                raise ValueError(f"temperatures must be a pair (hot, cold), not {temperatures!r}")
            hot = positive("the first temperature", temperatures[0])
            temperatures = (hot, positive("the last temperature", temperatures[1], hot))
        self.temperatures = temperatures
        self.steps = None if steps is None else whole("steps", steps)
        self.step = positive("step", step)

    def _plan(self, problem: ProblemSetup) -> Plan:
        batch_size, generation = problem.small_steps()
        pair, n = self.temperatures, problem.space.n
        steps = self.steps or _STEPS_A_VARIABLE * n * math.isqrt(batch_size)
        strategy = {
            "generation": generation,
            "mutation": mutation_data(None, self.step, problem.space),
            "temperatures": pair and {"hot": pair[0], "cold": pair[1]},
            "heat": 1.0,
            "steps": steps,
        }
        waits = patience(max(60 * n, steps // 2) + 500, max(2000 * n, steps // 2) + 500)
        return Plan({"Annealing": strategy}, batch_size, waits)


class Langevin(Annealing):
    """Annealing on reals whose steps drift along the objective's `gradient`, as MALA's do.

    The gradient may be given here or to the run. It is vectorized if the objective is.
    """

    def __init__(
        self,
        gradient: Callable[..., Any] | None = None,
        *,
        temperatures: tuple[float, float] | None = None,
        steps: int | None = None,
        step: float = 0.1,
    ) -> None:
        super().__init__(temperatures=temperatures, steps=steps, step=step)
        self.gradient = gradient

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return space._is_real

    def _plan(self, problem: ProblemSetup) -> Plan:
        return super()._plan(problem)._replace(needs_gradient=True, gradient=self.gradient)
