"""Command → plan → facts → trials → report. Each step imports what it needs, so that a mistake is told at once."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from launchcheck.agent.host.nvml_reading import NvmlReading, nvml_share_s
from launchcheck.model.settings import Settings

if TYPE_CHECKING:
    from launchcheck.model.evidence import Evidence
    from launchcheck.model.report import Report


def check_launch(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    settings: Settings,
    progress: Callable[[str], None],
    reconsider: "Callable[[Evidence], Evidence] | None" = None,
) -> "Report":
    """`reconsider` may change the request once the plan is known."""
    started = time.monotonic()
    nvml = None if settings.inventory else NvmlReading(env, nvml_share_s(settings.timeout_s()))
    with contextlib.closing(nvml) if nvml else contextlib.nullcontext():
        from launchcheck.model.secrets import without_secrets
        from launchcheck.plan.tasks import own_task
        from launchcheck.rules.judge import judge
        from launchcheck.strategy.next_trials import needs_agents
        from launchcheck.workflows.steps.redaction import report_without_secrets
        from launchcheck.workflows.steps.static import static_evidence

        evidence = static_evidence(argv, env, cwd, settings, nvml, started + settings.timeout_s())
    evidence = reconsider(evidence) if reconsider else evidence
    seal = functools.partial(without_secrets, env=env)
    if needs_agents(evidence, is_a_task=own_task(env) is not None):
        from launchcheck.workflows.steps.history import with_history
        from launchcheck.workflows.steps.trials import try_and_judge

        deadline = started + settings.timeout_s(len(evidence.plan.hosts))
        report = try_and_judge(evidence, settings, env, deadline, progress, seal)
        report = with_history(report, env) if settings.history else report
    else:
        report = judge(evidence)
    report = report_without_secrets(report, env)
    return replace(report, evidence=replace(report.evidence, seconds=time.monotonic() - started))
