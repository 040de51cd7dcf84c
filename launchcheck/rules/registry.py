"""Every rule that judges a launch. A rule is a pure function of the case."""

from collections.abc import Callable, Iterable

from launchcheck.analysis.case import Case
from launchcheck.model.report import Check
from launchcheck.rules.cluster import trials
from launchcheck.rules.command import any_command, coverage, mistakes, ports, ray_cluster
from launchcheck.rules.container import options, start
from launchcheck.rules.devices import burn, health, mapping, shared_gpu, speed
from launchcheck.rules.diagnosis import Diagnosis
from launchcheck.rules.memory import capacity, gpu_memory, host_memory, server
from launchcheck.rules.network import bandwidth, forwarding, history, hosts, interfaces, isolation, links, transports
from launchcheck.rules.program import (
    arguments,
    data,
    device_choice,
    environment,
    imports,
    lightning,
    missing_on_hosts,
    sizes,
    source,
    workers,
)
from launchcheck.rules.ranks import causes, collectives, crashes
from launchcheck.rules.rehearsal import outcome
from launchcheck.rules.software import (
    architectures,
    builds,
    cpu_instructions,
    cpu_only_torch,
    horovod_and_mpi,
    jax,
    known_bad,
    runtimes,
    toolchain,
)
from launchcheck.rules.storage import hangs, hub, outputs
from launchcheck.rules.watch import watched

# What is wrong. Findings are sorted by severity, then by their code's priority in the catalog, and then as here.
FINDING_RULES: tuple[Callable[[Case], Iterable[Diagnosis]], ...] = (
    mistakes.findings,
    start.findings,
    coverage.findings,
    options.findings,
    ray_cluster.findings,
    any_command.findings,
    ports.findings,
    hosts.findings,
    missing_on_hosts.findings,
    interfaces.findings,
    imports.findings,
    environment.findings,
    health.findings,
    mapping.findings,
    shared_gpu.findings,
    source.findings,
    arguments.findings,
    sizes.findings,
    lightning.findings,
    device_choice.findings,
    workers.findings,
    data.findings,
    hangs.findings,
    outputs.findings,
    hub.findings,
    toolchain.findings,
    cpu_only_torch.findings,
    architectures.findings,
    cpu_instructions.findings,
    runtimes.findings,
    known_bad.findings,
    builds.findings,
    host_memory.findings,
    server.findings,
    gpu_memory.findings,
    causes.findings,  # runs the rules whose findings depend on how the trial ended: crashes, hangs, dead links, …
    trials.findings,
    burn.findings,
    speed.findings,
    forwarding.findings,
    horovod_and_mpi.findings,
    jax.findings,
    transports.findings,
    bandwidth.findings,
    history.findings,
    outcome.findings,
)

# What was checked: the lines of a report, as they stand before the findings are counted against them.
# Of two with the same name, the later one counts.
CHECK_RULES: tuple[Callable[[Case], Iterable[Check]], ...] = (
    coverage.checks,
    start.checks,
    hosts.checks,
    links.checks,
    imports.checks,
    health.checks,
    mapping.checks,
    source.checks,
    sizes.checks,
    outputs.checks,
    workers.checks,
    architectures.checks,
    capacity.checks,
    crashes.checks,
    horovod_and_mpi.checks,
    speed.checks,
    burn.checks,
    collectives.checks,
    bandwidth.checks,
    isolation.checks,
    trials.checks,
    outcome.checks,
    jax.checks,
    server.checks,
    ray_cluster.checks,
    any_command.checks,
    watched.checks,
)
