"""The port that the job will listen on."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.node import BusyPort
from launchcheck.model.plan import Port, Rank
from launchcheck.rules.diagnosis import Diagnosis, certain_if, diagnosis, fact


def findings(case: Case) -> Iterator[Diagnosis]:
    port = case.plan.port
    if port is None:
        return
    for node, ranks in case.hosts:
        for busy in node.busy_ports:
            if busy.number == port.number:
                yield _taken(case, port, busy, ranks[0])


def _taken(case: Case, port: Port, busy: BusyPort, rank: Rank) -> Diagnosis:
    traits = case.plan.traits
    fixes = [port.option.format(busy.free_instead or port.number + 1)]
    if traits.free_port_flag and len(case.plan.hosts) == 1:
        fixes.append(f"{traits.free_port_flag}, which takes a free port")
    launcher_listens = not (traits.only_passes_port_on or port.only_passed_on)
    return diagnosis(
        "port-in-use",
        "command",
        certain_if(port.certain),
        [fact("port {port} ({origin}) is taken on {hosts}", port=port.number, origin=port.origin)],
        fixes,
        doubt=None if launcher_listens or case.meets_at_the_launchers_port else "the job is not seen to listen there",
        details=[busy.holder and f"{busy.holder} listens on it."],
        ranks=[rank.rank],
        hosts=[rank.host],
    )
