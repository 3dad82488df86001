"""Telling torch_npu's stream sanitizer of kernels that PyTorch's dispatcher never sees.

Their authors announce each with an MSTX mark:

    sanitizer-op: name=N;read=alias:address:size,...;write=alias:address:size,...
"""

import atexit
import importlib
import os
import sys
from collections import defaultdict
from typing import Any

from memscope import _core, _faults

_MAX_MARK_BYTES = 1024


def _parse(mark: str) -> tuple[str, dict[str, set[int]], dict[int, list[str]]]:
    """The name, the addresses read and written, and their aliases. Raises ValueError."""
    if len(mark.encode(errors="replace")) > _MAX_MARK_BYTES:
        raise ValueError(f"it has more than {_MAX_MARK_BYTES} bytes")
    parts = [part.partition("=") for part in mark.partition(":")[2].split(";") if part.strip()]
    fields = {key.strip(): value.strip() for key, _, value in parts}
    if not fields.get("name") or fields.keys() - {"name", "read", "write"}:
        raise ValueError("it takes name=, and may have read= and write=")
    addresses: dict[str, set[int]] = {"read": set(), "write": set()}
    aliases = defaultdict(list)
    for kind, found in addresses.items():
        for item in filter(str.strip, fields.get(kind, "").split(",")):
            alias, *numbers = (word.strip() for word in item.split(":"))
            address, _ = (int(n, 16 if n.lower().startswith("0x") else 10) for n in numbers)
            found.add(address)
            aliases[address].append(alias)
    return fields["name"], addresses, aliases


def _hear(mark: str) -> None:
    try:
        name, addresses, aliases = _parse(mark)
    except ValueError as error:
        _faults.warn(f"the mark {mark[:200]!r} is ignored: {error}")
        return
    npu: Any = sys.modules["torch_npu.npu"]
    written = addresses["write"]
    errors = npu._sanitizer.npu_sanitizer.event_handler._handle_kernel_launch(
        int(npu.current_stream().npu_stream),
        addresses["read"] - written,
        written,
        set(),
        name,
        aliases,
    )
    for race in errors:  # An exception could not pass through the code that made the mark.
        print(race, file=sys.stderr)


def enable_npu_sanitizer() -> None:
    """Enable torch_npu's sanitizer, and feed it the `sanitizer-op:` marks. Needs torch_npu."""
    sanitizer = importlib.import_module("torch_npu.npu._sanitizer")
    if not sanitizer.npu_sanitizer.enabled:
        sanitizer.enable_npu_sanitizer()
    if _core.RECORDER_LIBRARY not in os.environ.get("LD_PRELOAD", ""):
        _faults.warn("the sanitizer gets no marks; first run `source msmemscope --load-api-env`")
    elif sanitizer.npu_sanitizer.mode == sanitizer.SanitizerMode.STREAM:
        _core.hear_sanitizer_marks(_hear)
        atexit.register(_core.hear_sanitizer_marks, None)
