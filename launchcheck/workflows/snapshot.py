"""Takes the facts of this host or of several, and judges their GPUs with no job in view."""

from collections.abc import Mapping
from dataclasses import replace

from launchcheck.agent.host.facts import read_facts
from launchcheck.agent.host.nvml_reading import NvmlReading, nvml_share_s
from launchcheck.analysis.case import Case
from launchcheck.model.node import NodeFacts
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.rules.devices.health import node_findings
from launchcheck.rules.verdict import conclude, conclude_for_node


def take_snapshot(env: Mapping[str, str], settings: Settings) -> Report:
    """The facts are the one node of the report's evidence."""
    node = read_facts(env, NvmlReading(env, nvml_share_s(settings.timeout_s())))
    return conclude_for_node(node, node_findings(node), is_complete(node), settings.ignore, settings.stop_on)


def is_complete(node: NodeFacts) -> bool:
    return node.gpus_known and all(gpu.health.answered for gpu in node.gpus)


def take_snapshots(
    hosts: str | None, hostfile: str | None, env: Mapping[str, str], cwd: str, settings: Settings
) -> Report:
    """The evidence has a node for each of those hosts that has answered."""
    from launchcheck.engines.fallback import WithFallback
    from launchcheck.rules.merge import across_hosts
    from launchcheck.rules.network.hosts import findings as absences
    from launchcheck.workflows.steps.hosts import HostOptions, engine_for, first_evidence, read_the_hosts

    evidence = first_evidence("snapshot", HostOptions(hosts, hostfile), env, cwd, settings)
    timeout_s = settings.timeout_s(len(evidence.plan.hosts))
    with WithFallback(engine_for(evidence, env, settings, timeout_s, lambda _: None)) as engines:
        evidence = read_the_hosts(engines, evidence)
    case = Case(evidence)
    nodes = tuple(node for host in evidence.plan.hosts if (node := evidence.node(host)))
    found = across_hosts([*absences(case), *(each for node in nodes for each in node_findings(node))])
    is_whole = not evidence.interrupted and all(map(is_complete, nodes))
    return conclude(replace(evidence, nodes=nodes), case.device, found, is_whole, settings.ignore, settings.stop_on)
