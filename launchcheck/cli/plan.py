"""`launchcheck plan`: the ranks that a command would start, with nothing started."""

from dataclasses import replace

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.job import check_job
from launchcheck.cli.output import present, settings_of
from launchcheck.model.enums import Level
from launchcheck.report.layout import render_layout


def run(invocation: Invocation) -> int:
    wants_json = invocation.take("json")
    settings = replace(settings_of(invocation), level=Level.PLAN)
    report = check_job(invocation, settings)
    return present(report, settings, wants_json, body=render_layout(report))
