"""Reads the options, and prints and saves a report."""

import os
import sys
from dataclasses import replace

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.streams import say, wants_colour, write
from launchcheck.model.enums import Verdict
from launchcheck.model.errors import InputError
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.report.formats import as_json, format_for
from launchcheck.report.text import render
from launchcheck.store.files import write_whole
from launchcheck.workflows.steps.folder import working_directory
from launchcheck.workflows.steps.options import read_options

_EXIT_STATUS = {Verdict.PASS: 0, Verdict.WARN: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}


def settings_of(invocation: Invocation) -> Settings:
    settings = read_options(invocation.options, os.environ, working_directory())
    if settings.output:
        format_for(settings.output)  # refused now, and not after the check
    return settings


def save(report: Report, settings: Settings) -> bool:
    """Says so, and returns False, when --output cannot be written."""
    try:
        if settings.output:
            write_whole(settings.output, format_for(settings.output)(report))
    except InputError as error:
        say(str(error))
        return False
    return True


def present(report: Report, settings: Settings, wants_json: bool, body: str = "") -> int:
    """Prints and saves the report. Returns the exit status of `check`."""
    if report.told_by_peer:
        return exit_status(report.verdict, settings)
    write(sys.stdout, as_json(report) if wants_json else render(report, wants_colour(sys.stdout), body=body))
    if not save(report, settings):
        return 2
    return exit_status(report.verdict, settings)


def exit_status(verdict: Verdict, settings: Settings) -> int:
    return 0 if settings.warn_only else _EXIT_STATUS[verdict]


def settings_for_a_file(invocation: Invocation) -> Settings:
    """An `output` from a file or a variable is meant for checks, and may be the very file that is being read."""
    settings = settings_of(invocation)
    return replace(settings, output=settings.output if "output" in invocation.options else None)
