"""Trials of some of the job's ranks, which their hosts' agents fork without the launcher."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import working
from launchcheck.model.enums import Purpose
from launchcheck.model.stages import Stage
from launchcheck.model.trial import TrialSpec

_IN_ISOLATION = tuple(stage for stage in Stage if stage.info.in_isolation)
_PATIENCE_S = {"gloo": 6.0, "nccl": 21.0}  # NCCL is silent while it starts


class Subsets:
    def __init__(self, case: Case, job: TrialSpec) -> None:
        self._case, self._job, self._addresses = case, job, working(case)
        self.ranks: dict[str, list[int]] = {}  # by host
        for rank in job.config.ranks:
            self.ranks.setdefault(rank.host, []).append(rank.rank)

    def ranks_on(self, hosts: Iterable[str]) -> list[int]:
        return [rank for host in hosts for rank in self.ranks[host]]

    def trial(
        self,
        purpose: Purpose,
        members: Sequence[int],
        changes: Mapping[str, str] | None = None,
        stages: tuple[Stage, ...] = _IN_ISOLATION,
        thorough: bool = False,
    ) -> TrialSpec:
        """These ranks as a group of their own."""
        config, plan = self._job.config, self._case.plan
        ranks = [replace(config.ranks[member], rank=number) for number, member in enumerate(sorted(members))]
        ordinals = [config.ordinals[member] for member in sorted(members)]
        # Slurm may show each task one GPU, as GPU 0. An agent sees all of its host's, unless it is itself in a task.
        if plan.binds_gpus and self._case.evidence.copies == 1:
            ordinals = [rank.local_rank for rank in ranks]
            ranks = [
                replace(rank, env={name: value for name, value in rank.env.items() if "VISIBLE" not in name})
                for rank in ranks
            ]
        hosts = list(dict.fromkeys(rank.host for rank in ranks))
        return replace(
            self._job,
            purpose=purpose,
            config=replace(
                config,
                stages=stages,
                ranks=tuple(ranks),
                size=len(ranks),
                ordinals=tuple(ordinals),
                thorough=thorough,
                timed_stack=None,
            ),
            launcher_argv=(),
            members=tuple(sorted(members)),
            changes=dict(changes or {}),
            host_variables={host: self._job.host_variables.get(host, {}) for host in hosts},
            store_address=self._addresses.get(hosts[0], (None, hosts[0]))[1] if len(hosts) > 1 else None,
            patience_s=None if purpose.has_no_group else _PATIENCE_S[self._case.torch_backend],
            doubts_launcher=False,
        )
