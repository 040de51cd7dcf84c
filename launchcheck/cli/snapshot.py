"""`launchcheck snapshot`: the facts of this host, or of those named, as JSON, for --inventory."""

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
from launchcheck.workflows.snapshot import is_complete, take_snapshot, take_snapshots
from launchcheck.workflows.steps.options import read_options


def run(invocation: Invocation) -> int:
    invocation.take("json")
    if invocation.words:
        raise InputError(f"snapshot takes no {invocation.words[0]}; name its file with --output")
    hosts, hostfile = invocation.take_value("hosts"), invocation.take_value("hostfile")
    settings, env = read_options(invocation.options, os.environ, os.getcwd()), original_environment()
    if hosts is None and hostfile is None and "ray_address" not in invocation.options:
        report = take_snapshot(env, settings)
    else:
        report = take_snapshots(hosts, hostfile, env, os.getcwd(), settings)
    nodes = report.evidence.nodes
    if not nodes:
        say("no host has answered, so nothing is written")
    elif settings.output and "output" in invocation.options:  # one from a file or a variable is meant for reports
        write_whole(settings.output, write_snapshot(nodes))
    else:
        write(sys.stdout, write_snapshot(nodes))
    write(sys.stderr, render_findings(report.findings, wants_colour(sys.stderr)))
    if report.evidence.interrupted:
        say(f"the snapshot is incomplete: {report.evidence.interrupted}")
    if report.verdict == Verdict.INCONCLUSIVE and (
        node := next((each for each in nodes if not is_complete(each)), None)
    ):
        say(f"the snapshot is incomplete, because NVML did not answer ({node.nvml_error or NvmlError.TIMEOUT})")
    return exit_status(report.verdict, settings)
