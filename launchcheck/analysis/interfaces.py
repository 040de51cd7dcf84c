"""Which network interface the job would use on a host. Sources: NCCL's src/misc/socket.cc and torch's ProcessGroupGloo."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.group import variables_doubt
from launchcheck.model.enums import Device
from launchcheck.model.network import FailedConnection
from launchcheck.model.node import Interface, NodeFacts
from launchcheck.model.plan import UNKNOWN, Rank

NCCL, GLOO = "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"
_LAST_RESORTS = ("docker", "lo", "virbr")  # beginnings of names, the worst last
_MOST_ALTERNATIVES = 6


class Choice(NamedTuple):
    interfaces: Sequence[Interface]  # none when the setting selects nothing
    source: str  # in the user's words
    binds: bool  # the job has no other way
    variable: str | None = None  # the one that makes the choice
    by_flag: bool = False  # an option of the launcher's makes it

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


def _selected(variable: str, value: str, interfaces: Sequence[Interface]) -> list[Interface]:
    if variable == GLOO:  # whole names, and each of them must be there
        by_name = {interface.name: interface for interface in interfaces}
        names = value.split(",")
        return [by_name[name] for name in names] if all(name in by_name for name in names) else []
    excludes, exact = value.startswith("^"), value.removeprefix("^").startswith("=")
    prefixes = [entry.partition(":")[0] for entry in value.removeprefix("^").removeprefix("=").split(",") if entry]
    return [
        interface
        for interface in interfaces
        if any(interface.name == each if exact else interface.name.startswith(each) for each in prefixes) != excludes
    ]


def stated_choices(case: Case, node: NodeFacts, rank: Rank) -> Iterator[Choice]:
    """What the command and the variables say. Both libraries pass over a value of one character."""
    interfaces = node.interfaces or ()
    if case.plan.interfaces and case.plan.remote:
        named = [interface for interface in interfaces if interface.name in case.plan.interfaces]
        yield Choice(named, f"--network-interface {','.join(case.plan.interfaces)}", binds=True, by_flag=True)
    for variable in (NCCL, GLOO):
        value = case.plan.variable(rank, variable) or ""
        if len(value) > 1 and UNKNOWN not in value:
            binds = variable == obeyed_variable(case)
            yield Choice(_selected(variable, value, interfaces), f"{variable}={value}", binds, variable)


def _penalty(interface: Interface) -> int:
    """0 for any but a last resort."""
    return next((place for place, prefix in enumerate(_LAST_RESORTS, 1) if interface.name.startswith(prefix)), 0)


def _by_default(case: Case, node: NodeFacts) -> Choice:
    interfaces, variable = node.interfaces or (), obeyed_variable(case)
    usual = sorted((each for each in interfaces if each.addresses), key=_penalty)
    if variable == NCCL:
        infiniband = [each for each in usual if each.name.startswith("ib")]
        return Choice((infiniband or usual)[:1], "NCCL's own choice", binds=True)
    named = [each for each in interfaces if node.name_address in each.addresses and not each.is_loopback]
    return Choice((named or usual)[:1], "the address of the host's name", binds=bool(named) and variable == GLOO)


def choice_on(case: Case, node: NodeFacts, rank: Rank) -> Choice:
    """The one to try: what binds the job, else what the user stated, else the default."""
    stated = [each for each in stated_choices(case, node, rank) if each.interfaces and each.interfaces[0].addresses]
    if obeyed_variable(case) == NCCL:
        stated = [each for each in stated if each.binds]
    return max(stated, key=lambda each: each.binds) if stated else _by_default(case, node)


def addresses_to_try(case: Case) -> dict[str, list[Endpoint]]:
    """By host, with the job's own interface first."""
    holders = Counter(address for node, _ in case.hosts for each in node.interfaces or () for address in each.addresses)
    found = {}
    for node, ranks in case.hosts:
        if chosen := choice_on(case, node, ranks[0]).first:
            others = [each for each in _alternatives(case, node, holders) if each != chosen]
            found[node.host] = [
                Endpoint(each.name, each.addresses[0]) for each in (chosen, *others[:_MOST_ALTERNATIVES])
            ]
    return found


def _alternatives(case: Case, node: NodeFacts, holders: Counter[str]) -> list[Interface]:
    """The default first. An address that several hosts have, such as Docker's bridge, leads to none of them."""
    candidates = dict.fromkeys([*_by_default(case, node).interfaces, *(node.interfaces or ())])
    return [each for each in candidates if each.addresses and not each.is_loopback and holders[each.addresses[0]] == 1]


def failed_connections(case: Case) -> Sequence[FailedConnection]:
    return case.evidence.survey.misses if case.evidence.survey else ()


def working(case: Case) -> dict[str, Endpoint]:
    """Where each host was reached."""
    instead = {miss.target: miss.instead for miss in failed_connections(case) if miss.instead}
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
