"""Instance files as lines of numbers, with errors that name the file and the line."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..spaces._base import MAX_VARIABLES

#: Limits on the entries that a header announces and on a file's size, to bound memory.
_MAX_ENTRIES = 100_000_000
_MAX_BYTES = 2 << 30
_FIELD = re.compile(r"""[^\s,;"']+""")
_COMMENT = re.compile(r"""[\s"']*(#|//|c)""")

FilePath = str | os.PathLike[str]


class Lines:
    """The fields of each line that is neither blank nor a comment.

    Spaces, tabs, commas and semicolons all separate fields.
    """

    def __init__(self, path: FilePath) -> None:
        self.path, self.number = Path(path), 0
        if self.path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"{self.path} is larger than the limit of {_MAX_BYTES >> 30} GiB")
        self._lines = self._split(self.path.read_text(encoding="utf-8-sig", errors="replace"))

    def _split(self, text: str) -> Iterator[list[str]]:
        for number, line in enumerate(text.lower().split("\n"), 1):
            fields = _FIELD.findall(line)
            if fields and (line[0].isdigit() or not _COMMENT.match(line)):
                self.number = number
                if "\ufffd" in line or "\0" in line:
                    raise self.error("this is not plain text; save the file as UTF-8")
                if "," in line and re.search(r"\d,\d", line) and re.search(r"\d[ \t;]+[-\d]", line):
                    raise self.error("a comma inside a number; write 1234.5, not 1234,5 or 1,234.5")
                yield fields

    def __iter__(self) -> Iterator[list[str]]:
        return self._lines

    def error(self, reason: str) -> ValueError:
        return ValueError(f"{self.path}, line {max(self.number, 1)}: {reason}")

    def next(self, expected: str, *lengths: int) -> list[str]:
        """The next line's fields, which must number one of `lengths`, if any are given."""
        fields = next(self._lines, None)
        if fields is None:
            raise self.error(f"the file ends here, but {expected} should follow")
        if lengths and len(fields) not in lengths:
            raise self.error(f"expected {expected}, but got {' '.join(fields)!r:.60}")
        return fields

    def end(self, after: str) -> None:
        if next(self._lines, None) is not None:
            raise self.error(f"the file goes on after {after}")

    def real(self, field: str, what: str, least: float = -1e100) -> float:
        try:
            value = float(field)
        except ValueError:
            value = math.nan
        if not least <= value <= 1e100:
            raise self.error(f"{what} must be a number from {least:g} to 1e100, not {field!r:.30}")
        return value

    def whole(self, field: str, what: str, least: int, most: int) -> int:
        value = self.real(field, what)
        if not (least <= value <= most and value.is_integer()):
            raise self.error(f"{what} must be a whole number from {least} to {most}, not {field}")
        return int(value)

    def variables(self, field: str) -> int:
        return self.whole(field, "the number of variables", 1, MAX_VARIABLES)

    def count(self, field: str, what: str) -> int:
        return self.whole(field, f"the number of {what}", 0, _MAX_ENTRIES)
