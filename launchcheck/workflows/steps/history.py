"""Adds the earlier runs to a report's evidence, and this run to them."""

import time
from collections.abc import Mapping
from dataclasses import replace

from launchcheck.analysis.history import this_run
from launchcheck.model.plan import VISIBLE
from launchcheck.model.report import Report
from launchcheck.rules.judge import judge
from launchcheck.store.history import History


def with_history(report: Report, env: Mapping[str, str]) -> Report:
    evidence = report.evidence
    run = None if report.told_by_peer else this_run(evidence, time.time())
    if run is None:
        return report
    history = History(
        env,
        [
            report.device,
            str(len(evidence.plan.ranks)),
            evidence.plan.env.get(VISIBLE, ""),
            *sorted(evidence.plan.hosts),
        ],
    )
    past = history.read()
    history.add(run)
    return judge(replace(evidence, history=past)) if past else report
