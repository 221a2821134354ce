"""Writes Python's types for the rows of include/ridgeline/option_table.h."""

import re
from collections.abc import Iterator

from tools.shell import ROOT

TABLE = ROOT / "include/ridgeline/option_table.h"
MODULE = ROOT / "python/ridgeline/_options.py"

PREAMBLE = '''"""The keywords of each job. tools/option_types.py makes this file from the table of options."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

from ridgeline._callbacks import Progress

StrPath = str | os.PathLike[str]
# A number, or text such as "logits:top1=0.01", or a mapping from "logits:top1" to its number.
Tolerance = float | str | Sequence[float | str] | Mapping[str, float]


class Observed(TypedDict, total=False):
    quiet: bool
    """Shows only warnings"""
    progress: Callable[[Progress], object] | None
    """Is called up to ten times a second, and after each trial"""
'''
TYPES = {
    "Switch": "bool",
    "Integer": "int",
    "Count": "int",
    "Number": "float",
    "Text": "str",
    "Size": "int | str",
    "List": "str | Sequence[str]",
    "Tolerances": "Tolerance",
    "Path": "StrPath",
    "Paths": "StrPath | Sequence[StrPath]",
    "Shapes": "Mapping[str, Sequence[int]] | str | Sequence[str]",
}
# Each job's groups of rows, and the options that its function has as parameters of its own.
JOBS = {
    "Build": (["MODEL", "BUILD"], {"data"}),
    "Tune": (["MODEL", "TUNE"], {"data", "tolerance", "metric"}),
    "Pick": (["PICK"], {"tolerance"}),
    "Verify": (["VERIFY"], set()),
    "Refit": (["REFIT"], {"data"}),
    "Compare": (["COMPARE"], {"data"}),
    "Bench": (["BENCH"], set()),
    "Warm": (["WARM"], set()),
}
TEXT = r'"((?:[^"\\]|\\.)*)"'
ITEM = re.compile(rf"RIDGELINE_(\w+)_OPTIONS\(ROW\)|ROW\((\w+), (\w+), {TEXT}, {TEXT}, {TEXT}")


def keywords(table: str, group: str) -> Iterator[tuple[str, str, str]]:
    """Each one's name, type and help."""
    [body] = re.findall(rf"#define RIDGELINE_{group}_OPTIONS\(ROW\)(.*)", table.replace("\\\n", ""))
    for inner, kind, member, flag, _form, text in ITEM.findall(body):
        if inner:
            yield from keywords(table, inner)
            continue
        for name in [flag.replace("-", "_"), *([member] if kind == "Shapes" else [])]:
            yield name, f"{TYPES[kind]} | None", text


def module_text(table: str) -> str:
    lines = [PREAMBLE]
    for job, (groups, parameters) in JOBS.items():
        lines.append(f"\nclass {job}Options(Observed, total=False):")
        for name, kind, text in (row for group in groups for row in keywords(table, group)):
            lines += [] if name in parameters else [f"    {name}: {kind}", f'    """{text}"""']
        lines.append("")
    return "\n".join(lines)


def write() -> None:
    MODULE.write_text(module_text(TABLE.read_text()))
