"""The results, for people and as JUnit XML."""

import os
import shlex
from xml.etree import ElementTree

from memscope import _core
from memscope.runner.files import printable, say
from memscope.runner.session import Result


def print_summary(results: list[Result]) -> None:
    say("***** Total result:")
    for result in results:
        say(f"exec ut {result.test.name} {'failed' if result.failure else 'success'}.")
    if not results:
        return
    say("\n***** Peak tensor memory:")
    ordered = sorted(results, key=lambda result: -max(result.peaks.values(), default=0))
    width = max((len(device) for result in results for device in result.peaks), default=0)
    for result in ordered:
        for device, size in result.peaks.items() or [("", 0)]:
            shown = _core.show_size(size) if size else "no tensors"
            say(f"{shown:>14}  {device:{width}}  {result.test.name}")
        for remark in result.remarks:
            say(f"{'':16}{remark}")
    if ordered[0].peaks:
        folder = shlex.quote(os.path.relpath(ordered[0].folder))
        say(f"What filled the highest: memscope peak {folder}")


def _masked(text: str) -> str:
    return _core.mask_secrets(printable(text))


def as_junit(results: list[Result]) -> str:
    def add(parent: ElementTree.Element, tag: str, /, **values: object) -> ElementTree.Element:
        attributes = {name: printable(str(value)) for name, value in values.items()}
        return ElementTree.SubElement(parent, tag, attributes)

    root = ElementTree.Element("testsuites")
    suite = add(
        root,
        "testsuite",
        name="memscope-test",
        tests=len(results),
        failures=sum(bool(result.failure) for result in results),
        errors=0,
        skipped=sum(result.ran_nothing and not result.failure for result in results),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        test, time = result.test, f"{result.seconds:.3f}"
        case = add(
            suite, "testcase", classname=test.folder, name=test.name, file=test.path, time=time
        )
        if result.peaks:
            properties = add(case, "properties")
            for device, size in result.peaks.items():
                add(properties, "property", name=f"peak_bytes.{device}", value=size)
        if result.failure:
            text = "\n".join([result.details, *result.remarks])
            add(case, "failure", message=_masked(result.failure)).text = _masked(text)
        elif result.ran_nothing:
            add(case, "skipped", message="it ran no test")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
