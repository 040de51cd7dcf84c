"""`launchcheck snapshot`: this host's facts as JSON, for --inventory."""

import os
import sys

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.handover import original_environment
from launchcheck.cli.output import exit_status
from launchcheck.cli.streams import say, wants_colour, write
from launchcheck.inventory.snapshot import write_snapshot
from launchcheck.model.enums import Verdict
from launchcheck.model.errors import InputError
from launchcheck.model.node import NvmlError
from launchcheck.report.text import render_findings
from launchcheck.store.files import write_whole
from launchcheck.workflows.snapshot import take_snapshot
from launchcheck.workflows.steps.options import read_options


def run(invocation: Invocation) -> int:
    invocation.take("json")
    if invocation.words:
        raise InputError(f"snapshot takes no {invocation.words[0]}; name its file with --output")
    settings = read_options(invocation.options, os.environ, os.getcwd())
    report = take_snapshot(original_environment(), settings)
    [node] = report.evidence.nodes
    if settings.output and "output" in invocation.options:  # one from a file or a variable is meant for reports
        write_whole(settings.output, write_snapshot([node]))
    else:
        write(sys.stdout, write_snapshot([node]))
    write(sys.stderr, render_findings(report.findings, wants_colour(sys.stderr)))
    if report.verdict == Verdict.INCONCLUSIVE:
        say(f"the snapshot is incomplete, because NVML did not answer ({node.nvml_error or NvmlError.TIMEOUT})")
    return exit_status(report.verdict, settings)
