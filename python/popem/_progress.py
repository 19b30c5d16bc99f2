"""The progress bar, and the partial result that a run attaches to an exception."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

#: An automatic bar waits this many seconds, so that short runs print nothing.
_DELAY = 1.0


def attach_result(error: BaseException, result: Any) -> None:
    # The user's exception class may forbid new attributes; it must still get through.
    with contextlib.suppress(AttributeError):
        error.popem_result = result  # type: ignore[attr-defined]


def _is_interactive() -> bool:
    # A program may have replaced stderr by anything with a `write` method, or closed it.
    is_terminal = False
    with contextlib.suppress(AttributeError, ValueError):
        is_terminal = sys.stderr.isatty()
    return is_terminal or "ipykernel" in sys.modules


class Progress:
    """A bar: at once if `wanted`, never if False, and if None for long interactive runs."""

    def __init__(self, wanted: bool | None, total: int | None) -> None:
        self.wanted, self.total = wanted, total
        self.started = time.monotonic()
        self.bar: Any = None

    def update(self, status: Callable[[], tuple[int, str]]) -> None:
        """`status` gives the count of evaluations and a remark."""
        if self.wanted is None and time.monotonic() - self.started > _DELAY:
            self.wanted = _is_interactive()
        if not self.wanted:
            return
        count, remark = status()
        if self.bar is None:
            from tqdm import tqdm

            self.bar = tqdm(total=self.total, initial=count, unit=" evals", unit_scale=True)
        self.bar.set_postfix_str(remark, refresh=False)
        self.bar.update(count - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
