"""A report on something other than a launch: a node, or a log."""

from collections.abc import Sequence

from launchcheck.model.evidence import Evidence
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import Plan
from launchcheck.model.report import Finding, Report


def report_without_plan(
    verdict: str, findings: Sequence[Finding], nodes: Sequence[NodeFacts] = (), device: str = ""
) -> Report:
    device = device or ("cuda" if any(node.gpus for node in nodes) else "cpu")
    return Report(verdict, device, (), tuple(findings), (), (), Evidence(Plan(()), tuple(nodes)))
