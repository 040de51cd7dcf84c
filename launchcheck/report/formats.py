"""The formats of --output, by extension."""

import json
import os
from collections.abc import Callable

from launchcheck.model.errors import InputError
from launchcheck.model.report import Report
from launchcheck.report.text import render


def as_json(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=1) + "\n"


_FORMATS: dict[str, Callable[[Report], str]] = {".json": as_json, ".txt": render, ".log": render}


def format_for(path: str) -> Callable[[Report], str]:
    extension = os.path.splitext(path)[1].lower()
    if extension not in _FORMATS:
        raise InputError(f"--output {path}: the name must end in one of {', '.join(_FORMATS)}")
    return _FORMATS[extension]
