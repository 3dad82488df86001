"""Refusing wrong arguments with the exceptions that msMemScope's users catch."""

import errno
import os

_MAX_INPUT_BYTES = 8 << 30


def check_name(what: str, name: object, max_bytes: int) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {type(name).__name__}")
    # Dynamo can follow len(), and most names need no more.
    if len(name) * 4 > max_bytes and len(name.encode(errors="surrogatepass")) > max_bytes:
        raise ValueError(f"{what} has more than {max_bytes} bytes; shorten it")


def check_count(what: str, value: object, least: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 1 << 63:
        raise ValueError(f"{what} must be a whole number from {least}, not {value!r}")


def check_input(path: "str | os.PathLike[str]", suffixes: tuple[str, ...], access: int) -> None:
    path = os.fspath(path)
    size_bytes = os.stat(path).st_size
    if not os.path.isfile(path) or not path.lower().endswith(suffixes):
        raise ValueError(f"{path}: give a memscope_dump file that ends in {' or '.join(suffixes)}")
    if not os.access(path, access):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    if size_bytes > _MAX_INPUT_BYTES:
        raise ValueError(f"{path}: over 8 GiB; `memscope` itself reads dumps of any size")
