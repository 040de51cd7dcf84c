"""The finding codes, for `launchcheck codes` and for the manual."""

import itertools
import textwrap

from launchcheck.catalog.codes import CODES


def code_list() -> str:
    lines = []
    for subject, rows in itertools.groupby(CODES.items(), key=lambda row: row[1].subject):
        lines += [subject, *(f"  {name:<29}{code.summary}" for name, code in rows)]
    return "\n".join(lines) + "\n"


def code_text(name: str) -> str:
    code = CODES[name]
    return f"{name}: {code.summary}\n\n{textwrap.fill(code.explanation, 100)}\n\nfix: {code.fix}\n"


def code_manual() -> str:
    lines = ["# Finding codes", "", "Generated from `launchcheck/catalog/codes.py` by `launchcheck codes --markdown`."]
    for subject, rows in itertools.groupby(CODES.items(), key=lambda row: row[1].subject):
        lines += ["", f"## {subject}", "", "| code | meaning | usual fix |", "|---|---|---|"]
        lines += [f"| `{name}` | {code.summary} {code.explanation} | {code.fix} |" for name, code in rows]
    return "\n".join(lines) + "\n"
