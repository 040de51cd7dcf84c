"""Takes this host's facts, and judges its GPUs with no job in view."""

from collections.abc import Mapping

from launchcheck.model.node import NodeFacts
from launchcheck.model.report import Finding
from launchcheck.model.settings import Settings
from launchcheck.node.facts import read_facts
from launchcheck.node.nvml_reading import NvmlReading, nvml_share_s
from launchcheck.rules.health import node_findings
from launchcheck.rules.severity import as_findings, verdict_of


def take_snapshot(env: Mapping[str, str], settings: Settings) -> tuple[NodeFacts, list[Finding], str]:
    """The facts, what is wrong with them, and the verdict."""
    node = read_facts(NvmlReading(env, nvml_share_s(settings.timeout_s())))
    found = as_findings(node_findings(node), settings.ignore, settings.stop_on)
    answered = node.gpus_known and all(gpu.health.answered for gpu in node.gpus)
    return node, found, verdict_of(found, finished=answered)
