"""Version keys: `2.14.0`, `2.10+`, `2.6-2.9` and `*`."""

from collections.abc import Collection
from itertools import takewhile


def _parts(version: str) -> tuple[int, ...]:
    return tuple(int("".join(takewhile(str.isdecimal, part)) or 0) for part in version.split("."))


def parse(version: str) -> tuple[int, ...]:
    """Three numbers, so that `2.14.0a0` and `2.14.0.dev1+cpu` are both (2, 14, 0)."""
    return (*_parts(version), 0, 0)[:3]


def matches(key: str, version: str) -> bool:
    if key == "*":
        return True
    if key.endswith("+"):
        return parse(version) >= parse(key[:-1])
    lowest, is_range, highest = key.partition("-")
    if not is_range:
        return parse(version) == parse(key)
    last = _parts(highest)  # unpadded, so that 2.9 takes in every 2.9.x
    return parse(lowest) <= parse(version) and parse(version)[: len(last)] <= last


def select(keys: Collection[str], version: str) -> list[str]:
    """The version itself if it is a key; else all keys that match it, in order."""
    return [version] if version in keys else [key for key in keys if matches(key, version)]
