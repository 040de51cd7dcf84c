"""`launchcheck explain`: the first cause in a failed job's output."""

import os
import sys

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.output import exit_status, save, settings_for_a_file
from launchcheck.cli.streams import wants_colour, write
from launchcheck.model.errors import InputError
from launchcheck.report.formats import as_json
from launchcheck.report.text import render
from launchcheck.workflows.explain import explain_logs


def run(invocation: Invocation) -> int:
    wants_json = invocation.take("json")
    if not invocation.words:
        raise InputError("explain needs a log, or - for stdin, as in: launchcheck explain slurm-123.out")
    settings = settings_for_a_file(invocation)
    # What a file or a variable says of these two is meant for checks.
    ignore = settings.ignore if "ignore" in invocation.options else ()
    stop_on = settings.stop_on if "stop_on" in invocation.options else ()
    report = explain_logs(invocation.words, ignore, stop_on, os.environ)
    write(sys.stdout, as_json(report) if wants_json else render(report, wants_colour(sys.stdout)))
    return exit_status(report.verdict, settings) if save(report, settings) else 2
