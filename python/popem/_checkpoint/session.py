"""When a run saves itself, and whether a file is its to resume."""

import contextlib
import json
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._types import Data
from . import file as _storage

#: Saves lie this many times their own cost apart, which keeps them under 2% of a run.
_SPACING = 200


class Checkpoint:
    """A run's file. `saved` is what the file held at the start."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.saved = _storage.read(self.path) if self.path.exists() else None
        self._content: Callable[[], Data | None] = dict
        self._due = math.inf

    def settled(self, name: str, given: Any) -> Any:
        """A setting that a resumed run takes from the file, unless it is given."""
        return self.saved["identity"].get(name) if given is None and self.saved else given

    def refuse(self, reason: str) -> ValueError:
        return ValueError(f"{self.path} belongs to another run: {reason}; it is left as it is")

    def check(self, identity: Data) -> None:
        for name, now in identity.items():
            before = self.saved["identity"].get(name) if self.saved else now
            if json.dumps(before) != json.dumps(now):
                raise self.refuse(f"its {name} is {before!r:.300}, not {now!r:.300}")

    def check_objective(self, before: float, now: float) -> None:
        if not (
            math.isclose(before, now, rel_tol=1e-9) or (math.isnan(before) and math.isnan(now))
        ):
            raise self.refuse(
                f"the objective has changed, as a point that gave {before} gives {now}"
            )

    def check_violation(self, before: float, now: float) -> None:
        if not math.isclose(before, now, rel_tol=1e-9, abs_tol=1e-12):
            raise self.refuse(
                f"the constraints have changed, as a point's violation of {before} is now {now}"
            )

    def save(self) -> None:
        started = time.monotonic()
        if content := self._content():
            _storage.write(self.path, content)
            now = time.monotonic()
            self._due = now + _SPACING * (now - started)

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    @contextlib.contextmanager
    def keeping(self, content: Callable[[], Data | None]) -> Iterator[None]:
        """Saves `content()` at the start, at ticks, and however the block ends."""
        self._content = content
        if self.saved is None:
            # A path that cannot be written is best found before any work is done.
            self.save()
        else:
            self._due = time.monotonic()
        with _exiting_on_sigterm():
            try:
                yield
            except BaseException as error:
                try:
                    self.save()
                except Exception as failure:
                    error.add_note(f"The checkpoint could not be saved: {failure}")
                raise
            self.save()


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Turns SIGTERM into SystemExit, unless the program handles it itself."""
    is_ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )

    def leave(number: int, _frame: Any) -> None:
        raise SystemExit(128 + number)

    if is_ours:
        signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
