"""`launchcheck COMMAND`: checks, then becomes COMMAND."""

import os
import re
import sys

from launchcheck.cli.arguments import Invocation, help_text
from launchcheck.cli.handover import become, command_exists
from launchcheck.cli.streams import say, wants_colour, write
from launchcheck.model.errors import InputError
from launchcheck.plan.tasks import own_task

_STOPPED = 125


def run(invocation: Invocation) -> int:
    if not invocation.words:
        write(sys.stderr, help_text())
        return 2
    disabled = os.environ.get("LAUNCHCHECK_DISABLE", "").strip().lower() in ("1", "true", "yes", "on")
    if disabled:
        return become(invocation.words)
    if not command_exists(invocation.words[0]):
        if _may_have_peers(invocation.words):
            _may_start(invocation)  # the other copies must learn of it, or they would start
        return become(invocation.words)
    return become(invocation.words) if _may_start(invocation) else _STOPPED


def _may_have_peers(words: list[str]) -> bool:
    task = own_task(os.environ)
    return bool(task and task.size > 1) or any(re.match("--(nnodes|num.machines)", word) for word in words)


def _may_start(invocation: Invocation) -> bool:
    if invocation.take("json"):
        raise InputError("--json would mix with the job's output; use --output FILE.json, or launchcheck check")
    strict = bool(invocation.options.get("strict"))
    try:
        from launchcheck.cli.job import check_job
        from launchcheck.cli.output import save, settings_of
        from launchcheck.report.text import render, summary

        settings = settings_of(invocation)
        strict = settings.strict and not settings.warn_only
        report = check_job(invocation, settings)
        if report.told_by_peer:
            return (report.verdict != "fail" or settings.warn_only) and not (
                report.verdict == "inconclusive" and strict
            )
        save(report, settings)
        if report.verdict == "fail" and not settings.warn_only:
            codes = dict.fromkeys(finding.code for finding in report.findings if finding.severity == "error")
            way_on = " ".join(f"--ignore {code}" for code in codes)
        else:
            way_on = "leave out --strict" if report.verdict == "inconclusive" and strict else ""
        if way_on:
            ending = f"{summary(report, 'Job not started')}. To start it anyway: {way_on}"
        else:
            ending = f"{summary(report)}. Starting the job{'' if report.verdict in ('pass', 'warn') else ' anyway'}."
        write(sys.stderr, render(report, wants_colour(sys.stderr), ending))
        return not way_on
    except InputError:
        raise
    except Exception as error:
        from launchcheck.cli.bugs import describe_bug

        say(
            f"{describe_bug(error)}. {'Job not started, because of --strict' if strict else 'Starting the job anyway'}."
        )
        return not strict
