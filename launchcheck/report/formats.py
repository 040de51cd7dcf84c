"""The formats of --output, by extension."""

import importlib
import json
import os
from collections.abc import Callable

from launchcheck.model.errors import InputError
from launchcheck.model.report import Report

_MOST_RANKS_INDENTED = 256  # indenting takes several times as long


def as_json(report: Report) -> str:
    if len(report.evidence.plan.ranks) <= _MOST_RANKS_INDENTED:
        return json.dumps(report.to_dict(), indent=1) + "\n"
    return json.dumps(report.to_dict(), check_circular=False, separators=(",", ":")) + "\n"


# Each is imported when it is asked for.
_FORMATS = {
    ".json": "formats.as_json", ".txt": "text.render", ".log": "text.render", ".prom": "prometheus.as_prometheus",
    ".md": "markdown.as_markdown", ".html": "page.as_page", ".htm": "page.as_page", ".hosts": "hosts.as_host_file",
}  # fmt: skip


def format_for(path: str) -> Callable[[Report], str]:
    extension = os.path.splitext(path)[1].lower()
    if extension not in _FORMATS:
        raise InputError(f"--output {path}: the name must end in one of {', '.join(_FORMATS)}")
    module, name = _FORMATS[extension].split(".")
    render: Callable[[Report], str] = getattr(importlib.import_module(f"launchcheck.report.{module}"), name)
    return render
