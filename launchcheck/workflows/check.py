"""Command → plan → facts → trials → report. Each step imports what it needs, so that a mistake is told at once."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from launchcheck.agent.host.nvml_reading import NvmlReading, nvml_share_s
from launchcheck.model.enums import Level
from launchcheck.model.settings import Settings

if TYPE_CHECKING:
    from launchcheck.model.activity import ShowActivity
    from launchcheck.model.evidence import Evidence
    from launchcheck.model.plan import ScriptRun
    from launchcheck.model.report import Report


def check_launch(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    settings: Settings,
    show: "ShowActivity",
    reconsider: "Callable[[Evidence], Evidence] | None" = None,
    script: "ScriptRun | None" = None,
) -> "Report":
    """`reconsider` may change the request once the plan is known. `script` is the one that has come to this command."""
    started = time.monotonic()
    nvml = None if settings.inventory else NvmlReading(env, nvml_share_s(settings.timeout_s()))
    with contextlib.closing(nvml) if nvml else contextlib.nullcontext():
        from launchcheck.plan.tasks import own_task
        from launchcheck.rules.judge import judge
        from launchcheck.strategy.next_trials import needs_agents
        from launchcheck.workflows.steps.redaction import report_without_secrets
        from launchcheck.workflows.steps.static import static_evidence

        evidence, planner = static_evidence(argv, env, cwd, settings, nvml, started + settings.timeout_s(), script)
    evidence = reconsider(evidence) if reconsider else evidence
    deadline = started + settings.timeout_s(len(evidence.plan.hosts))
    is_live = settings.level != Level.PLAN and not settings.inventory
    runs_elsewhere = (
        is_live and (evidence.plan.container_run or evidence.plan.ray) and not evidence.request.passed_before
    )
    door = None
    if runs_elsewhere or needs_agents(evidence, is_a_task=own_task(env) is not None):
        from launchcheck.workflows.steps.history import with_history
        from launchcheck.workflows.steps.live import check_live

        report = check_live(evidence, planner, settings, deadline, show)
        door = report.door
        report = with_history(report, env) if settings.history else report
    else:
        report = judge(evidence)
    report = report_without_secrets(report, env)
    return replace(report, door=door, evidence=replace(report.evidence, seconds=time.monotonic() - started))
