"""The manual's commands print what it says they do, and links to its pages lead somewhere."""

import os
import re

import pytest

from support import MEMSCOPE, ROOT, call

PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
PAGES += sorted((ROOT / "docs").rglob("*.md"))
SOURCE_FOLDERS = ".ci bench examples include python requirements scripts src tests web".split()
# What differs between runs: resident memory, in the last column; a trace's size; and the step at
# which a search for holders came, with the element that it named.
VARIES = r"[\d.,]+ MiB$|[\d.,]+ MiB of trace|\([\d.]+ MiB after step \d+\)|(?<=samples)\[\d+\]"
VARIES += r"|\S+ MiB a step in other memory"
VARIES += r"|pid \d+ would run out of memory .*"  # and a forecast


def examples_in(page):
    """Each command of a console block, with the lines shown for it. `...` leaves some out."""
    for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.S):
        for example in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *lines = example.splitlines()
            yield command, [line for line in lines if line.strip() != "..."]


def run_in(folder, command):
    if not (folder / "examples").exists():
        (folder / "examples").symlink_to(ROOT / "examples")
    command = command.replace("torchrun", "python -m torch.distributed.run --standalone")
    env = {"PATH": f"{MEMSCOPE.parent}:{os.environ['PATH']}", "LC_ALL": "C.UTF-8"}
    return call(["sh", "-c", f"{command} 2>&1"], cwd=folder, env=env, status=None).stdout


def steady(line):
    line = re.sub(r", and 1 more(?=; a step is)", "", line)  # whether the heap fragments is luck
    return re.sub(VARIES, "?", " ".join(line.split()))


GUIDES = sorted(page for page in (ROOT / "docs/guides").iterdir() if page.stem != "check-your-gpu")


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_shows_real_output(page, tmp_path):
    examples = list(examples_in(page))
    assert any(shown for _, shown in examples)
    for command, shown in examples:
        printed = run_in(tmp_path, command)
        rest = map(steady, printed.splitlines())
        assert [line for line in shown if steady(line) not in rest][:1] == [], printed


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def exists(target, anchor):
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text())
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links
        if not exists(page.parent / path if path else page, anchor)
    ]
    assert broken == []


def files_that_may_cite_pages():
    yield from PAGES
    yield from (ROOT / name for name in ("CMakeLists.txt", "Makefile", "pyproject.toml"))
    for folder in SOURCE_FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and not {"__pycache__", "node_modules"} & set(path.parts):
                yield path


def test_pages_cited_in_comments_and_messages_exist():
    citations = [
        (str(file.relative_to(ROOT)), path.decode(), anchor.decode())
        for file in files_that_may_cite_pages()
        for path, anchor in re.findall(rb"(docs/[\w/-]+\.md)#?([\w-]*)", file.read_bytes())
    ]
    assert any(file.startswith("src/") for file, _, _ in citations)
    assert [each for each in citations if not exists(ROOT / each[1], each[2])] == []
