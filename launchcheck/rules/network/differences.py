"""Hosts that differ from the others in software, GPUs or network."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.differences import GPU_COUNT, MEMLOCK, MTU, Difference, differing_hosts
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import INFERRED, Diagnosis, Impact, diagnosis


def risks(case: Case) -> Iterator[Diagnosis]:
    for differences, hosts in differing_hosts(case).items():
        yield _hosts_differ(hosts, differences)


def _hosts_differ(hosts: Sequence[str], differences: Sequence[Difference]) -> Diagnosis:
    subjects = tuple(each.subject for each in differences)
    lines = [
        f"{host_ranges(hosts)} {'differs' if len(hosts) == 1 else 'differ'} from the other hosts",
        *(f"{each.subject} is {each.value}, and {each.usual} on {each.usual_on}" for each in differences),
    ]
    fix = None
    if subjects == (MTU,):
        fix = f"as root on {host_ranges(hosts)}: ip link set INTERFACE mtu {differences[0].usual}"
    elif subjects == (GPU_COUNT,):
        fix = f"compare nvidia-smi -L and lspci on {host_ranges(hosts)}: a GPU may be missing"
    impact = Impact.NONE if subjects == (MEMLOCK,) else Impact.STOPS  # where that limit matters, limits.py says so
    found = diagnosis("hosts-differ", "hosts", INFERRED, lines, fix, impact=impact, hosts=hosts)
    return replace(found, differs_in=subjects)
