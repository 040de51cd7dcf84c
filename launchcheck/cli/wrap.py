"""`launchcheck COMMAND`: checks, then becomes COMMAND."""

import os
import re
import sys
import time

from launchcheck.cli.arguments import Invocation, help_text
from launchcheck.cli.handover import become, command_exists, original_environment
from launchcheck.cli.outcome import Start, is_disabled, start_after, tell
from launchcheck.cli.streams import say, write
from launchcheck.model.errors import InputError
from launchcheck.plan.tasks import own_task

_STOPPED = 125


def run(invocation: Invocation) -> int:
    if not invocation.words:
        write(sys.stderr, help_text())
        return 2
    if is_disabled(os.environ):
        return become(invocation.words)
    if not command_exists(invocation.words[0]) and not invocation.mistake:
        if _may_have_peers(invocation.words):
            _prepare(invocation)  # the other copies must learn of it, or they would start
        return become(invocation.words)
    start = _prepare(invocation)
    if start is None:
        return _STOPPED
    if start.brief:
        from launchcheck.cli.watch import run_watched

        return run_watched(invocation.words, start.brief, original_environment())
    return become(invocation.words, start.added)


def _may_have_peers(words: list[str]) -> bool:
    task = own_task(os.environ)
    return bool(task and task.size > 1) or any(re.match("--(nnodes|num.machines)", word) for word in words)


def _prepare(invocation: Invocation) -> Start | None:
    """None if the job is not to start."""
    strict = bool(invocation.options.get("strict") and not invocation.options.get("warn_only"))
    try:
        if invocation.mistake:
            raise InputError(invocation.mistake)
        if invocation.take("json"):
            raise InputError("--json would mix with the job's output; use --output FILE.json, or launchcheck check")
        from launchcheck.cli.job import check_job
        from launchcheck.cli.output import settings_of
        from launchcheck.hook.scripts import script_run_by
        from launchcheck.workflows.steps.folder import working_directory

        settings, env = settings_of(invocation), original_environment()
        strict = settings.strict and not settings.warn_only
        if script := script_run_by(
            invocation.words, env, working_directory(), time.monotonic() + settings.timeout_s() / 2
        ):
            from launchcheck.cli.script import prepare

            return prepare(invocation, settings, script, env)
        report = check_job(invocation, settings)
        return start_after(invocation.words, report, settings, env) if tell(report, settings) else None
    except InputError as error:
        from launchcheck.store.config import says_warn_only

        if not says_warn_only(invocation.options, os.environ, os.path.realpath("/proc/self/cwd")):
            raise
        stop = "" if str(error).endswith("?") else "."
        say(f"{error}{stop} Starting the job unchecked, because of --warn-only.")
        return Start()
    except Exception as error:
        from launchcheck.cli.bugs import describe_bug

        say(
            f"{describe_bug(error)}. {'Job not started, because of --strict' if strict else 'Starting the job anyway'}."
        )
        return None if strict else Start()
