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
from launchcheck.run.next_trials import next_trials, wants_survey
from launchcheck.run.secrets import without_secrets
from launchcheck.run.static import static_evidence

_SHORTEST_ROUND_S = 9.0  # with less, a slow start could pass for a hang


def check_launch(
    argv: Sequence[str], env: Mapping[str, str], cwd: str, settings: Settings, progress: Callable[[str], None]
) -> Report:
    started = time.monotonic()
    evidence = static_evidence(argv, env, cwd, settings)
    deadline = started + settings.timeout_s(len(evidence.plan.hosts))
    place = find_place(evidence.plan, env) if evidence.request.level in ("quick", "full") else None
    seal: Callable[[Evidence], Evidence] = functools.partial(without_secrets, env=env)
    with Agents(
        evidence, settings, env, deadline, progress if place is None or place.leads else lambda _: None
    ) as agents:
        if place is None and evidence.plan.reach and wants_survey(evidence):
            evidence = agents.add_survey(evidence, evidence.plan.reach)
        while specs := next_trials(evidence, with_ranks=place is None):
            if specs[0].members and agents.left_s() < _SHORTEST_ROUND_S:
                break
            evidence = agents.add_trials(evidence, specs)
        if place:
            from launchcheck.run.meeting import Meeting

            report = Meeting(place, evidence, agents, env, deadline, seal).hold()
        else:
            report = judge(seal(evidence))
    return replace(report, evidence=replace(report.evidence, seconds=time.monotonic() - started))
