"""Which network interface the job would use on a host. Source for Gloo: torch's ProcessGroupGloo."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.analysis import nccl_interface as nccl
from launchcheck.analysis.case import Case
from launchcheck.analysis.group import variables_doubt
from launchcheck.model.enums import Device
from launchcheck.model.network import FailedConnection
from launchcheck.model.node import Interface, NodeFacts
from launchcheck.model.plan import UNKNOWN, Rank

NCCL, GLOO = nccl.IFNAME, "GLOO_SOCKET_IFNAME"
_LAST_RESORTS = ("docker", "lo", "virbr")  # beginnings of names, the worst last
_MOST_ALTERNATIVES = 6


class Choice(NamedTuple):
    interfaces: Sequence[Interface]  # none when the setting selects nothing
    source: str  # in the user's words
    binds: bool  # the job has no other way
    variable: str | None = None  # the one that makes the choice
    by_flag: bool = False  # an option of the launcher's makes it
    without_carrier: tuple[str, ...] = ()  # interfaces that it names, and that NCCL passes over

    @property
    def first(self) -> Interface | None:
        """The one that carries the traffic."""
        return self.interfaces[0] if self.interfaces else None


class Endpoint(NamedTuple):
    name: str  # of the interface
    address: str


def obeyed_variable(case: Case) -> str | None:
    """The variable that picks the job's interface. None where the launcher or MPI finds one by itself."""
    plan, program = case.plan, case.plan.program
    if plan.traits.finds_own_interface or program is None:
        return None
    if case.uses_torch_group:
        return NCCL if case.torch_backend == "nccl" else GLOO
    return NCCL if case.probe_device == Device.CUDA and plan.uses("horovod") and not variables_doubt(plan) else None


def stated_choices(case: Case, node: NodeFacts, rank: Rank) -> Iterator[Choice]:
    """What the command and the variables say. Both libraries pass over a value of one character."""
    interfaces = node.interfaces or ()
    if case.plan.interfaces and case.plan.remote:
        named = [interface for interface in interfaces if interface.name in case.plan.interfaces]
        yield Choice(named, f"--network-interface {','.join(case.plan.interfaces)}", binds=True, by_flag=True)
    yield from _stated_for_nccl(case, node, rank)
    value = case.plan.variable(rank, GLOO) or ""
    if len(value) > 1 and UNKNOWN not in value:
        by_name = {interface.name: interface for interface in interfaces}
        names = value.split(",")  # whole names, and each of them must be there
        selected = [by_name[name] for name in names] if all(name in by_name for name in names) else []
        yield Choice(selected, f"{GLOO}={value}", obeyed_variable(case) == GLOO, GLOO)


def _stated_for_nccl(case: Case, node: NodeFacts, rank: Rank) -> Iterator[Choice]:
    interfaces, binds = node.interfaces or (), obeyed_variable(case) == NCCL
    comm_id, name, family = (nccl.setting(case.plan, node, rank, each) for each in (nccl.COMM_ID, NCCL, nccl.FAMILY))
    in_subnet = nccl.by_subnet(comm_id.value, interfaces)
    if in_subnet is not None:
        yield Choice(in_subnet, str(comm_id), binds, nccl.COMM_ID)
    if len(name.value) > 1 and UNKNOWN not in name.value:
        named = nccl.by_name(name.value, interfaces)
        selected = nccl.usable(named, family.value)
        is_narrowed = selected != nccl.usable(named, "")
        unplugged = tuple(each.name for each in named if not each.has_carrier)
        source = f"{name} with {family}" if is_narrowed else str(name)
        yield Choice(selected, source, binds, NCCL, without_carrier=unplugged)


def _penalty(interface: Interface) -> int:
    """0 for any but a last resort."""
    return next((place for place, prefix in enumerate(_LAST_RESORTS, 1) if interface.name.startswith(prefix)), 0)


def _by_default(case: Case, node: NodeFacts, rank: Rank) -> Choice:
    interfaces, variable = node.interfaces or (), obeyed_variable(case)
    usual = sorted((each for each in interfaces if each.addresses), key=_penalty)
    if variable == NCCL:
        return _nccls_default(case, node, rank)
    named = [each for each in interfaces if node.name_address in each.addresses and not each.is_loopback]
    return Choice((named or usual)[:1], "the address of the host's name", binds=bool(named) and variable == GLOO)


def _nccls_default(case: Case, node: NodeFacts, rank: Rank) -> Choice:
    comm_id, name, family = (nccl.setting(case.plan, node, rank, each) for each in (nccl.COMM_ID, NCCL, nccl.FAMILY))
    usable = nccl.usable(node.interfaces or (), family.value)
    # A peer cannot be told a link-local address, so the survey tries the next best.
    chosen = nccl.by_default([each for each in usable if each.addresses])[:1]
    is_known = nccl.files_were_read(case.plan, node, rank) and not comm_id.value and UNKNOWN not in name.value
    return Choice(chosen, "NCCL's own choice", binds=is_known and chosen == nccl.by_default(usable)[:1])


def choice_on(case: Case, node: NodeFacts, rank: Rank) -> Choice:
    """The one to try: what binds the job, else what the user stated, else the default."""
    stated = [each for each in stated_choices(case, node, rank) if each.interfaces and each.interfaces[0].addresses]
    if obeyed_variable(case) == NCCL:
        stated = [each for each in stated if each.binds]
    return max(stated, key=lambda each: each.binds) if stated else _by_default(case, node, rank)


def addresses_to_try(case: Case) -> dict[str, list[Endpoint]]:
    """By host, with the job's own interface first."""
    holders = Counter(address for node, _ in case.hosts for each in node.interfaces or () for address in each.addresses)
    found = {}
    for node, ranks in case.hosts:
        if chosen := choice_on(case, node, ranks[0]).first:
            others = [each for each in _alternatives(case, node, ranks[0], holders) if each.name != chosen.name]
            found[node.host] = [
                Endpoint(each.name, each.addresses[0]) for each in (chosen, *others[:_MOST_ALTERNATIVES])
            ]
    return found


def _alternatives(case: Case, node: NodeFacts, rank: Rank, holders: Counter[str]) -> list[Interface]:
    """The default first. An address that several hosts have, such as Docker's bridge, leads to none of them."""
    default = [each.name for each in _by_default(case, node, rank).interfaces]
    candidates = sorted(node.interfaces or (), key=lambda each: each.name not in default)
    return [each for each in candidates if each.addresses and not each.is_loopback and holders[each.addresses[0]] == 1]


def failed_connections(case: Case) -> Sequence[FailedConnection]:
    return case.evidence.survey.misses if case.evidence.survey else ()


def working(case: Case) -> dict[str, Endpoint]:
    """Where each host was reached."""
    instead = {miss.target: miss.instead for miss in failed_connections(case) if miss.instead}
    if not instead:  # as is usual. The alternatives take long to work out for thousands of hosts
        chosen = {node.host: choice_on(case, node, ranks[0]).first for node, ranks in case.hosts}
        return {host: Endpoint(each.name, each.addresses[0]) for host, each in chosen.items() if each}
    return {
        host: next((each for each in endpoints if each.name == instead.get(host)), endpoints[0])
        for host, endpoints in addresses_to_try(case).items()
    }


def probe_variables(case: Case) -> dict[str, dict[str, str]]:
    """Where the job finds an interface by itself, the probe is given one that works, so that it fails only if the job would."""
    if obeyed_variable(case):
        return {}
    variable, exactly = (NCCL, "=") if case.torch_backend == "nccl" else (GLOO, "")
    if len(case.plan.hosts) > 1:
        return {host: {variable: exactly + endpoint.name} for host, endpoint in working(case).items()}
    return {
        node.host: {variable: "lo"}
        for node, ranks in case.hosts
        if any(each.variable == variable and not each.interfaces for each in stated_choices(case, node, ranks[0]))
    }
