"""Takes this host's facts, and judges its GPUs with no job in view."""

from collections.abc import Mapping

from launchcheck.agent.host.facts import read_facts
from launchcheck.agent.host.nvml_reading import NvmlReading, nvml_share_s
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.rules.devices.health import node_findings
from launchcheck.rules.verdict import conclude_for_node


def take_snapshot(env: Mapping[str, str], settings: Settings) -> Report:
    """The facts are the one node of the report's evidence."""
    node = read_facts(env, NvmlReading(env, nvml_share_s(settings.timeout_s())))
    answered = node.gpus_known and all(gpu.health.answered for gpu in node.gpus)
    return conclude_for_node(node, node_findings(node), answered, settings.ignore, settings.stop_on)
