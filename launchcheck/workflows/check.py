"""Command → plan → facts → trials → report. Each step imports what it needs, so that a mistake is told at once."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from launchcheck.agent.host.nvml_reading import NvmlReading, nvml_share_s
from launchcheck.model.settings import Settings

if TYPE_CHECKING:
    from launchcheck.model.activity import ShowActivity
    from launchcheck.model.evidence import Evidence
    from launchcheck.model.report import Report


def check_launch(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    settings: Settings,
    show: "ShowActivity",
    reconsider: "Callable[[Evidence], Evidence] | None" = None,
) -> "Report":
    """`reconsider` may change the request once the plan is known."""
    started = time.monotonic()
    nvml = None if settings.inventory else NvmlReading(env, nvml_share_s(settings.timeout_s()))
    with contextlib.closing(nvml) if nvml else contextlib.nullcontext():
        from launchcheck.plan.tasks import own_task
        from launchcheck.rules.judge import judge
        from launchcheck.strategy.next_trials import needs_agents
        from launchcheck.workflows.steps.redaction import report_without_secrets
        from launchcheck.workflows.steps.static import static_evidence

        evidence = static_evidence(argv, env, cwd, settings, nvml, started + settings.timeout_s())
    evidence = reconsider(evidence) if reconsider else evidence
    if needs_agents(evidence, is_a_task=own_task(env) is not None):
        from launchcheck.workflows.steps.history import with_history

        deadline = started + settings.timeout_s(len(evidence.plan.hosts))
        report = _try_and_judge(evidence, settings, env, deadline, show)
        report = with_history(report, env) if settings.history else report
    else:
        report = judge(evidence)
    report = report_without_secrets(report, env)
    return replace(report, evidence=replace(report.evidence, seconds=time.monotonic() - started))


def _try_and_judge(
    evidence: "Evidence", settings: Settings, env: Mapping[str, str], deadline: float, show: "ShowActivity"
) -> "Report":
    from launchcheck.agent.process.supervised import current_limits
    from launchcheck.engines.engine import Job
    from launchcheck.engines.in_job.peers import find_peers
    from launchcheck.model.trial import RankEnvironment
    from launchcheck.rules.judge import judge
    from launchcheck.workflows.steps.trials import gather_from_outside

    environment = RankEnvironment(dict(env), evidence.cwd, current_limits())
    job = Job(evidence.plan, evidence.nodes[0].host, environment, deadline, show)
    peers = find_peers(evidence.plan, env) if evidence.request.level.starts_ranks else None
    if peers is None:
        return judge(gather_from_outside(evidence, settings, job))
    from launchcheck.workflows.steps.copies import check_with_copies

    return check_with_copies(evidence, peers, settings, job)
