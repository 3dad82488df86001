"""The leak check between marks. src/msmemscope/rules/marked_leaks.c has the rule."""

import os
from dataclasses import dataclass

from memscope import _core
from msmemscope._checks import check_count, check_input


@dataclass
class LeaksConfig:
    input_path: str | os.PathLike[str]
    mstx_info: str
    start_index: int

    def __post_init__(self) -> None:
        check_input(self.input_path, (".csv",), os.R_OK)
        if not isinstance(self.mstx_info, str):
            raise TypeError(f"mstx_info must be a string, not {type(self.mstx_info).__name__}")
        if not self.mstx_info.strip():
            raise ValueError("mstx_info is blank; give the text of a mark")
        check_count("start_index", self.start_index, 0)


class LeaksAnalyzer:
    def analyze(self, config: LeaksConfig) -> None:
        text = _core.compat_check_leaks(config.input_path, config.mstx_info, config.start_index)
        print(text, end="")
