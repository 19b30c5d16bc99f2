"""What a method is given, and what it hands back to start a run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from .._checks import MEMORY_LIMIT, fits_in_memory
from .._config import Config
from .._evaluation.options import Limits
from .._types import Array, Data, Direction, Floats
from ..spaces import Space

#: A method that moves one point at a time takes this many at once for a vectorized objective, which
#: spreads the cost of a NumPy call thinly enough.
VECTOR_BATCH = 64
#: Such a method counts at least this many evaluations as a generation, as the manual states.
SHORTEST_GENERATION = 16


class ProblemSetup(NamedTuple):
    """What a method knows of a run when it plans it."""

    space: Space
    direction: Direction
    seed: int
    batch_size: int | None
    vectorized: bool
    #: `x0`, as rows or as a model.
    starts: Array | None
    start_model: Any
    #: What to keep, where all the best points are wanted.
    archive: Data | None
    is_noisy: bool
    limits: Limits
    workers: int | None
    #: Whether the objective takes a point at a time, and so cannot tell how batches are cut.
    is_pointwise: bool
    is_built_in: bool
    #: Present when a run resumes: from the model that the method would start with to the saved one.
    restore_model: Callable[[Any], Any] | None

    def whole_batches(self, size: int) -> int:
        """`size`, rounded up to a multiple of any batch size given, or else of the workers."""
        unit = self.batch_size or self.workers or 1
        return -(-size // unit) * unit

    def check_room(self, points: int) -> None:
        if (size := points * (self.space._row_bytes() + 64)) > MEMORY_LIMIT:
            what = f"{points:,} points of {self.space.n:,} variables at once"
            fits_in_memory(what, size, "use a smaller population or batch")

    def small_steps(self, vector_batch: int = VECTOR_BATCH) -> tuple[int, int]:
        """The batch size and the generation of a method that has no population."""
        batch = self.batch_size or (vector_batch if self.vectorized else 1) * (self.workers or 1)
        self.check_room(batch)
        return batch, -(-SHORTEST_GENERATION // batch) * batch


def patience(evaluations: int, deltas: int = 0, persistence: int = 1) -> Data:
    """How long a run with no limit waits for progress; `stopping.rs` has the rule.

    Each method's numbers are rules of thumb, which `tests/test_contracts.py` holds to solving
    small problems.
    """
    return {
        "evaluations": evaluations,
        "deltas": max(deltas, evaluations),
        "persistence": persistence,
    }


class Plan(NamedTuple):
    """How the core is to run a method on one problem."""

    #: The strategy's configuration, under its name in the core.
    strategy: Data
    batch_size: int
    patience: Data
    #: The least number of scores that the trial store has to remember by point.
    cache: int = 0
    #: Whether it has to remember constraints and residuals with them.
    reads_details: bool = False
    #: The starting model, if the method has one: built in, or in an `Adapter`.
    model: Any = None
    #: Whether that is the model which `x0` gave. If not, the run starts from samples of it.
    took_start_model: bool = False
    #: Whether the strategy itself tells optima apart.
    finds_optima: bool = False
    #: Whether the strategy can use the objective's gradient, or needs it, and one that it brings.
    takes_gradient: bool = False
    needs_gradient: bool = False
    gradient: Any = None
    #: The number of parts that a batch is asked and told in, and how many parts are out at once.
    #: With a `ramp`, one is at first, and another after each so many asks.
    parts: int = 1
    overlap: int = 1
    ramp: int = 0
    #: Whether the run measures noise, and what plans the method that takes over if that is heavy.
    watches_noise: bool = False
    averager: "Callable[[], Plan] | None" = None
    #: Whether the strategy restarts, so that its latest points say nothing of its best ones.
    roams: bool = False
    #: A weighting written in Python.
    weigh: Callable[[Floats], Floats] | None = None


class Method(Config, ABC):
    """The base of all search methods."""

    @classmethod
    def _serves(cls, space: Space) -> bool:
        return True

    @abstractmethod
    def _plan(self, problem: ProblemSetup) -> Plan: ...
