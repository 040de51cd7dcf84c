"""The job would use a network interface that is not there, or that does not reach its peers."""

from collections import Counter
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import (
    GLOO,
    Choice,
    choice_on,
    failed_connections,
    obeyed_variable,
    stated_choices,
    working,
)
from launchcheck.analysis.nccl_interface import COMM_ID
from launchcheck.model.network import FailedConnection
from launchcheck.model.node import NodeFacts, is_loopback
from launchcheck.model.words import host_ranges, listed
from launchcheck.rules.diagnosis import CERTAIN, INFERRED, Diagnosis, Impact, Line, certain_if, diagnosis, fact


def findings(case: Case) -> Iterator[Diagnosis]:
    """Settings that select no interface."""
    nodes_by_choice: dict[Choice, list[NodeFacts]] = {}
    for node, ranks in case.hosts:
        if not node.interfaces:
            continue
        for choice in stated_choices(case, node, ranks[0]):
            if not choice.interfaces:
                nodes_by_choice.setdefault(choice._replace(interfaces=()), []).append(node)
    for choice, nodes in nodes_by_choice.items():
        yield _selects_nothing(case, choice, nodes)


def _selects_nothing(case: Case, choice: Choice, nodes: Sequence[NodeFacts]) -> Diagnosis:
    plan, hosts = case.plan, [node.host for node in nodes]
    lines = [
        f"{choice.source} selects no interface on {host_ranges(hosts)}",
        f"{hosts[0]} has {listed([each.name for each in nodes[0].interfaces or ()])}.",
    ]
    basis = certain_if(len(plan.ranks) > 1 and not (case.request.inventory or plan.left_out))
    if choice.variable and plan.program and plan.program.gap:
        basis = INFERRED  # the program may change the variable
    doubt = None if choice.binds else "this job is not seen to depend on it"
    if choice.without_carrier:
        lines.append(f"There is no carrier on {listed(choice.without_carrier)}.")
        doubt = doubt or "an NCCL before 2.28 would take an interface that has no carrier"
    fix = _working_setting(case, choice.variable, choice.by_flag)
    return diagnosis("network-interface", "network", basis, lines, fix, doubt=doubt, hosts=hosts)


def names_on_loopback(case: Case) -> Iterator[Diagnosis]:
    """Gloo gives its peers the address of the host's own name, and loopback's if the name has none."""
    affected = [
        node for node, ranks in case.hosts if _resolves_to_loopback(node) and not case.plan.variable(ranks[0], GLOO)
    ]
    is_one_machine = len({node.interfaces for node, _ in case.hosts}) < 2  # under several names, with equal addresses
    if not affected or is_one_machine:
        return
    fixes = [_working_setting(case, GLOO), "give the name the host's real address in its /etc/hosts"]
    impact = Impact.STOPS if case.torch_backend == "gloo" else Impact.NONE
    doubt = case.plan.left_out if obeyed_variable(case) == GLOO else "the job is not seen to use torch's Gloo"
    for node in affected:
        lines: list[Line] = [
            fact("the name of {hosts} resolves to {address} on that host", address=node.name_address or "nothing"),
            "Gloo would tell the other hosts to call it on loopback.",
        ]
        yield diagnosis(
            "network-interface", "network", CERTAIN, lines, fixes, impact=impact, doubt=doubt, hosts=[node.host]
        )


def _resolves_to_loopback(node: NodeFacts) -> bool:
    return node.name_address is not None and (not node.name_address or is_loopback(node.name_address))


def wrong_interfaces(case: Case) -> Iterator[Diagnosis]:
    """Hosts that cannot be reached on the job's interface, and can on another."""
    misses = [miss for miss in failed_connections(case) if miss.instead]
    targets = {miss.target for miss in misses}
    groups: dict[object, dict[str, Choice]] = {}
    for node, ranks in case.hosts:
        if node.host not in targets:
            continue
        choice = choice_on(case, node, ranks[0])
        if choice.binds or choice.variable:
            groups.setdefault((choice.interfaces[0].name, choice.source), {})[node.host] = choice
    for choices in groups.values():
        yield _wrong_interface(case, choices, misses)


def _wrong_interface(case: Case, choices: dict[str, Choice], misses: Sequence[FailedConnection]) -> Diagnosis:
    """`choices` is by host, and all have the same source and the same first interface."""
    hosts = list(choices)
    choice, failed_calls = choices[hosts[0]], Counter(miss.target for miss in misses)
    no_peer = all(failed_calls[host] == len(case.hosts) - 1 for host in hosts)
    where = f"{choice.interfaces[0].name} on {host_ranges(hosts)}"
    fault = "reaches no peer" if no_peer else "does not reach every peer"
    if choice.variable or choice.by_flag:
        headline = f"{choice.source} selects {where}, which {fault}"
    else:
        headline = f"{where} {fault}, and it is {choice.source}"
    miss = next(miss for miss in misses if miss.target == hosts[0])
    lines = [headline, f"{miss.source} → {miss.target} at {miss.address}: {miss.error}. On {miss.instead} it works."]
    basis = certain_if(no_peer and all(each.binds and len(each.interfaces) == 1 for each in choices.values()))
    fix = _working_setting(case, choice.variable, choice.by_flag)
    return diagnosis("network-interface", "network", basis, lines, fix, hosts=hosts)


def _working_setting(case: Case, variable: str | None, by_flag: bool = False) -> str:
    """The flag or variable that names an interface that works on every host."""
    reached = working(case)
    names = ",".join(dict.fromkeys(endpoint.name for endpoint in reached.values())) or "lo"
    if by_flag:
        return f"--network-interface {names}"
    if variable == COMM_ID:
        return f"unset {COMM_ID}, or give it the first rank's address on {names}"
    variable = variable or obeyed_variable(case) or GLOO
    if variable == GLOO and "," in names:  # Gloo needs every interface in its list to be there
        return f"set {variable} on each host: " + listed([f"{each.name} on {host}" for host, each in reached.items()])
    remote = case.plan.remote
    forward = f", and {remote.forward_option.format(variable)}" if remote and not remote.passes(variable) else ""
    return f"export {variable}={names}{forward}"
