"""When a run saves itself."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._evaluation.runner import Runner
from .._types import Data
from . import file
from .saved import Saved, stored

#: Saves lie this many times their own cost apart, which keeps them under 2% of a run.
_SPACING = 200
#: The signals by which a scheduler or a closed terminal asks a program to end.
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Keeper:
    """Keeps a run's file up to date. `saved` is what the file held at the start."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.saved = Saved.read(path) if path.exists() else None
        self._due = 0.0

    def save(self) -> None:
        started = time.monotonic()
        if content := self._content():
            file.write(self.path, content)
            self._runner.core.take_unsaved()
            now = time.monotonic()
            self._due = now + _SPACING * (now - started)

    def tick(self) -> None:
        """Saves if that is due, and otherwise adds any costly evaluations to the journal."""
        if time.monotonic() >= self._due:
            self.save()
        elif self._runner.core.is_journal_due:
            if unsaved := self._runner.core.take_unsaved():
                file.append(self.path, stored(unsaved))
            else:
                self.save()

    @contextlib.contextmanager
    def keeping(self, content: Callable[[], Data | None], runner: Runner) -> Iterator[None]:
        """Saves `content()` at the start, at ticks, and however the block ends.

        `content` returns None while the run is in no state to be saved.
        """
        self._content, self._runner = content, runner
        if self.saved is None:
            # A path that cannot be written is best found before any work is done.
            self.save()
        else:
            # The first tick saves, so that a journal never follows another run's snapshot.
            runner.core.take_unsaved()
        with _exiting_on_signals():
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
def keeper_of(path: Any) -> Iterator[Keeper]:
    """The file is this run's alone until the block ends."""
    with file.locked(path := Path(path).absolute()):
        yield Keeper(path)


@contextlib.contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turns each signal into SystemExit, unless the program handles it itself."""

    def leave(number: int, _frame: Any) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    ours = [each for each in _SIGNALS if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for number in ours:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
