"""The formats of --output, by extension."""

import json
import os
from collections.abc import Callable

from launchcheck.model.errors import InputError
from launchcheck.model.report import Report
from launchcheck.report.text import render

_MOST_RANKS_INDENTED = 256  # indenting takes several times as long


def as_json(report: Report) -> str:
    return (
        json.dumps(
            report.to_dict(),
            check_circular=False,
            indent=1 if len(report.evidence.plan.ranks) <= _MOST_RANKS_INDENTED else None,
        )
        + "\n"
    )


_FORMATS: dict[str, Callable[[Report], str]] = {".json": as_json, ".txt": render, ".log": render}


def format_for(path: str) -> Callable[[Report], str]:
    extension = os.path.splitext(path)[1].lower()
    if extension not in _FORMATS:
        raise InputError(f"--output {path}: the name must end in one of {', '.join(_FORMATS)}")
    return _FORMATS[extension]
