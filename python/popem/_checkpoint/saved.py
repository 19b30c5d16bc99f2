"""What a checkpoint holds, and whether it belongs to the run that wants to go on from it.

Its `identity` and its `record` follow a schema that every later release reads; `docs/long-runs.md`
lists it. Its `snapshot` is the private state of one build, and is used only by that build.
"""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import _core
from .._evaluation.trials import Table, joined
from .._types import Data
from . import file
from .describe import is_same
from .witness import outputs_change


def _plain(value: Any) -> Any:
    """An entry of `info`, as JSON holds it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value if value is None or isinstance(value, int | float | str) else repr(value)


def stored(table: Table) -> Table:
    """A table as a file holds it. The user's `info` is one string, so it cannot pass for more."""
    return table | {"info": json.dumps(_plain(table["info"]))} if "info" in table else table


def _loaded(table: Any) -> Any:
    has_text = isinstance(table, dict) and isinstance(table.get("info"), str)
    return table | {"info": json.loads(table["info"])} if has_text else table


def snapshot(state: Any, **parts: Any) -> Data:
    """The core's `state`, with Python's own parts of it."""
    return {"tag": _core.SNAPSHOT_TAG, "state": state, **parts}


class Saved:
    def __init__(self, name: object, content: Data) -> None:
        self.name, self.identity = name, content["identity"]
        self.record: Data = {key: _loaded(part) for key, part in content["record"].items()}
        self._snapshot = content.get("snapshot", {})
        entries = [_loaded(entry) for entry in content.get("journal", ())]
        #: The trials that finished after the rest was written, if any did.
        self.journal = joined(entries) if entries else None

    @classmethod
    def read(cls, path: Path) -> Self:
        content = file.read(path)
        if content["version"] == 1:
            from .version1 import migrated

            content = migrated(content)
        return cls(path, content)

    def settled(self, name: str, given: Any) -> Any:
        """A setting that a resumed run takes from the file, unless it is given."""
        return self.identity.get(name) if given is None else given

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"{self.name} belongs to another run: {reason}; it is left as it is")

    def check(self, identity: Data) -> None:
        for name, now in identity.items():
            if not is_same(before := self.identity.get(name), now):
                raise self.refusal(f"its {name} is {before!r:.300}, not {now!r:.300}")

    def witness(self) -> Table | None:
        """A trial with a finite value, by which to tell whether the functions have changed."""
        for table in self.record.get("best"), self.journal:
            if table and len(rows := np.flatnonzero(np.isfinite(table["values"]))):
                return {name: column[rows[0] :][:1] for name, column in table.items()}
        return None

    def check_outputs(self, witness: Table, probe: Callable[[], Table], is_noisy: bool) -> None:
        """Refuses a run if `probe` now gives the witness other outputs."""
        noise = self.record.get("noise", {}).get("size") or 0.0
        if change := outputs_change(witness, probe, is_noisy, noise):
            old = ", constraints=old_constraints" if self.identity.get("constraints") else ""
            start = f"and x0=popem.Optimizer.load(old_file{old}).result.x"
            raise ValueError(
                f"{self.refusal(change)}. To go on, undo the change, or start a new run with "
                f"another checkpoint= {start if self.identity['task'] == 'search' else 'file'}"
            )

    def restored(self, restore: Callable[[Data], object]) -> bool:
        """Has `restore` take the snapshot. If that cannot be done, it says so and returns False."""
        reason = "was written by another version of popem"
        if self._snapshot.get("tag") == _core.SNAPSHOT_TAG:
            try:
                restore(self._snapshot)
            except (KeyError, TypeError, ValueError) as error:
                reason = f"has a snapshot that this version of popem cannot use ({error})"
            else:
                return True
        warnings.warn(
            f"{self.name} {reason}. The run goes on from its record, with all of its results and "
            "counts, but not along the path that it would have taken unbroken.",
            stacklevel=1,
        )
        return False
