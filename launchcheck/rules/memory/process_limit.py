"""A trial that failed close to `ulimit -u`."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.rules.diagnosis import Citation, Diagnosis, Line, incomplete

# How launchers and libraries fail when they cannot start a process or a thread. Few of them say that this is why.
_LIKE_A_REFUSED_THREAD = (
    "rank-crashed", "rendezvous-timeout", "collective-timeout", "launcher-failed", "import-failed",
    "horovod-build-missing", "ssh-failed",
)  # fmt: skip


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
