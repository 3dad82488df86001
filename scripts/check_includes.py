"""Fail if a C file includes a header against the direction of docs/internals/architecture.md."""

import re
import sys
from pathlib import Path

# Each layer, and those directly beneath it.
BENEATH = {
    "base": [],
    "format": ["base"],
    "text": ["base"],
    "codec": ["text"],
    "recorder": ["format"],
    "ascend_shims": ["format"],
    "trace": ["format", "codec"],
    "symbols": ["base"],
    "import": ["trace"],
    "model": ["trace", "symbols"],
    "analysis": ["model"],
    "fold": ["analysis"],
    "report": ["analysis"],
    "export": ["report", "import"],
    "launcher": ["trace"],
    "msmemscope": ["export", "launcher", "python"],
    "commands": ["msmemscope"],
    "holder_search": ["trace", "python"],
    "cli": ["commands"],
    "python": ["commands", "holder_search"],
}
INCLUDE = re.compile(r'^\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)', re.MULTILINE)


def allowed(layer: str) -> set[str]:
    found = [layer]
    for upper in found:
        found += (lower for lower in BENEATH[upper] if lower not in found)
    return set(found)


def faults(root: Path) -> list[str]:
    found = []
    for file in sorted(root.rglob("*.[ch]")):
        layer = file.relative_to(root).parts[0]
        if layer not in BENEATH:
            found.append(f"{file}: {layer} is no layer; add it to {Path(__file__).name}")
            continue
        for quoted, bracketed in INCLUDE.findall(file.read_text()):
            header = quoted or bracketed
            target = header.split("/")[0]
            if (quoted or target in BENEATH) and (target not in allowed(layer) or ".." in header):
                found.append(f"{file}: {layer} may not include {header}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if len(sys.argv) > 1 else "src"))) or 0)
