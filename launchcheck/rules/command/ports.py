"""The port that the job will listen on."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.rules.diagnosis import (
    Diagnosis,
    certain_if,
    diagnosis,
    fact,
)


def findings(case: Case) -> Iterator[Diagnosis]:
    port = case.plan.port
    is_the_launchers = not (case.plan.traits.only_passes_port_on or (port and port.only_passed_on))
    for node, ranks in case.hosts if port else ():
        for busy in node.busy_ports:
            if port and busy.number == port.number:
                headline = fact("port {port} ({origin}) is taken on {hosts}", port=port.number, origin=port.origin)
                fixes = [port.option.format(busy.free_instead or port.number + 1)]
                if case.plan.traits.free_port_flag and len(case.plan.hosts) == 1:
                    fixes.append(f"{case.plan.traits.free_port_flag}, which takes a free port")
                yield diagnosis(
                    "port-in-use",
                    "command",
                    certain_if(port.certain),
                    [headline],
                    fixes,
                    doubt=None if is_the_launchers or case.uses_torch_group else "the job is not seen to listen there",
                    details=[busy.holder and f"{busy.holder} listens on it."],
                    ranks=[ranks[0].rank],
                    hosts=[node.host],
                )
