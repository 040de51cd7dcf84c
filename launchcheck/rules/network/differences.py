"""Every host is asked the same questions, and the odd one out is named."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import choice_on
from launchcheck.model.enums import Device, Purpose
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import VISIBLE, Rank
from launchcheck.model.words import host_ranges, listed, size
from launchcheck.rules.diagnosis import (
    CERTAIN,
    INFERRED,
    Diagnosis,
    Impact,
    diagnosis,
)

_TAKEN_ALONG = re.compile(
    r"NCCL_(?!VERSION|HOME|ROOT|LIB|INC|DIR)\w+|(GLOO|TORCH_NCCL|PYTORCH_CUDA|MASTER)_\w+|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER)"
    r"|PYTHONPATH|LD_LIBRARY_PATH"
)
_MEMLOCK = "the limit on locked memory"
_MTU = "the MTU"


class Difference(NamedTuple):
    subject: str
    value: str
    usual: str
    usual_on: str  # a host, or "7 others"


def _software(case: Case) -> dict[str, dict[str, str]]:
    """By host. What the job's ranks loaded takes the place of what the inspection found."""
    found: dict[str, dict[str, str]] = {}
    trials = [trial for trial in case.evidence.trials if trial.purpose in (Purpose.INSPECT, Purpose.JOB)]
    for rank in (rank for trial in trials for rank in {each.host: each for each in trial.ranks}.values()):
        loaded = {
            "Python": rank.python,
            "torch": rank.torch and rank.torch.version,
            "NCCL": rank.torch and rank.torch.nccl,
        }
        found.setdefault(rank.host, {}).update(rank.versions | {name: value for name, value in loaded.items() if value})
    matters = {
        "torch": case.plan.uses("torch"),
        "NCCL": case.device == Device.CUDA,
        "Horovod": case.plan.uses("horovod"),
    }
    return {
        host: {name: value for name, value in own.items() if matters.get(name, True)} for host, own in found.items()
    }


def _answers(case: Case, node: NodeFacts, ranks: Sequence[Rank], evenly: bool) -> Iterator[tuple[str, str | None]]:
    program = case.plan.program
    if program and program.name in node.paths and node.paths[program.name].crc32:
        yield program.name, node.paths[program.name].to_text()
    if case.device == Device.CUDA and node.gpus_known:
        yield "the driver", node.driver
        yield "the GPU model", listed(sorted({gpu.name for gpu in node.gpus if gpu.name})) or None
        yield "the number of GPUs", str(len(node.gpus)) if evenly else None
    if node.interfaces is not None:
        active = sorted(
            f"{port.gigabits:g} Gb/s" if port.gigabits else port.kind for port in node.fabrics if port.active
        )
        yield (
            "the fast network",
            listed([f"{number} × {rate}" for rate, number in Counter(active).items()]) or "no active port",
        )
        yield _MEMLOCK, "unlimited" if node.memory.memlock_bytes is None else size(node.memory.memlock_bytes)
    for interface in choice_on(case, node, ranks[0]).interfaces[:1]:
        yield _MTU, str(interface.mtu) if interface.mtu else None
        yield "the link's speed", f"{interface.megabits} Mb/s" if interface.megabits else None


def suspects(case: Case) -> Iterator[Diagnosis]:
    """In a tie, the first host is taken for the rule."""
    if len(case.hosts) < 2:
        return
    software, evenly = _software(case), len({len(ranks) for _, ranks in case.hosts}) == 1
    answers: dict[str, dict[str, str]] = {}
    for node, ranks in case.hosts:
        for question, answer in (*software.get(node.host, {}).items(), *_answers(case, node, ranks, evenly)):
            answers.setdefault(question, {}).update({node.host: answer} if answer else {})
    odd: dict[str, list[Difference]] = {}
    for question, by_host in answers.items():
        for usual, number in Counter(by_host.values()).most_common(1):
            where = (
                next(host for host, answer in by_host.items() if answer == usual) if number == 1 else f"{number} others"
            )
            for host in (host for host, answer in by_host.items() if answer != usual):
                odd.setdefault(host, []).append(Difference(question, by_host[host], usual, where))
    groups: dict[tuple[Difference, ...], list[str]] = {}
    for host, own in odd.items():
        groups.setdefault(tuple(own), []).append(host)
    yield from (_hosts_differ(hosts, differences) for differences, hosts in groups.items())


def _hosts_differ(hosts: Sequence[str], differences: Sequence[Difference]) -> Diagnosis:
    subjects = tuple(each.subject for each in differences)
    lines = [
        f"{host_ranges(hosts)} {'differs' if len(hosts) == 1 else 'differ'} from the other hosts",
        *(f"{each.subject} is {each.value}, and {each.usual} on {each.usual_on}" for each in differences),
    ]
    fix = None
    if subjects == (_MTU,):
        fix = f"as root on {host_ranges(hosts)}: ip link set INTERFACE mtu {differences[0].usual}"
    impact = Impact.NONE if subjects == (_MEMLOCK,) else Impact.STOPS  # where that limit matters, limits.py says so
    found = diagnosis("hosts-differ", "hosts", INFERRED, lines, fix, impact=impact, hosts=hosts)
    return replace(found, differs_in=subjects)


def findings(case: Case) -> Iterator[Diagnosis]:
    """Variables that are set here, and that the launcher leaves behind."""
    plan, remote = case.plan, case.plan.remote
    if remote is None or case.request.inventory:
        return
    names = [name for name in plan.env if _TAKEN_ALONG.fullmatch(name) and not remote.passes(name)]
    names = [name for name in names if name != VISIBLE or case.device == Device.CUDA]
    lacking = {
        node.host: [
            name for name in names if plan.variable(ranks[0], name) != plan.env[name] and name not in ranks[0].env
        ]
        for node, ranks in case.hosts
    }
    if left := [name for name in names if any(name in each for each in lacking.values())]:
        hosts = [host for host, each in lacking.items() if each]
        lines = [
            f"{plan.launcher} does not take {listed(left)} to {host_ranges(hosts)}",
            *(f"Here {name}={plan.env[name][:200]}" for name in left[:4]),
        ]
        fix = "; ".join(map(remote.forward_option.format, left)).replace("; add ", " ")
        yield diagnosis("variable-not-forwarded", "hosts", CERTAIN, lines, fix, impact=Impact.HARMS, hosts=hosts)
