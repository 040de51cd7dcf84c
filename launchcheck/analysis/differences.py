"""How the job's hosts differ from each other."""

from collections import Counter
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import choice_on
from launchcheck.model.enums import Device, Purpose
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import Rank
from launchcheck.model.trial import RankResult
from launchcheck.model.words import listed, size

MEMLOCK = "the limit on locked memory"
MTU = "the MTU"
GPU_COUNT = "the number of GPUs"
GPU_MODEL = "the GPU model"


class Difference(NamedTuple):
    subject: str
    value: str
    usual: str
    usual_on: str  # a host, or "7 others"


def differing_hosts(case: Case) -> dict[tuple[Difference, ...], list[str]]:
    """The hosts that differ from the majority, grouped by how. In a tie, the first host's value is the usual one."""
    if len(case.hosts) < 2:
        return {}
    by_host: dict[str, list[Difference]] = {}
    for subject, values in _values_by_subject(case).items():
        for host, difference in _outliers(subject, values).items():
            by_host.setdefault(host, []).append(difference)
    groups: dict[tuple[Difference, ...], list[str]] = {}
    for host, differences in by_host.items():
        groups.setdefault(tuple(differences), []).append(host)
    return groups


def _outliers(subject: str, values: dict[str, str]) -> dict[str, Difference]:
    if not values:
        return {}
    usual, number = Counter(values.values()).most_common(1)[0]
    where = next(host for host, value in values.items() if value == usual) if number == 1 else f"{number} others"
    return {host: Difference(subject, value, usual, where) for host, value in values.items() if value != usual}


def _values_by_subject(case: Case) -> dict[str, dict[str, str]]:
    """For each subject, its value on each host where that is known."""
    software = _software(case)
    has_equal_shares = len({len(ranks) for _, ranks in case.hosts}) == 1 or bool(case.plan.cluster_hosts)
    found: dict[str, dict[str, str]] = {}
    for node, ranks in case.hosts:
        properties = (
            *software.get(node.host, {}).items(),
            *_program_file(case, node).items(),
            *_gpus(case, node, has_equal_shares).items(),
            *_fabric(node).items(),
            *_interface(case, node, ranks[0]).items(),
        )
        for subject, value in properties:
            values = found.setdefault(subject, {})
            if value:
                values[node.host] = value
    return found


def _software(case: Case) -> dict[str, dict[str, str]]:
    """By host. What the job's ranks loaded takes the place of what the inspection found."""
    found: dict[str, dict[str, str]] = {}
    for trial in case.evidence.trials:
        if trial.purpose in (Purpose.INSPECT, Purpose.JOB):
            one_rank_a_host = {rank.host: rank for rank in trial.ranks}
            for host, rank in one_rank_a_host.items():
                found.setdefault(host, {}).update(_versions(rank))
    matters = {
        "torch": case.plan.uses("torch"),
        "NCCL": case.device == Device.CUDA,
        "Horovod": case.plan.uses("horovod"),
    }
    return {
        host: {name: value for name, value in own.items() if matters.get(name, True)} for host, own in found.items()
    }


def _versions(rank: RankResult) -> dict[str, str]:
    loaded = {"Python": rank.python}
    if rank.torch:
        loaded |= {"torch": rank.torch.version, "NCCL": rank.torch.nccl}
    return rank.versions | {name: value for name, value in loaded.items() if value}


def _program_file(case: Case, node: NodeFacts) -> dict[str, str]:
    program = case.plan.program
    if program and program.name in node.paths and node.paths[program.name].crc32:
        return {program.name: node.paths[program.name].to_text()}
    return {}


def _gpus(case: Case, node: NodeFacts, has_equal_shares: bool) -> dict[str, str | None]:
    """Hosts that get different numbers of ranks are meant to have different numbers of GPUs."""
    if case.device != Device.CUDA or not node.gpus_known:
        return {}
    return {
        "the driver": node.driver,
        GPU_MODEL: listed(sorted({gpu.name for gpu in node.gpus if gpu.name})),
        GPU_COUNT: str(len(node.gpus)) if has_equal_shares else None,
    }


def _fabric(node: NodeFacts) -> dict[str, str]:
    if node.interfaces is None:  # its network was not looked at
        return {}
    rates = sorted(f"{port.gigabits:g} Gb/s" if port.gigabits else port.kind for port in node.fabrics if port.active)
    ports = listed([f"{number} × {rate}" for rate, number in Counter(rates).items()])
    memlock = node.memory.memlock_bytes
    return {"the fast network": ports or "no active port", MEMLOCK: "unlimited" if memlock is None else size(memlock)}


def _interface(case: Case, node: NodeFacts, rank: Rank) -> dict[str, str | None]:
    interface = choice_on(case, node, rank).first
    if interface is None:
        return {}
    return {
        MTU: str(interface.mtu) if interface.mtu else None,
        "the link's speed": f"{interface.megabits} Mb/s" if interface.megabits else None,
    }
