"""The search loop, stepped by hand."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._checks import fits_in_memory, whole
from .._evaluation import outputs as reader
from .._evaluation.constraints import ConstraintOptions, Values
from .._evaluation.options import evaluation_options, limits
from .._evaluation.runner import BY_HAND
from .._evaluation.trials import rows_of
from .._result import Result
from .._types import Array, Data, Direction, Seed
from ..methods import Method
from ..spaces import Space
from ..spaces._product import as_space
from ._search import Goal, Search, Settings

if TYPE_CHECKING:
    from .._checkpoint.saved import Saved

#: The keywords that a checkpoint's identity gives back as they are.
_SETTINGS = ("direction", "seed", "batch_size")
#: Under `keep_feasible`, one call of `ask` gives up after this many points that were refused.
_MAX_REFUSED = 10_000


class Optimizer:
    """Ask for points, evaluate them however you like, and tell the values.

    The keywords are those of `maximize`. Limits set `result.stop`, and points that are pending
    count against `max_evals`. With `noisy=True`, `result.x` is the recommended point, and
    `result.fun` is NaN: an honest value takes fresh evaluations, which are the caller's to make.
    Where the default finds noise itself, they are the good trial nearest to that point.
    """

    #: What `load` and unpickling leave for `__init__` to go on from.
    _saved: "Saved | None" = None

    def __init__(
        self,
        space: Space | Mapping[Any, Any],
        *,
        direction: Direction,
        method: str | Method | None = None,
        max_evals: int | None = None,
        max_seconds: float | None = None,
        max_generations: int | None = None,
        target: float | None = None,
        x0: Any = None,
        seed: Seed = None,
        batch_size: int | None = None,
        threads: int | None = None,
        constraints: Any = None,
        equalities: Any = None,
        keep_feasible: bool = False,
        noisy: bool | None = None,
    ) -> None:
        self._lock = threading.RLock()
        conditions = ConstraintOptions(constraints, equalities, keep_feasible)
        arguments = (
            BY_HAND,
            as_space(space),
            Goal(direction),
            limits(max_evals, max_seconds, max_generations, target),
            evaluation_options(threads=threads),
            Settings(method, x0, seed, batch_size, conditions, noisy),
        )
        if self._saved is None:
            self._search = Search(*arguments)
        else:
            from ._record import resumed

            self._search, self._saved = resumed(self._saved, *arguments), None

    def ask(self, n: int | None = None) -> Any:
        """`n` more points, one a row; by default a batch. Earlier ones need not have been told.

        A named method may propose the same point more than once. Fewer than `n` come only when
        `max_evals` or the space is used up; once none come, `result.stop` says so, even if some
        are pending. On a dict of spaces they come as a dict of arrays, which `pandas.DataFrame`
        takes, and `tell` takes either.

        Under `keep_feasible`, points that break a constraint are told and replaced here, and count
        as evaluations. Fewer than `n` also come once 10,000 have been refused in one call.
        """
        space = self._search.space
        if n is not None:
            n = whole("n", n, 0)
            fits_in_memory(f"{n:,} points", 8 * n * space.n, "ask for fewer at a time")
        with self._lock:
            return space._points(self._allowed(self._search.core.ask(n)))

    def _allowed(self, rows: Array) -> Array:
        """The rows, with others in place of any that the constraints refuse."""
        core, constraints = self._search.core, self._search.constraints
        if not (constraints and constraints.are_guards):
            return rows
        allowed, refusals = [rows[:0]], 0
        while len(rows):
            values = constraints.values(rows)
            allowed.append(rows[~values.is_refused])
            refused = Values(*(column[values.is_refused] for column in values))
            if not (count := len(refused.is_refused)):
                break
            worst = reader.read_many(np.full(count, constraints.worst), count)
            told = rows[values.is_refused].astype(self._search.space._core_dtype)
            core.tell(told, constraints.added_to(worst, refused), reader)
            refusals += count
            rows = core.ask(count if refusals < _MAX_REFUSED else 0)
        return np.concatenate(allowed)

    def tell(self, points: Any, values: Any) -> None:
        """Report the values of any points of the space, asked for or not, in any order.

        `values` has a number or an `Output` for each point, or is one `Output` with a row for each.
        A point whose reals were rounded on the way, to decimals or to float32, stands for the one
        that was asked. If the points or values are refused, nothing changes.
        """
        search = self._search
        rows = search.space._told_rows(points)
        if search.constraints:
            typed = rows.astype(search.space._row_dtype)
            blocks = reader.read_many(values, len(rows))
            values = search.constraints.added_to(blocks, search.constraints.values(typed))
        with self._lock:
            search.core.tell(rows, values, reader)

    def cancel(self, points: Any) -> None:
        """Give up pending points that will never be told, which frees their share of `max_evals`.

        The default method may ask for a point that it needs twice more before it does without.
        """
        rows = self._search.space._told_rows(points)
        with self._lock:
            unknown = self._search.core.cancel(rows)
        if unknown is not None:
            point = np.array2string(rows[unknown], threshold=20)
            raise ValueError(f"the point {point} is not pending, so nothing was cancelled")

    @property
    def pending(self) -> Any:
        """The points that were asked and have not been told or cancelled, oldest first."""
        with self._lock:
            table, space = self._search.runner.core.table("pending"), self._search.space
        return space._points(rows_of(table, space))

    @property
    def result(self) -> Result:
        """The outcome so far. Its `stop` is None until a limit is met or the search stalls."""
        with self._lock:
            return self._search.result(self._search.core.stop())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state, pending points included, as a checkpoint."""
        from .._checkpoint import file
        from ._record import content

        with self._lock, file.locked(Path(path)):
            file.write(Path(path), content(self._search))

    @classmethod
    def load(cls, path: str | os.PathLike[str], **given: Any) -> Self:
        """Go on from a file that `save` or a search wrote. Loading runs no code from it.

        Keywords replace the saved limits, and supply what a file cannot hold: `constraints`,
        `equalities`, and a `space` or `method` with objects of your own in it.
        """
        from .._checkpoint.describe import rebuild
        from .._checkpoint.saved import Saved

        saved = Saved.read(Path(path).absolute())
        identity = saved.identity
        if identity["task"] != "search":
            raise saved.refusal(f"it was written by {identity['task']}")
        for name in "constraints", "equalities":
            if identity.get(name) and name not in given:
                raise ValueError(f"{path} is of a run with {name}; pass them as {name}=")
        keywords = {name: identity[name] for name in _SETTINGS} | (saved.record["limits"] or {})
        keywords["keep_feasible"] = bool(identity.get("keep_feasible"))
        keywords["noisy"] = identity["noisy"] or (
            False if saved.record.get("noise", {}).get("is_ignored") else None
        )
        keywords |= {
            name: rebuild(identity[name], name) for name in ("space", "method") if name not in given
        }
        optimizer = cls.__new__(cls)
        optimizer._saved = saved
        cls.__init__(optimizer, **keywords | given)
        return optimizer

    def __getstate__(self) -> Data:
        from ._record import content

        with self._lock:
            search = self._search
            saved = content(search, pack=lambda model: {"object": model})
            saved["snapshot"]["state"] = bytes(saved["snapshot"]["state"])
        keywords = {name: saved["identity"][name] for name in _SETTINGS} | saved["record"]["limits"]
        own = {"space": search.space, "method": search.method} | search.given_constraints._asdict()
        return {"keywords": keywords | own | {"noisy": search.noisy}, "content": saved}

    def __setstate__(self, state: Data) -> None:
        from .._checkpoint.saved import Saved
        from ._record import pickled_content

        self._saved = Saved("the pickle", pickled_content(state))
        Optimizer.__init__(self, **state["keywords"])
