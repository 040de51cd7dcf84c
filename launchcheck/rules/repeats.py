"""One fault is one finding, however often it is met."""

import re
from collections.abc import Sequence

from launchcheck.model.records import replace
from launchcheck.model.report import Finding
from launchcheck.model.words import host_ranges


def across_hosts(found: Sequence[Finding]) -> list[Finding]:
    """Merges findings that differ only in their host and their ranks' numbers."""
    groups: dict[object, list[Finding]] = {}
    for position, each in enumerate(found):
        text = (
            re.sub(r"[Rr]anks? [-\d, ]+", "", each.message.replace(each.hosts[0], ""))
            if len(each.hosts) == 1
            else position
        )
        groups.setdefault((each.code, each.severity, each.check, text), []).append(each)
    return [_merged(group) for group in groups.values()]


def _merged(group: list[Finding]) -> Finding:
    hosts = tuple(dict.fromkeys(host for each in group for host in each.hosts))
    if len(group) == 1:
        return group[0]
    message = group[0].message + (f"\nThe same holds on {host_ranges(hosts[1:])}." if hosts[1:] else "")
    return replace(
        group[0], message=message, hosts=hosts, ranks=tuple(sorted({rank for each in group for rank in each.ranks}))
    )


def without_echoes(found: Sequence[Finding]) -> list[Finding]:
    """Of a fault that is both predicted and seen in the probe, keeps the more certain finding, else the prediction."""
    by_code: dict[str, dict[object, list[Finding]]] = {}
    for each in found:
        by_code.setdefault(each.code, {}).setdefault((each.check, each.stage), []).append(each)

    def is_echo(one: Finding) -> bool:
        return one.code != "check-incomplete" and any(
            (other.severity == "error", other.stage is None) > (one.severity == "error", one.stage is None)
            and (not one.hosts or not other.hosts or not set(one.hosts).isdisjoint(other.hosts))
            for where, others in by_code[one.code].items()
            if where != (one.check, one.stage)
            for other in others
        )

    return [each for each in found if not is_echo(each)]
