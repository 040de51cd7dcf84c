"""Hosts that cannot connect to each other on any interface."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import failed_connections, working
from launchcheck.model.enums import CheckStatus
from launchcheck.model.network import STALLED, FailedConnection
from launchcheck.model.report import Check
from launchcheck.model.words import count, host_ranges, listed
from launchcheck.rules.diagnosis import Diagnosis, certain_if, diagnosis
from launchcheck.rules.relaunch import WHICH_END, without_hosts

_MOST_LINKS_APART = 3


def checks(case: Case) -> Iterator[Check]:
    survey, hosts = case.evidence.survey, len(case.hosts)
    if survey and survey.tried:
        names = listed(sorted({endpoint.name for endpoint in working(case).values()}))
        what = "every pair connects" if survey.tried >= hosts * (hosts - 1) else f"{survey.tried} calls connect"
        if survey.peers_each and survey.tried >= hosts * survey.peers_each:
            what = f"each host connects to {survey.peers_each} others"
        yield Check("network", CheckStatus.PASS, f"{what} on {names}")


def dead_links(case: Case) -> Iterator[Diagnosis]:
    """First the hosts that are cut off from all others, then the links that remain."""
    misses = [miss for miss in failed_connections(case) if not miss.instead]
    if cut_off := _cut_off_hosts(case, misses):
        yield cut_off
        hosts = set(cut_off.hosts)
        misses = [miss for miss in misses if miss.source not in hosts and miss.target not in hosts]
    yield from _single_links(case, misses)


def _cut_off_hosts(case: Case, misses: Sequence[FailedConnection]) -> Diagnosis | None:
    if len(case.hosts) <= 2:
        return None  # either end may be at fault
    if hosts := _once_for_every_peer(case, [miss.target for miss in misses]):
        headline = f"no other host can connect to {host_ranges(hosts)}"
    elif hosts := _once_for_every_peer(case, [miss.source for miss in misses]):
        headline = f"{host_ranges(hosts)} can connect to no other host"
    else:
        return None
    named = set(hosts)
    own = [miss for miss in misses if miss.source in named or miss.target in named]
    return _no_connection(case, headline, own, hosts, dropped=hosts)


def _once_for_every_peer(case: Case, ends: Sequence[str]) -> list[str]:
    """The hosts that occur that often among the ends of failed connections."""
    times, survey = Counter(ends), case.evidence.survey
    peers = (survey and survey.peers_each) or len(case.hosts) - 1
    return [node.host for node, _ in case.hosts if times[node.host] == peers]


def _single_links(case: Case, misses: Sequence[FailedConnection]) -> Iterator[Diagnosis]:
    links: dict[frozenset[str], list[FailedConnection]] = {}
    for miss in misses:
        links.setdefault(frozenset((miss.source, miss.target)), []).append(miss)
    if len(links) > _MOST_LINKS_APART:
        ends = sorted({host for link in links for host in link})
        headline = f"{count(len(links), 'link')} among {host_ranges(ends)} carry nothing"
        found = _no_connection(case, headline, [own[0] for own in links.values()], ends, dropped=[])
        yield replace(found, links=tuple(tuple(sorted(link)) for link in links))
        return
    remark = WHICH_END if len(case.hosts) == 2 else "Both reach the other hosts."
    for link, own in links.items():
        ends = [host for host in case.plan.hosts if host in link]
        dropped = ends[-1:] if len(case.hosts) > 2 else []
        found = _no_connection(case, f"the link between {listed(ends)} is down", own, ends, dropped, remark)
        yield replace(found, links=(tuple(ends),))


def _no_connection(
    case: Case,
    headline: str,
    misses: Sequence[FailedConnection],
    hosts: Sequence[str],
    dropped: Sequence[str],
    remark: str | None = None,
) -> Diagnosis:
    directions = {(miss.source, miss.target) for miss in misses}
    both_ways = any((target, source) in directions for source, target in directions)
    stalled = all(miss.error == STALLED for miss in misses)
    lines = [
        headline,
        *(f"{miss.source} → {miss.target} at {miss.address}: {miss.error}" for miss in misses[:4]),
        remark,
    ]
    fix = (
        "give the hosts and the switches between them one MTU"
        if stalled
        else "open all TCP ports between the job's hosts; if no firewall is in the way, have the link examined"
    )
    # Gloo joins every pair. NCCL and MPI may never use this link, so there the trial decides.
    certain = both_ways and case.torch_backend == "gloo" and case.uses_torch_group
    certain = certain or bool(case.plan.cluster_hosts)  # which must serve every job
    code = "collective-timeout" if stalled else "rendezvous-timeout"
    return diagnosis(
        code, "network", certain_if(certain), lines, [fix, *without_hosts(case.plan, dropped)], hosts=hosts
    )
