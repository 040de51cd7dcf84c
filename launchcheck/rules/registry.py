"""Every rule that judges a launch. A rule is a pure function of the case."""

from collections.abc import Callable, Iterable

from launchcheck.analysis.case import Case
from launchcheck.model.report import Check
from launchcheck.rules.command import ports, words
from launchcheck.rules.devices import health, mapping
from launchcheck.rules.diagnosis import Diagnosis
from launchcheck.rules.memory import capacity
from launchcheck.rules.network import bandwidth, differences, history, hosts, isolation, links, transports
from launchcheck.rules.program import data, imports, rehearsal, source, workers
from launchcheck.rules.ranks import causes, collectives, crashes
from launchcheck.rules.software import architectures, builds, horovod_and_mpi

# What is wrong. Findings are sorted by severity, then by their code's priority in the catalog, and then as here.
FINDING_RULES: tuple[Callable[[Case], Iterable[Diagnosis]], ...] = (
    words.findings,
    ports.findings,
    hosts.findings,
    links.findings,
    imports.findings,
    health.findings,
    mapping.findings,
    source.findings,
    workers.findings,
    data.findings,
    architectures.findings,
    builds.findings,
    capacity.findings,
    causes.findings,
    differences.findings,
    horovod_and_mpi.findings,
    transports.findings,
    bandwidth.findings,
    history.findings,
    rehearsal.findings,
)

# What was checked: the lines of a report, as they stand before the findings are counted against them.
CHECK_RULES: tuple[Callable[[Case], Iterable[Check]], ...] = (
    words.checks,
    hosts.checks,
    links.checks,
    imports.checks,
    health.checks,
    mapping.checks,
    source.checks,
    workers.checks,
    architectures.checks,
    capacity.checks,
    crashes.checks,
    horovod_and_mpi.checks,
    collectives.checks,
    bandwidth.checks,
    isolation.checks,
    rehearsal.checks,
)
