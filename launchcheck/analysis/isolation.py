"""What the trials after the job's own have shown: which hosts, GPUs and pairs work, and with which variables."""

from collections.abc import Iterable, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import failed_to_communicate
from launchcheck.analysis.pairing import Pairing
from launchcheck.model.enums import PairStatus, Purpose
from launchcheck.model.measurements import Timing
from launchcheck.model.report import Pair
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial

_SLOW_SHARE = 1 / 3  # of what the better pairs reach
_MOSTLY_SLOW_SHARE = 1 / 5


def outcome(trial: Trial) -> bool | None:
    """Whether its ranks could communicate. None when it ended for a reason that says nothing of that."""
    if trial.passed(Stage.ALLREDUCE) and trial.passed(Stage.BANDWIDTH):
        return True
    return False if failed_to_communicate(trial) and (trial.stalled or not trial.timed_out) else None


def upper_quartile(values: Sequence[float]) -> float:
    return sorted(values)[len(values) * 3 // 4] if values else 0.0


def _busbw_gbps(trial: Trial) -> float:
    """In the best round. A busy host slows some rounds, and a slow link all."""
    best = (Timing(each.size_bytes, each.shortest_s or each.seconds) for each in trial.ranks[0].timings)
    return max((timing.busbw_gbps(len(trial.ranks)) for timing in best), default=0.0)


def _usual_gbps(pairs: Sequence[Trial]) -> float:
    """Where half of the hosts are slow, most pairs are. The hosts' best pairs then show what is right."""
    speeds = [(_busbw_gbps(trial), trial.hosts) for trial in pairs]
    best_by_host = {host: speed for speed, hosts in sorted(speeds) for host in hosts}
    of_pairs, of_hosts = upper_quartile([speed for speed, _ in speeds]), upper_quartile(list(best_by_host.values()))
    return of_hosts if of_pairs < of_hosts * _MOSTLY_SLOW_SHARE else of_pairs


def _conclusive_trials(case: Case) -> dict[Purpose, list[Trial]]:
    purposes = (Purpose.HOST, Purpose.HOST_PAIR, Purpose.GPU_PAIR, Purpose.RETRY)
    trials: dict[Purpose, list[Trial]] = {purpose: [] for purpose in purposes}
    for trial in case.evidence.trials:
        if trial.purpose in trials and outcome(trial) is not None:
            trials[trial.purpose].append(trial)
    return trials


class Isolation:
    def __init__(self, case: Case) -> None:
        self._case = case
        self.trials = _conclusive_trials(case)
        self.failing_alone = [trial.hosts[0] for trial in self.trials[Purpose.HOST] if not outcome(trial)]
        retries = self.trials[Purpose.RETRY]
        # The retry that passed with a setting of NCCL's changed. One that follows another is a smaller change.
        self.cure = next((trial for trial in reversed(retries) if trial.changes and outcome(trial)), None)
        # Whether the same ranks then passed with no change too, which shows that the change was not needed.
        self.repeat = next((outcome(trial) for trial in retries if not trial.changes), None)
        self._pairs = [trial for trial in self.trials[Purpose.HOST_PAIR] if len(trial.hosts) == 2]
        self.usual_gbps = _usual_gbps([trial for trial in self._pairs if outcome(trial)])

    def _status(self, trial: Trial) -> PairStatus:
        if not outcome(trial):
            return PairStatus.FAIL
        return PairStatus.SLOW if _busbw_gbps(trial) < self.usual_gbps * _SLOW_SHARE else PairStatus.PASS

    def of_hosts(
        self, by_speed: bool, among: Sequence[str] | None = None, closed: Iterable[Iterable[str]] = ()
    ) -> Pairing[str]:
        fine = (PairStatus.PASS,) if by_speed else (PairStatus.PASS, PairStatus.SLOW)
        hosts = [host for host in (self._case.plan.hosts if among is None else among) if host not in self.failing_alone]
        # A cluster check names what fails and what is slow side by side.
        trials = [trial for trial in self._pairs if not (by_speed and self._case.plan.cluster_hosts) or outcome(trial)]
        return Pairing(
            hosts, [(trial.hosts[0], trial.hosts[1], self._status(trial) in fine) for trial in trials], closed
        )

    def of_gpus(self, ranks: Sequence[int]) -> Pairing[int]:
        own = [
            trial for trial in self.trials[Purpose.GPU_PAIR] if len(trial.members) == 2 and trial.members[0] in ranks
        ]
        return Pairing(ranks, [(trial.members[0], trial.members[1], bool(outcome(trial))) for trial in own])

    def pairs(self) -> list[Pair]:
        """The better of its tries, for each pair of hosts."""
        best = {trial.hosts: trial for trial in sorted(self._pairs, key=_busbw_gbps)}
        return [Pair(hosts, self._status(trial), _busbw_gbps(trial) or None) for hosts, trial in sorted(best.items())]
