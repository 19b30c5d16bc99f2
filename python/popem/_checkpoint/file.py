"""The checkpoint file: data, never code, written so that a crash cannot spoil it.

It is a ZIP archive. `header.json` holds the format's version and a tree of plain values, in which
`{"$": name, "dtype": ..., "shape": ...}` stands for a member that holds an array's bytes, and
`{"$": name}` for one that holds other bytes. ZIP's checksums reveal damage.

While a run with a costly objective goes on, a journal follows the archive: a line of JSON, behind
its CRC-32, for each table of trials that has finished since the archive was written.
"""

import base64
import contextlib
import io
import json
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._types import Data, Streamed, Writer

FORMAT, VERSION = "popem checkpoint", 2
#: An archive without a comment ends with a record of this size, which starts with this signature.
#: JSON escapes its control characters, so the signature cannot occur in the journal.
_END_SIGNATURE, _END_SIZE = b"PK\x05\x06", 22
#: The seconds to wait before each further attempt to replace the file. On Windows, that fails for
#: as long as a virus scanner or a reader has the file open.
_RETRY_DELAYS = (0.01, 0.05, 0.25, 1.0, 2.0)


def _beside(path: Path, suffix: str) -> Path:
    target = path.resolve()
    return target.with_name(f".{target.name}.{suffix}")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Refuses a second writer. The system frees the lock if this process is killed."""
    import filelock

    lock_path = _beside(path, "lock")
    # The lock would create a missing folder, and so hide a mistyped path.
    lock_path.parent.stat()
    try:
        held = filelock.FileLock(lock_path, blocking=False).acquire()
    except filelock.Timeout:
        raise ValueError(
            f"{path} is in use by another run; give each run a file of its own"
        ) from None
    with held:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock_path.unlink()


def write(path: Path, content: Data) -> None:
    """Replaces the file in one step, once the new one is wholly on disk."""
    members: dict[str, Writer] = {}

    def store(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"{len(members)}.bin"
        if isinstance(value, Streamed):
            members[name] = value.write_to
            return {"$": name}
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"a checkpoint holds numbers, strings and arrays, not {value!r:.80}")
        members[name] = lambda file: file.write(value.tobytes())
        return {"$": name, "dtype": value.dtype.str, "shape": value.shape}

    header = json.dumps({"format": FORMAT, "version": VERSION} | content, default=store)
    partial = _beside(path, "partial")
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("header.json", header)
                for name, write_to in members.items():
                    with archive.open(name, "w", force_zip64=True) as member:
                        write_to(member)
            file.flush()
            os.fsync(file.fileno())
        for delay in _RETRY_DELAYS:
            with contextlib.suppress(OSError):
                return os.replace(partial, path.resolve())
            time.sleep(delay)
        os.replace(partial, path.resolve())
    finally:
        partial.unlink(missing_ok=True)


def append(path: Path, entry: Data) -> None:
    """Adds to the journal. It outlives this process at once, though not a power cut."""

    def store(array: Any) -> Data:
        text = base64.b64encode(array.tobytes()).decode()
        return {"$": text, "dtype": array.dtype.str, "shape": array.shape}

    line = json.dumps(entry, default=store).encode()
    with path.open("ab") as file:
        file.write(b"%08x %b\n" % (zlib.crc32(line), line))


def read(path: Path) -> Data:
    """The file's content in the version that it was written in, with its `journal`."""
    data = path.read_bytes()
    end = data.rfind(_END_SIGNATURE) + _END_SIZE
    try:
        content = _content_of(zipfile.ZipFile(io.BytesIO(data[:end])))
        content["journal"] = list(_entries(data[end:]))
    except Exception as error:
        raise ValueError(f"{path} is damaged, or is no checkpoint: {error}") from None
    if content["version"] not in range(1, VERSION + 1):
        raise ValueError(f"{path} has format version {content['version']}, and needs a newer popem")
    return content


def _decoded(text: bytes, fetch: Any) -> Any:
    def hook(node: Data) -> Any:
        if "dtype" in node and "$" in node:
            return np.frombuffer(fetch(node["$"]), node["dtype"]).reshape(node["shape"]).copy()
        return fetch(node["$"]) if node.keys() == {"$"} else node

    return json.loads(text, object_hook=hook)


def _content_of(archive: zipfile.ZipFile) -> Data:
    def member(name: str) -> bytes:
        # Nothing is compressed, so nothing can unpack to more than the file's size.
        if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
            raise ValueError("a member is compressed")
        return archive.read(name)

    content: Data = _decoded(member("header.json"), member)
    if content["format"] != FORMAT or "version" not in content:
        raise ValueError("it has another format")
    return content


def _entries(journal: bytes) -> Iterator[Data]:
    # What follows the last line's end is an entry that a kill cut short.
    for line in journal.split(b"\n")[:-1]:
        checksum, _, text = line.partition(b" ")
        if int(checksum, 16) != zlib.crc32(text):
            raise ValueError("a line of its journal fails its checksum")
        yield _decoded(text, base64.b64decode)
