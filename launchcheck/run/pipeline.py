"""Command → plan → facts → trials → report."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from launchcheck.model.evidence import Evidence
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.rules.verdict import judge
from launchcheck.run.agents import Agents
from launchcheck.run.meeting_place import find_place
from launchcheck.run.next_trials import next_trials
from launchcheck.run.secrets import without_secrets
from launchcheck.run.static import static_evidence


def check_launch(
    argv: Sequence[str], env: Mapping[str, str], cwd: str, settings: Settings, progress: Callable[[str], None]
) -> Report:
    started = time.monotonic()
    deadline = started + settings.timeout
    evidence = static_evidence(argv, env, cwd, settings)
    place = find_place(evidence.plan, env) if evidence.request.level in ("quick", "full") else None
    agents = Agents(settings, env, cwd, deadline, progress if place is None or place.leads else lambda _: None)
    while specs := next_trials(evidence, with_ranks=place is None):
        for spec in specs:
            evidence = agents.add_trial(evidence, spec)
    seal: Callable[[Evidence], Evidence] = functools.partial(without_secrets, env=env)
    if place:
        from launchcheck.run.meeting import Meeting

        report = Meeting(place, evidence, agents, env, deadline, seal).hold()
    else:
        report = judge(seal(evidence))
    return replace(report, evidence=replace(report.evidence, seconds=time.monotonic() - started))
