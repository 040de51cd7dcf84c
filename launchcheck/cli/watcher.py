"""The watcher's process: tells what it sees of the job, and writes --output again. The job does not depend on it."""

import contextlib
import json
import os
import sys
from dataclasses import replace
from typing import Any

from launchcheck.cli.streams import say, wants_colour, write
from launchcheck.model.codec import decode
from launchcheck.model.watch import Door, Watch
from launchcheck.workflows.watch import News, Watching


def main() -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # only the job may hold its pipes open
        with contextlib.suppress(OSError):
            if descriptor > 2:
                os.close(descriptor)
    try:
        _watch(json.load(sys.stdin))
    except Exception as error:
        say(f"the job is not watched any more: {error or type(error).__name__}")


def _watch(brief: Any) -> None:
    settings, plan = brief["settings"], brief["evidence"]["plan"]
    watching = Watching(decode(Door, brief["door"]), settings["stall"], (plan["world_size"] or 0) > 1, os.environ)
    for news in watching.news():
        if news.remark:
            say(news.remark)
        has_findings = news.watch.stall or news.watch.ending or news.watch.straggler
        if (has_findings or settings["output"]) and _tell(news, brief) and settings["on_stall"] == "stop":
            say("ending the job, because of --on-stall stop")
            watching.stop_the_job()


def _tell(news: News, brief: Any) -> bool:
    """Returns whether the job hangs, as surely as the options ask. The rules are loaded only now, to save memory."""
    from launchcheck.cli.output import save
    from launchcheck.model.enums import Severity
    from launchcheck.model.evidence import Evidence
    from launchcheck.model.report import Finding
    from launchcheck.model.secrets import secrets_of
    from launchcheck.model.settings import Settings
    from launchcheck.report.text import render_findings
    from launchcheck.rules.judge import judge

    evidence, settings = decode(Evidence, brief["evidence"]), decode(Settings, brief["settings"])
    secrets = secrets_of(evidence, os.environ)

    def findings_of(watch: Watch) -> list[Finding]:
        report = judge(replace(evidence, watch=secrets.hide(watch)))
        return [each for each in report.findings if each.check == "watch"]

    save(judge(replace(evidence, watch=secrets.hide(news.watch))), settings)
    if findings := findings_of(news.latest):
        write(sys.stderr, "\nlaunchcheck --watch\n" + render_findings(findings, wants_colour(sys.stderr)) + "\n")
    stall = None if news.watch.ending else news.watch.stall
    hangs = findings_of(Watch(stall=stall)) if stall and not stall.is_over else []
    return any(each.severity == Severity.ERROR for each in hangs)
