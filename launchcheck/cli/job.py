"""Checks the job that follows launchcheck's options, and shows the progress."""

from collections.abc import Callable, Mapping, Sequence

from launchcheck.agent.watch.variables import is_watched, without_the_hook
from launchcheck.cli.arguments import Invocation
from launchcheck.cli.handover import original_environment
from launchcheck.cli.progress import showing_progress
from launchcheck.cli.streams import say
from launchcheck.model.errors import InputError
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import ScriptRun
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.workflows.check import check_launch
from launchcheck.workflows.steps.folder import working_directory


def check_job(invocation: Invocation, settings: Settings) -> Report:
    if not invocation.words:
        raise InputError(
            f"{invocation.command} needs a command, as in: launchcheck {invocation.command} -- torchrun train.py"
        )
    return check_words(invocation.words, original_environment(), settings)


def check_words(
    argv: Sequence[str],
    env: Mapping[str, str],
    settings: Settings,
    reconsider: Callable[[Evidence], Evidence] | None = None,
    script: ScriptRun | None = None,
) -> Report:
    if settings.rehearse and settings.level.starts_ranks and not settings.inventory:
        say("--rehearse runs the real program: what it writes, downloads or sends in its first steps is real")
    if is_watched(env):
        env = without_the_hook(env)
    with showing_progress() as progress:
        return check_launch(argv, env, working_directory(), settings, progress, reconsider, script)
