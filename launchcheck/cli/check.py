"""`launchcheck check`: the check alone."""

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.job import check_job
from launchcheck.cli.output import present, settings_of


def run(invocation: Invocation) -> int:
    wants_json = invocation.take("json")
    settings = settings_of(invocation)
    return present(check_job(invocation, settings), settings, wants_json)
