"""`launchcheck cluster`: checks hosts with no program."""

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.handover import original_environment
from launchcheck.cli.output import present, settings_of
from launchcheck.cli.progress import showing_progress
from launchcheck.model.errors import InputError
from launchcheck.workflows.cluster import check_cluster
from launchcheck.workflows.steps.folder import working_directory
from launchcheck.workflows.steps.hosts import HostOptions


def run(invocation: Invocation) -> int:
    wants_json = invocation.take("json")
    if invocation.words:
        raise InputError(f"cluster takes no {invocation.words[0]}; name the hosts with --hosts or --hostfile")
    options = HostOptions(invocation.take_value("hosts"), invocation.take_value("hostfile"))
    settings = settings_of(invocation)
    with showing_progress() as progress:
        report = check_cluster(options, original_environment(), working_directory(), settings, progress)
    return present(report, settings, wants_json)
