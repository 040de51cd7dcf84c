"""The port that the job will listen on."""

from collections.abc import Iterator

from launchcheck.model.report import Finding
from launchcheck.rules.case import Case
from launchcheck.rules.findings import finding


def findings(case: Case) -> Iterator[Finding]:
    port = case.plan.port
    for node, ranks in case.hosts if port else ():
        for busy in node.busy_ports:
            if port and busy.number == port.number:
                lines = [
                    f"port {port.number} ({port.origin}) is taken on {node.host}",
                    busy.holder and f"{busy.holder} listens on it.",
                ]
                fixes = [port.option.format(busy.free_instead or port.number + 1)]
                if case.plan.launcher == "torchrun" and len(case.plan.hosts) == 1:
                    fixes.append("--standalone, which takes a free port")
                yield finding(
                    "port-in-use",
                    "command",
                    lines,
                    "\n".join(fixes),
                    certain=port.certain,
                    ranks=[ranks[0].rank],
                    hosts=[node.host],
                )
