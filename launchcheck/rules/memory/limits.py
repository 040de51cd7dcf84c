"""A small /dev/shm, and low limits on locked memory and on processes. None has a fixed need, so each is only a suspicion."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.model.enums import Device
from launchcheck.model.words import MIB, size
from launchcheck.rules.diagnosis import (
    INFERRED,
    Citation,
    Diagnosis,
    Line,
    diagnosis,
    fact,
    incomplete,
)

_LEAST_SHM_BYTES = 256 * MIB
_LEAST_MEMLOCK_BYTES = 1024 * MIB
# How launchers and libraries fail when they cannot start a process or a thread. Few of them say that this is why.
_LIKE_A_REFUSED_THREAD = (
    "rank-crashed", "rendezvous-timeout", "collective-timeout", "launcher-failed", "import-failed",
    "horovod-build-missing", "ssh-failed",
)  # fmt: skip


def suspects(case: Case) -> Iterator[Diagnosis]:
    several_hosts = len(case.plan.hosts) > 1
    for node, ranks in () if case.request.inventory else case.hosts:
        shm, memlock = node.memory.shm_bytes, node.memory.memlock_bytes
        if (
            shm is not None
            and shm < _LEAST_SHM_BYTES
            and (several_hosts or (case.device == Device.CUDA and len(ranks) > 1))
        ):
            lines: list[Line] = [
                fact("/dev/shm has {free} free on {hosts}", free=size(round(shm / MIB) * MIB)),
                "NCCL, MPI and torch's data loaders keep their buffers there.",
            ]
            yield diagnosis("shm-too-small", "memory", INFERRED, lines, hosts=[node.host])
        fabric = next((port.kind for port in node.fabrics if port.active), None)
        if several_hosts and fabric and memlock is not None and memlock < _LEAST_MEMLOCK_BYTES:
            lines = [
                fact(
                    "a process on {hosts} may lock {most}, and {fabric} pins its buffers",
                    most=size(memlock),
                    fabric=fabric,
                )
            ]
            yield diagnosis("memlock-limit", "memory", INFERRED, lines, hosts=[node.host])


def allowing_for_the_process_limit(case: Case, found: Sequence[Diagnosis]) -> Iterator[Diagnosis]:
    """Close to `ulimit -u` a trial can fail where the job will not, as launchcheck's own processes count too."""
    limit = next((trial.process_limit for trial in case.evidence.trials if trial.process_limit), None)
    for each in found:
        if limit and each.code in _LIKE_A_REFUSED_THREAD and (each.stage or each.check in ("ranks", "rehearsal")):
            lines: list[Line] = [
                f"the trial failed close to ulimit -u {limit}, which counts launchcheck's own processes too",
                Citation("", each),
            ]
            fix = "raise ulimit -u, or use --engine direct, which starts the fewest"
            yield incomplete(each.check, lines, fix, hosts=each.hosts, stage=each.stage)
        else:
            yield each
