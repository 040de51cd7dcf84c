"""The master's port is taken, or some hosts cannot reach it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import working
from launchcheck.model.enums import Basis
from launchcheck.model.network import MasterCall
from launchcheck.model.node import NodeFacts, is_loopback
from launchcheck.model.plan import Master
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import Diagnosis, certain_if, diagnosis


class _Explanation(NamedTuple):
    cause: str
    fix: str


def faults(case: Case) -> Iterator[Diagnosis]:
    master, survey = case.plan.master, case.evidence.survey
    if master is None or survey is None:
        return
    home = survey.master_host or case.plan.hosts[0]
    launcher_listens = not (case.plan.traits.only_passes_port_on or master.only_passed_on)
    basis = certain_if(master.certain and (launcher_listens or case.meets_at_the_launchers_port))
    if survey.master_busy and master.exclusive:
        lines = [f"the master's port {master.port} is taken on {home}"]
        yield diagnosis("port-in-use", "network", basis, lines, "pick another master port", hosts=[home])
    if survey.master_calls:
        yield _unreachable(case, master, home, survey.master_calls, basis)


def _unreachable(case: Case, master: Master, home: str, calls: Sequence[MasterCall], basis: Basis) -> Diagnosis:
    hosts = [call.host for call in calls]
    cause, fix = _explain(case, master, home, calls)
    lines = [
        f"{host_ranges(hosts)} cannot reach the master at {master.address or calls[0].address}:{master.port}",
        cause,
    ]
    is_masters_fault = home in hosts or len(hosts) >= len(case.hosts) - 1 > 1
    return diagnosis("rendezvous-timeout", "network", basis, lines, fix, hosts=[home] if is_masters_fault else hosts)


def _explain(case: Case, master: Master, home: str, calls: Sequence[MasterCall]) -> _Explanation:
    first, endpoint = calls[0], working(case).get(home)
    name = master.address or first.address
    use_address = f"give {endpoint.address if endpoint else home}, the address of {home}, as the master's"
    if first.address is None:
        return _Explanation(f"The name {name} does not resolve there.", use_address)
    if is_loopback(first.address):
        return _Explanation(f"There {name} is {first.address}, the host itself.", use_address)
    attempt = f"{first.host} → {first.address}:{master.port}: {first.error}."
    if not {call.address for call in calls} <= _outside_addresses(case.evidence.node(home)):
        return _Explanation(f"{attempt} That is no address of {home}'s.", use_address)
    fix = f"open port {master.port} on {home}, or pick another master port"
    if first.address not in use_address:
        fix += f"\n{use_address}"
    return _Explanation(f"{attempt} The hosts connect on other ports.", fix)


def _outside_addresses(node: NodeFacts | None) -> set[str]:
    if node is None or node.interfaces is None:
        return set()
    return {address for each in node.interfaces if not each.is_loopback for address in each.addresses}
