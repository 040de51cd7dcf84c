"""This host's part of a burn. The kernel's log tells of faults that no rank sees."""

import time
from dataclasses import replace
from typing import Optional

from launchcheck.agent.host.kernel_log import recent_xids
from launchcheck.agent.trial.running import RunningTrial
from launchcheck.model.trial import RankEnvironment, RankResult, Trial, TrialSpec


class RunningBurn(RunningTrial):
    def __init__(self, spec: TrialSpec, environment: RankEnvironment, scratch_name: Optional[str]) -> None:
        super().__init__(spec, environment, scratch_name)
        self._began = time.monotonic()

    def result(self, timed_out: bool) -> Trial:
        trial = super().result(timed_out)
        new = [xid for xid in recent_xids() or () if xid.age_s < time.monotonic() - self._began]

        def with_xids(rank: RankResult) -> RankResult:
            return replace(rank, xids=tuple(xid.number for xid in new if rank.device and xid.pci == rank.device.pci))

        return replace(trial, ranks=tuple(map(with_xids, trial.ranks)))
