"""Which trials would find the part at fault when the job's own has failed or is slow. A pure function."""

from collections.abc import Sequence

from launchcheck.analysis.bandwidth import collective_stage, looks_slow
from launchcheck.analysis.case import Case
from launchcheck.analysis.isolation import Isolation, outcome
from launchcheck.model.enums import Level, Purpose
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial, TrialSpec
from launchcheck.rules.ranks.causes import wants_isolation
from launchcheck.strategy.subsets import Subsets
from launchcheck.strategy.workarounds import RDMA_OFF, Changes, transports_off, ways_to_keep_rdma

_MOST_GPU_PAIRS_FAILING = 3


class _Planner:
    def __init__(self, case: Case, job: TrialSpec) -> None:
        self._case, self._job, self._isolation = case, job, Isolation(case)
        subsets = Subsets(case, job)
        self._ranks, self._trial = subsets.ranks, subsets.trial

    def each_host(self) -> list[TrialSpec]:
        if len(self._ranks) == 1 or self._isolation.trials[Purpose.HOST]:
            return []
        return [self._trial(Purpose.HOST, ranks) for ranks in self._ranks.values() if len(ranks) > 1]

    def host_pairs(self, by_speed: bool) -> list[TrialSpec]:
        every_pair = self._case.request.level == Level.FULL
        if len(self._ranks) < 3 or (self._isolation.failing_alone and not every_pair):
            return []
        pairs = self._isolation.of_hosts(by_speed).next_round(every_pair)
        return [self._trial(Purpose.HOST_PAIR, self._ranks[one] + self._ranks[other]) for one, other in pairs]

    def retry(self) -> list[TrialSpec]:
        """On the fewest ranks that fail."""
        isolation, job = self._isolation, self._case.trial
        if self._case.torch_backend != "nccl" or job is None:
            return []
        if cure := isolation.cure:
            if isolation.repeat is None:
                return [self._trial(Purpose.RETRY, cure.members)]
            is_rdma = isolation.repeat is False and cure.changes == RDMA_OFF
            return self._next_of(ways_to_keep_rdma(self._case, cure.hosts), cure.members) if is_rdma else []
        failed = [
            trial
            for trial in (*isolation.trials[Purpose.HOST], *isolation.trials[Purpose.HOST_PAIR])
            if not outcome(trial)
        ]
        smallest: Trial = min([*failed, job], key=lambda trial: len(trial.ranks))
        members = smallest.members or range(len(smallest.ranks))
        return self._next_of(transports_off(self._case, smallest.hosts), members)

    def _next_of(self, candidates: Sequence[Changes], members: Sequence[int]) -> list[TrialSpec]:
        """The first that has not been tried, and that the job does not set already."""
        tried = [trial.changes for trial in self._isolation.trials[Purpose.RETRY]]
        first = self._job.config.ranks[members[0]]
        for changes in candidates:
            is_a_change = any(self._case.plan.variable(first, name) != value for name, value in changes.items())
            if is_a_change and changes not in tried:
                return [self._trial(Purpose.RETRY, members, changes)]
        return []

    def gpu_pairs(self) -> list[TrialSpec]:
        """One pair at a time on each failing host."""
        specs = []
        for host in self._ranks if len(self._ranks) == 1 else self._isolation.failing_alone:
            pairing = self._isolation.of_gpus(self._ranks[host])
            hopeless = not pairing.good and len(pairing.failed) >= _MOST_GPU_PAIRS_FAILING
            if (
                self._case.torch_backend == "nccl"
                and not self._isolation.repeat
                and len(self._ranks[host]) > 2
                and not (hopeless or pairing.bad or pairing.links)
            ):
                specs += [self._trial(Purpose.GPU_PAIR, pair) for pair in pairing.next_round()[:1]]
        return specs


def isolating_trials(case: Case, job: TrialSpec) -> list[TrialSpec]:
    """One round: no two of them share a host."""
    is_a_lone_task = case.plan.task_of and case.evidence.copies == 1
    went_astray = any(trial.members and outcome(trial) is None for trial in case.evidence.trials)
    if case.trial is None or is_a_lone_task or went_astray:
        return []
    if wants_isolation(case):
        planner = _Planner(case, job)
        return planner.each_host() or planner.host_pairs(by_speed=False) or planner.retry() or planner.gpu_pairs()
    return _Planner(case, job).host_pairs(by_speed=True) if _wants_pairs_timed(case, case.trial) else []


def _wants_pairs_timed(case: Case, trial: Trial) -> bool:
    was_timed = trial.passed(collective_stage(case, Stage.BANDWIDTH)) and case.plan.uses("torch")
    return case.can_pair_hosts and was_timed and (case.request.level == Level.FULL or looks_slow(case))
