"""Takes this host's facts, and judges its GPUs with no job in view."""

from collections.abc import Mapping

from launchcheck.model.node import NodeFacts
from launchcheck.model.records import replace
from launchcheck.model.report import Finding
from launchcheck.model.settings import Settings
from launchcheck.node.facts import read_facts
from launchcheck.node.nvml_reading import NvmlReading, nvml_share_s
from launchcheck.rules.health import node_findings


def take_snapshot(env: Mapping[str, str], settings: Settings) -> tuple[NodeFacts, list[Finding], str]:
    """The facts, what is wrong with them, and the verdict."""
    node = read_facts(NvmlReading(env, nvml_share_s(settings.timeout_s())))
    found = [replace(each, severity="note") if each.code in settings.ignore else each for each in node_findings(node)]
    severities = {each.severity for each in found}
    answered = node.gpus_known and all(gpu.health.answered for gpu in node.gpus)
    return (
        node,
        found,
        "fail"
        if "error" in severities
        else "inconclusive"
        if not answered
        else "warn"
        if "warning" in severities
        else "pass",
    )
