"""`launchcheck bash job.sh`: reads the script, stops for what is certain, and lets the shell run it with the hook."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.cli.arguments import Invocation
from launchcheck.cli.job import check_words
from launchcheck.cli.outcome import Start, tell
from launchcheck.cli.output import save
from launchcheck.cli.streams import say
from launchcheck.hook.files import HookFile, install
from launchcheck.model.enums import Level, Verdict
from launchcheck.model.plan import ScriptLaunch, ScriptRun
from launchcheck.model.settings import Settings
from launchcheck.model.words import listed
from launchcheck.plan.tasks import own_task

_MOST_NAMED = 10


def prepare(invocation: Invocation, settings: Settings, script: ScriptRun, env: Mapping[str, str]) -> Start | None:
    """None if the script is not to start."""
    hook = _install_hook(invocation, script, env)
    missed = [each for each in script.launches if each.out_of_reach or hook is None]
    cannot_step_in = hook is None or (bool(missed) and missed[0] is script.launches[0])
    was_reported = cannot_step_in or (script.was_read and not script.launches)
    if was_reported:
        # All that can be checked has to be checked now. An error stops the script only if nothing else of it counts.
        report = check_words(invocation.words, env, settings)
        if not tell(report, settings, may_fail=script.ends_with_its_launch):
            return None
    elif not _passes_beforehand(invocation, settings, script, env):
        return None
    _name_unchecked_launches(missed)
    if script.unknown_commands and not was_reported:
        say(f"if the job is on {listed(script.unknown_commands)}, it may go unchecked: that command is not known")
    if settings.watch and (missed or hook is None):
        say("a launch that is not checked as it starts is not watched either")
    return Start({"BASH_ENV": hook.path} if hook else {})


def _name_unchecked_launches(launches: Sequence[ScriptLaunch]) -> None:
    for each in launches[:_MOST_NAMED]:
        reason = each.out_of_reach or "the hook cannot run here"
        say(f"the launch on line {each.line} of {each.script} is not checked as it starts: {reason}")
    if launches:
        say("to check such a launch, put launchcheck in front of it")


def _install_hook(invocation: Invocation, script: ScriptRun, env: Mapping[str, str]) -> HookFile | None:
    is_interactive = script.reads_stdin and os.isatty(0)
    if is_interactive or not script.reads_bash_env:
        return None
    return install({name: str(value) for name, value in invocation.options.items()}, script, env)


def _passes_beforehand(invocation: Invocation, settings: Settings, script: ScriptRun, env: Mapping[str, str]) -> bool:
    for mistake in script.mistakes:
        say(f"warning[{mistake.code}]: {mistake.message}; {mistake.fix}")
    # Any other script is left to bash, which will show the launch as it really is.
    may_stop = script.ends_with_its_launch and script.is_plain and not settings.warn_only
    if not (may_stop or settings.output):
        return True
    # A mere warning is never a reason to stop here: the launch's own check will know more.
    report = check_words(invocation.words, env, replace(settings, level=Level.PLAN, stop_on=(), rehearse=False))
    group = report.evidence.plan.group
    has_peers = own_task(env) or (group and group.most_hosts > 1)  # they learn of an error only at the launch
    if report.verdict == Verdict.FAIL and may_stop and not has_peers:
        return tell(report, settings)
    save(report, settings)
    return True
