"""The Python API."""

import os
from collections.abc import Sequence

from launchcheck.model.codec import with_plain_strings
from launchcheck.model.errors import InputError
from launchcheck.model.report import Report
from launchcheck.workflows.check import check_launch
from launchcheck.workflows.steps.folder import working_directory
from launchcheck.workflows.steps.options import read_options


def check(argv: Sequence[str | os.PathLike[str]], **options: object) -> Report:
    """Checks a launch command as `launchcheck check` does, without printing and without starting the job.

    Options are named as the flags are: `check(argv, timeout=30, gpu_memory="40GiB", ignore=["gpu-busy"])`.
    Raises `InputError` for a bad option or an unreadable file.
    """
    if isinstance(argv, str | bytes) or not argv:
        raise InputError("argv must be a list of words, such as ['torchrun', 'train.py']")
    settings = read_options(options, os.environ, working_directory())
    report = check_launch(
        [os.fspath(word) for word in argv], dict(os.environ), working_directory(), settings, lambda _: None
    )
    return with_plain_strings(report)
