"""The check that the hook's gate runs when a script comes to a launch. Its status tells the gate what to do."""

import contextlib
import ctypes
import json
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from launchcheck.agent.host.files import read_text
from launchcheck.cli.bugs import describe_bug
from launchcheck.cli.handover import original_environment
from launchcheck.cli.job import check_words
from launchcheck.cli.main import guarded
from launchcheck.cli.outcome import is_disabled, start_after, tell
from launchcheck.cli.streams import say
from launchcheck.hook.files import (
    FOR_LAUNCHCHECKS_PYTHON,
    HELPER,
    HOOK,
    STOP,
    WATCH,
    HookFile,
    Origin,
    needs_a_signal,
    open_reports,
)
from launchcheck.hook.launches import is_a_helper, is_the_planned_one, layout_of
from launchcheck.hook.scripts import script_run_by
from launchcheck.model.enums import Level, Verdict
from launchcheck.model.errors import InputError
from launchcheck.model.evidence import Evidence
from launchcheck.model.settings import Settings
from launchcheck.plan.tasks import own_task
from launchcheck.workflows.steps.folder import working_directory
from launchcheck.workflows.steps.options import read_options

_PR_SET_PDEATHSIG = 1


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)  # `kill $!` hits the gate, and must end the check too
    file, argv = HookFile(int(sys.argv[1])), sys.argv[2:]
    origin = file.origin
    # Python has started with no stderr, so that its loader adds nothing to the job's. That one came as stdout.
    os.dup2(open_reports(origin) or 1, 2)
    os.dup2(0, 1)
    sys.exit(guarded(lambda: _decide(file, origin, argv)))


def _decide(file: HookFile, origin: Origin, argv: list[str]) -> int:
    env = original_environment(os.getppid())
    if env.get("BASH_ENV") == file.path:
        del env["BASH_ENV"]
    if is_disabled(env):
        return 0
    settings = Settings()
    try:
        settings = _settings(origin, env)
        return _check(file, origin, argv, env, settings)
    except Exception as error:
        stops = settings.strict and not settings.warn_only
        cause = str(error) if isinstance(error, InputError) else describe_bug(error)
        say(f"{cause}. {'Launch not started, because of --strict' if stops else 'Starting the launch anyway'}.")
        return STOP if stops else 0


def _settings(origin: Origin, env: Mapping[str, str]) -> Settings:
    """Paths in the options mean what they meant before the script changed its folder."""
    config = origin.flags.get("config") or env.get("LAUNCHCHECK_CONFIG")
    settings = read_options({**origin.flags, "config": config and os.path.join(origin.cwd, config)}, env, origin.cwd)
    output, inventory = (path and os.path.join(origin.cwd, path) for path in (settings.output, settings.inventory))
    return replace(settings, output=output, inventory=inventory)


def _check(file: HookFile, origin: Origin, argv: list[str], env: Mapping[str, str], settings: Settings) -> int:
    cwd, deadline, script = working_directory(), time.monotonic() + settings.timeout_s(), origin.script
    if nested := script_run_by(argv, env, cwd, deadline):
        return HOOK if nested.reads_bash_env else 0
    is_planned = is_the_planned_one(argv, script)
    is_the_job = is_planned and script.ends_with_its_launch
    if not is_the_job and is_a_helper(argv, env, cwd, deadline):
        return HELPER
    is_in_every_task = is_planned and not any(each.conditional for each in script.launches[:1])
    if own_task(env) and not is_in_every_task:  # it would wait for copies that may never come to this line
        settings = replace(settings, level=Level.STATIC)
    layouts = []

    def unless_passed_before(evidence: Evidence) -> Evidence:
        if (group := evidence.plan.group) and group.most_hosts > 1:
            file.note("end", str(os.getppid()))  # no `sleep` may wait for this check: its peer may come after that
        layouts.append(layout_of(evidence))
        passed_before = layouts[0] in file.notes("passed") and not settings.rehearse
        # Copies inside a job agree on their watcher as they meet for the probe.
        passed_before &= not (settings.watch and own_task(env))
        return replace(evidence, request=replace(evidence.request, passed_before=passed_before))

    report = check_words(argv, env, settings, unless_passed_before, script)
    was_probed = report.evidence.job_trial or report.told_by_peer
    if was_probed and report.verdict in (Verdict.PASS, Verdict.WARN):
        file.note("passed", layouts[0])
    if tell(report, settings, "job" if is_the_job else "launch"):
        brief = start_after(argv, report, settings, env).brief
        if brief:
            loader = {name: env[name] for name in FOR_LAUNCHCHECKS_PYTHON if name in env}
            file.note(f"watch-{os.getppid()}", json.dumps({"brief": brief, "loader": loader}))
        return WATCH if brief else 0
    if is_the_job:
        _end_the_script(file, origin)
    return STOP


def _end_the_script(file: HookFile, origin: Origin) -> None:
    """Each of its shells finds the note when it sees the launch's status, or when it gets this signal."""
    file.note("stop")
    for pid in _ancestors(origin.pid) if needs_a_signal(origin.script) else ():
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGURG)


def _ancestors(last: int) -> Iterator[int]:
    """Up to the script's shell. None if that has gone."""
    chain = [os.getppid()]
    while chain[-1] not in (last, 0, 1):
        chain.append(int("".join(read_text(f"/proc/{chain[-1]}/stat").rpartition(")")[2].split()[1:2]) or 0))
    yield from chain if chain[-1] == last else ()
