"""The good and the bad hosts of a cluster check, in forms that other programs read."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from launchcheck.model.errors import InputError
from launchcheck.model.report import HostLists, Report

_MOST_SPELLED = 16


def host_list(hosts: Sequence[str]) -> str:
    """Whole, for --exclude. A few are spelled out, which suits mpirun -H too."""
    if len(hosts) <= _MOST_SPELLED:
        return ",".join(hosts)
    runs_by_prefix: dict[str, list[list[str]]] = {}
    others = []
    for host in hosts:
        if not (match := re.fullmatch(r"(.*\D)([0-9]{1,9})", host)):
            others.append(host)
            continue
        runs = runs_by_prefix.setdefault(match[1], [])
        if runs and match[2] == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = match[2]
        else:
            runs.append([match[2], match[2]])
    ranges = [
        f"{prefix}[{','.join(first if first == last else f'{first}-{last}' for first, last in runs)}]"
        for prefix, runs in runs_by_prefix.items()
    ]
    return ",".join([*ranges, *others])


def list_lines(lists: HostLists) -> Iterator[str]:
    yield f"good hosts ({len(lists.good)}): {host_list(lists.good)}".rstrip()
    yield f"bad hosts ({len(lists.bad)}): {host_list(lists.bad)}".rstrip()
    if lists.undecided:
        yield f"undecided ({len(lists.undecided)}): {host_list(lists.undecided)}"


def as_host_file(report: Report) -> str:
    """The good hosts, as mpirun, horovodrun and deepspeed read them."""
    if report.hosts is None:
        raise InputError("only `launchcheck cluster` writes a .hosts file")
    slots = Counter(rank.host for rank in report.evidence.plan.ranks)
    return "".join(f"{host} slots={slots[host]}\n" for host in report.hosts.good)
