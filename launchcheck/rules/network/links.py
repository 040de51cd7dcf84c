"""Interfaces, names, links and the master: what stands between the ranks of different hosts."""

from collections import Counter
from collections.abc import Iterator, Sequence

from launchcheck.analysis import interfaces
from launchcheck.analysis.case import Case
from launchcheck.model.enums import CheckStatus
from launchcheck.model.network import STALLED, FailedConnection
from launchcheck.model.node import NodeFacts, is_loopback
from launchcheck.model.plan import Rank
from launchcheck.model.report import Check
from launchcheck.model.words import count, host_ranges, listed
from launchcheck.rules.diagnosis import (
    CERTAIN,
    INFERRED,
    Diagnosis,
    Impact,
    Line,
    certain_if,
    diagnosis,
    fact,
)
from launchcheck.rules.relaunch import WHICH_END, without_hosts

_MOST_LINKS_APART = 3


def checks(case: Case) -> Iterator[Check]:
    survey = case.evidence.survey
    if survey and survey.tried:
        names = listed(sorted({name for name, _ in interfaces.working(case).values()}))
        hosts = len(case.hosts)
        whole = survey.tried >= hosts * (hosts - 1)
        yield Check(
            "network",
            CheckStatus.PASS,
            f"{'every pair connects' if whole else f'{survey.tried} calls connect'} on {names}",
        )


def suspects(case: Case) -> Iterator[Diagnosis]:
    """What is only inferred here becomes observed if the ranks then fail to meet."""
    for node, ranks in case.hosts:
        yield from _own_name(case, node, ranks[0])
    misses = case.evidence.survey.misses if case.evidence.survey else ()
    wrong_way = list(_wrong_interface(case, [miss for miss in misses if miss.instead]))
    dead = list(_dead_links(case, [miss for miss in misses if not miss.instead]))
    yield from dead + wrong_way
    if not dead:
        yield from _master(case)


def findings(case: Case) -> Iterator[Diagnosis]:
    """Settings that select no interface."""
    empty: dict[tuple[str, bool, str | None], list[NodeFacts]] = {}
    for node, ranks in case.hosts:
        for choice in interfaces.stated_choices(case, node, ranks[0]) if node.interfaces else ():
            if not choice.interfaces:
                empty.setdefault((choice.source, choice.binds, choice.variable), []).append(node)
    for (source, binds, variable), nodes in empty.items():
        hosts = [node.host for node in nodes]
        lines = [
            f"{source} selects no interface on {host_ranges(hosts)}",
            f"{hosts[0]} has {listed([each.name for each in nodes[0].interfaces or ()])}.",
        ]
        basis = certain_if(len(case.plan.ranks) > 1 and not (case.request.inventory or case.plan.left_out))
        doubt = None if binds else "this job is not seen to depend on it"
        if variable and case.plan.program and case.plan.program.gap:
            basis = INFERRED  # the trial will tell, unless the program changes the variable
        yield diagnosis(
            "network-interface", "network", basis, lines, _setting(case, variable, source), doubt=doubt, hosts=hosts
        )


def _setting(case: Case, variable: str | None, source: str) -> str:
    """The setting that names an interface that works on every host."""
    reached = interfaces.working(case)
    names = ",".join(dict.fromkeys(name for name, _ in reached.values())) or "lo"
    if source.startswith("--"):
        return f"--network-interface {names}"
    variable = variable or interfaces.obeyed_variable(case) or interfaces.GLOO
    if variable == interfaces.GLOO and "," in names:
        return f"set {variable} on each host: " + listed([f"{name} on {host}" for host, (name, _) in reached.items()])
    remote = case.plan.remote
    forward = f", and {remote.forward_option.format(variable)}" if remote and not remote.passes(variable) else ""
    return f"export {variable}={names}{forward}"


def _own_name(case: Case, node: NodeFacts, rank: Rank) -> Iterator[Diagnosis]:
    """Gloo gives its peers the address of the host's own name, and loopback's if the name has none."""
    if node.name_address is None or (node.name_address and not is_loopback(node.name_address)):
        return
    if len({each.interfaces for each, _ in case.hosts}) < 2 or case.plan.variable(rank, interfaces.GLOO):
        return
    binds = interfaces.obeyed_variable(case) == interfaces.GLOO
    lines: list[Line] = [
        fact("the name of {hosts} resolves to {address} on that host", address=node.name_address or "nothing"),
        "Gloo would tell the other hosts to call it on loopback.",
    ]
    yield diagnosis(
        "network-interface",
        "network",
        CERTAIN,
        lines,
        [_setting(case, interfaces.GLOO, ""), "give the name the host's real address in its /etc/hosts"],
        impact=Impact.STOPS if case.torch_backend == "gloo" else Impact.NONE,
        doubt=case.plan.left_out if binds else "the job is not seen to use torch's Gloo",
        hosts=[node.host],
    )


def _wrong_interface(case: Case, misses: Sequence[FailedConnection]) -> Iterator[Diagnosis]:
    callers = Counter(miss.target for miss in misses)
    groups: dict[tuple[str, str, str | None], list[tuple[interfaces.Choice, str]]] = {}
    for node, ranks in case.hosts:
        choice = interfaces.choice_on(case, node, ranks[0])
        if callers[node.host] and (choice.binds or choice.variable):
            groups.setdefault((choice.interfaces[0].name, choice.source, choice.variable), []).append(
                (choice, node.host)
            )
    for (name, source, variable), chosen in groups.items():
        hosts = [host for _, host in chosen]
        miss = next(miss for miss in misses if miss.target == hosts[0])
        no_peer = all(callers[host] == len(case.hosts) - 1 for host in hosts)
        certain = no_peer and all(choice.binds and len(choice.interfaces) == 1 for choice, _ in chosen)
        lines = [
            f"{name} on {host_ranges(hosts)} {'reaches no peer' if no_peer else 'does not reach every peer'}, and it is {source}"
            if source[0].isalpha() and not variable
            else f"{source} selects {name} on {host_ranges(hosts)}, which {'reaches no peer' if no_peer else 'does not reach every peer'}",
            f"{miss.source} → {miss.target} at {miss.address}: {miss.error}. On {miss.instead} it works.",
        ]
        yield diagnosis(
            "network-interface", "network", certain_if(certain), lines, _setting(case, variable, source), hosts=hosts
        )


def _dead_links(case: Case, misses: Sequence[FailedConnection]) -> Iterator[Diagnosis]:
    """First the hosts that nobody reaches or that reach nobody, then the links that remain."""
    peers = len(case.hosts) - 1
    callers, callees = Counter(miss.target for miss in misses), Counter(miss.source for miss in misses)
    hosts = [node.host for node, _ in case.hosts if peers > 1 and callers[node.host] == peers]
    hosts = hosts or [node.host for node, _ in case.hosts if peers > 1 and callees[node.host] == peers]
    of_hosts = [miss for miss in misses if miss.source in hosts or miss.target in hosts]
    if hosts:
        headline = (
            f"no other host can connect to {host_ranges(hosts)}"
            if callers[hosts[0]] == peers
            else f"{host_ranges(hosts)} can connect to no other host"
        )
        yield _cut(case, headline, of_hosts, hosts, hosts)
    links: dict[frozenset[str], list[FailedConnection]] = {}
    for miss in misses:
        if miss.source not in hosts and miss.target not in hosts:
            links.setdefault(frozenset((miss.source, miss.target)), []).append(miss)
    if len(links) > _MOST_LINKS_APART:
        ends = sorted({host for link in links for host in link})
        yield _cut(
            case,
            f"{count(len(links), 'link')} among {host_ranges(ends)} carry nothing",
            [each[0] for each in links.values()],
            ends,
            [],
        )
        return
    for link, own in links.items():
        ends = [host for host in case.plan.hosts if host in link]
        remark = WHICH_END if peers == 1 else "Both reach the other hosts."
        yield _cut(case, f"the link between {listed(ends)} is down", own, ends, ends[-1:] * (peers > 1), remark)


def _cut(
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
    code = "collective-timeout" if stalled else "rendezvous-timeout"
    return diagnosis(
        code, "network", certain_if(certain), lines, [fix, *without_hosts(case.plan, dropped)], hosts=hosts
    )


def _master(case: Case) -> Iterator[Diagnosis]:
    master, survey = case.plan.master, case.evidence.survey
    if master is None or survey is None:
        return
    home = survey.master_host or case.plan.hosts[0]
    basis = certain_if(master.certain and (not case.plan.traits.only_passes_port_on or case.uses_torch_group))
    if survey.master_busy and master.exclusive:
        lines = [f"the master's port {master.port} is taken on {home}"]
        yield diagnosis("port-in-use", "network", basis, lines, "pick another master port", hosts=[home])
    if not survey.master_calls:
        return
    first, hosts = survey.master_calls[0], [call.host for call in survey.master_calls]
    name = master.address or first.address
    node = case.evidence.node(home)
    right = [
        address
        for each in (node.interfaces or () if node else ())
        for address in each.addresses
        if not each.is_loopback
    ]
    fix = f"give {interfaces.working(case).get(home, (home, home))[1]}, the address of {home}, as the master's"
    if first.address is None:
        cause = f"The name {name} does not resolve there."
    elif is_loopback(first.address):
        cause = f"There {name} is {first.address}, the host itself."
    elif first.address in right and all(call.address in right for call in survey.master_calls):
        cause = f"{first.host} → {first.address}:{master.port}: {first.error}. The hosts connect on other ports."
        fix = (
            f"open port {master.port} on {home}, or pick another master port\n{fix}"
            if first.address not in fix
            else f"open port {master.port} on {home}, or pick another master port"
        )
    else:
        cause = f"{first.host} → {first.address}:{master.port}: {first.error}. That is no address of {home}'s."
    everyone = len(hosts) >= len(case.hosts) - 1 > 1 or home in hosts
    lines = [f"{host_ranges(hosts)} cannot reach the master at {name}:{master.port}", cause]
    yield diagnosis("rendezvous-timeout", "network", basis, lines, fix, hosts=[home] if everyone else hosts)
