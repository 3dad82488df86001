"""The recorder's shortcuts through long functions and long files name the same lines."""

import random

from support import Recording, record

COUNT = 2500


def test_lines_of_long_functions_in_any_order_are_named_and_matched(tmp_path):
    def job(name, first_lines):
        order = random.Random(1).sample(range(COUNT), 200)
        body = "".join(f"    if n == {n}: kept.append(make({n + 1}))\n" for n in range(COUNT))
        source = f"{first_lines}from kit import make\nkept = []\ndef long(n):\n{body}"
        return record(tmp_path / name, f"{source}for n in {order}: long(n)\n")

    base, moved = job("base", ""), job("moved", "# a comment\n" * 777)
    assert [block["site"]["line"] - block["size"] for block in base.blocks] == [3] * 200
    sites = Recording(base.path).json("compare", moved.path)["sites"]
    assert [row["site"]["line"] - row["base_site"]["line"] for row in sites] == [777] * 200
    quoted = base.text("peak", "--all")
    for block in base.blocks:
        assert f"{block['site']['line']} in long" in quoted
        assert f"kept.append(make({block['size']}))" in quoted
