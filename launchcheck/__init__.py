"""Check that a multi-GPU launch will start and communicate.

The public API is `check`, `Report`, `Finding`, `Check` and `InputError`. Everything else may change.
"""

from __future__ import annotations

import sys

__version__ = "0.1.0"
__all__ = ["Check", "Finding", "InputError", "Report", "check"]

# Nothing is imported here: `__main__` must first take the job's PYTHONPATH off sys.path.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from launchcheck.model.errors import InputError
    from launchcheck.model.report import Check, Finding, Report
    from launchcheck.workflows.api import check

_HOMES = {
    "Check": "launchcheck.model.report",
    "Finding": "launchcheck.model.report",
    "Report": "launchcheck.model.report",
    "InputError": "launchcheck.model.errors",
    "check": "launchcheck.workflows.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'launchcheck' has no attribute {name!r}")
    __import__(_HOMES[name])
    return getattr(sys.modules[_HOMES[name]], name)
