"""The hosts and links that make a working job slow, as trials of pairs show them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.isolation import Isolation
from launchcheck.model.enums import PairStatus
from launchcheck.model.report import Pair
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis
from launchcheck.rules.network.isolation import bad_links
from launchcheck.rules.relaunch import without_hosts


def slow_parts(case: Case, impact: Impact) -> Iterator[Diagnosis]:
    isolation = Isolation(case)
    pairing = isolation.of_hosts(by_speed=True)
    slow = [pair for pair in isolation.pairs() if pair.status != PairStatus.PASS]
    if hosts := pairing.bad:
        own = [pair for pair in slow if any(host in hosts for host in pair.hosts)]
        lines = [f"every pair with {host_ranges(hosts)} is slow", _figures(own, isolation)]
        fixes = [f"have the network link of {host_ranges(hosts)} examined", *without_hosts(case.plan, hosts)]
        yield diagnosis("slow-host", "pairs", OBSERVED, lines, fixes, impact=impact, hosts=hosts)
    for links in bad_links(pairing):
        own = [pair for pair in slow if all(host in links.ends for host in pair.hosts)]
        lines = [f"{links.subject} slow", _figures(own, isolation)]
        fixes = ["have that link examined", *without_hosts(case.plan, links.dropped)]
        found = diagnosis("low-bandwidth", "pairs", OBSERVED, lines, fixes, impact=impact, hosts=links.ends)
        yield replace(found, links=links.links)


def _figures(pairs: Sequence[Pair], isolation: Isolation) -> str:
    shown = [
        f"{' ↔ '.join(pair.hosts)}: " + (f"{pair.busbw_gbps:.3g} GB/s" if pair.busbw_gbps else "fails")
        for pair in pairs[:4]
    ]
    return "    ".join(shown) + f"\nThe other pairs reach about {isolation.usual_gbps:.3g} GB/s."
