"""The one way from diagnoses to a report and its verdict: for a launch, a snapshot, a prolog and a log."""

from collections.abc import Collection, Iterable, Sequence

from launchcheck.model.enums import Device, Severity, Verdict
from launchcheck.model.evidence import Evidence
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import Plan
from launchcheck.model.report import Finding, Report
from launchcheck.rules.diagnosis import Diagnosis
from launchcheck.rules.severity import SEVERITY_ORDER, most_severe_first, severity
from launchcheck.rules.wording import worded


def conclude(
    evidence: Evidence,
    device: Device,
    found: Iterable[Diagnosis],
    finished: bool,
    ignore: Collection[str] = (),
    stop_on: Collection[str] = (),
) -> Report:
    """Errors come first. Within a severity the order stays as it is. Without `finished`, nothing is a pass."""
    findings = [worded(each, severity(each, ignore, stop_on)) for each in most_severe_first(found)]
    findings.sort(key=lambda each: SEVERITY_ORDER[each.severity])
    return Report(_verdict(findings, finished), device, (), tuple(findings), (), (), evidence)


def conclude_for_node(
    node: NodeFacts,
    found: Iterable[Diagnosis],
    finished: bool,
    ignore: Collection[str] = (),
    stop_on: Collection[str] = (),
) -> Report:
    """With no launch in view."""
    device = Device.CUDA if node.gpus else Device.CPU
    return conclude(Evidence(Plan(()), (node,)), device, found, finished, ignore, stop_on)


def _verdict(findings: Sequence[Finding], finished: bool) -> Verdict:
    counted = [each for each in findings if each.severity != Severity.NOTE]
    if any(each.severity == Severity.ERROR for each in counted):
        return Verdict.FAIL
    if not finished or any(each.code == "check-incomplete" for each in counted):
        return Verdict.INCONCLUSIVE
    return Verdict.WARN if counted else Verdict.PASS
