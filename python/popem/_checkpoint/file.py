"""The checkpoint file: data, never code, written so that a crash cannot spoil it.

It is a ZIP archive. `header.json` holds the format's version and a tree of plain values, in which
`{"$": name, "dtype": ..., "shape": ...}` stands for a member that holds an array's bytes, and
`{"$": name}` for one that holds the core's state as CBOR. ZIP's checksums reveal damage.
"""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .._types import Data, Streamed, Writer

FORMAT, VERSION = "popem checkpoint", 1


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
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("header.json", header)
                for name, write_to in members.items():
                    with archive.open(name, "w", force_zip64=True) as member:
                        write_to(member)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> Data:
    with path.open("rb") as file:
        try:
            content = _content_of(zipfile.ZipFile(file))
        except Exception as error:
            raise ValueError(f"{path} is damaged, or is no checkpoint: {error}") from None
    if content["version"] != VERSION:
        raise ValueError(f"{path} has format version {content['version']}, and needs a newer popem")
    return content


def _content_of(archive: zipfile.ZipFile) -> Data:
    def member(name: str) -> bytes:
        # Nothing is compressed, so nothing can unpack to more than the file's size.
        if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
            raise ValueError("a member is compressed")
        return archive.read(name)

    def fetch(node: Data) -> Any:
        if "dtype" in node and "$" in node:
            return np.frombuffer(member(node["$"]), node["dtype"]).reshape(node["shape"]).copy()
        return member(node["$"]) if node.keys() == {"$"} else node

    content: Data = json.loads(member("header.json"), object_hook=fetch)
    if content["format"] != FORMAT or "version" not in content:
        raise ValueError("it has another format")
    return content
