"""Reading and writing the runner's small text files, and printing text safely."""

import codecs
import os
import re
from pathlib import Path

from memscope import Error, _core

_MAX_BYTES = 16 << 20
# Controls, stray bytes, and what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def decode(data: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that PowerShell's `>` writes, the way Python decodes paths."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    return os.fsdecode(data.removeprefix(codecs.BOM_UTF8))


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise Error(f"{path}: it is larger than the limit of 16 MiB; is it the right file?")
    return decode(data)


def write_text(path: Path, text: str, *, is_junit: bool = False) -> None:
    """Write the file atomically, unless it is a pipe or a device."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _core.write_files([(path, [text.encode()], 0o666, is_junit)])


def printable(text: str) -> str:
    """Escape the text for a terminal and for XML. Tabs and line ends stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1].replace("udc", "x"), text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)
