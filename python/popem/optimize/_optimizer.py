"""The search loop, stepped by hand."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._checks import fits_in_memory, whole
from .._evaluation import outputs as reader
from .._evaluation.options import evaluation_options, limits
from .._evaluation.runner import BY_HAND
from .._evaluation.trials import rows_of
from .._result import Result
from .._types import Data, Direction, Seed
from ..methods import Method
from ..spaces import Space
from ..spaces._product import as_space
from ._search import Goal, Search, Settings

if TYPE_CHECKING:
    from .._checkpoint.saved import Saved

#: The keywords that a checkpoint's identity gives back as they are.
_SETTINGS = ("direction", "seed", "batch_size")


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
        noisy: bool | None = None,
    ) -> None:
        self._lock, self._constraints = threading.RLock(), constraints
        arguments = (
            BY_HAND,
            as_space(space),
            Goal(direction),
            limits(max_evals, max_seconds, max_generations, target),
            evaluation_options(threads=threads),
            Settings(method, x0, seed, batch_size, constraints, noisy),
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
        """
        space = self._search.space
        if n is not None:
            n = whole("n", n, 0)
            fits_in_memory(f"{n:,} points", 8 * n * space.n, "ask for fewer at a time")
        with self._lock:
            return space._points(self._search.core.ask(n))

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
            values = search.constraints.added_to(reader.read_many(values, len(rows)), typed)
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

        Keywords replace the saved limits, and supply what a file cannot hold: `constraints`, and a
        `space` or `method` with objects of your own in it.
        """
        from .._checkpoint.describe import rebuild
        from .._checkpoint.saved import Saved

        saved = Saved.read(Path(path).absolute())
        identity = saved.identity
        if identity["task"] != "search":
            raise saved.refusal(f"it was written by {identity['task']}")
        if identity["constraints"] and "constraints" not in given:
            raise ValueError(f"{path} is of a run with constraints; pass them as constraints=")
        keywords = {name: identity[name] for name in _SETTINGS} | (saved.record["limits"] or {})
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
        own = {"space": search.space, "method": search.method, "constraints": self._constraints}
        return {"keywords": keywords | own | {"noisy": search.noisy}, "content": saved}

    def __setstate__(self, state: Data) -> None:
        from .._checkpoint.saved import Saved
        from ._record import pickled_content

        self._saved = Saved("the pickle", pickled_content(state))
        Optimizer.__init__(self, **state["keywords"])
