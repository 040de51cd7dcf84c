"""Decides when a trial is over. The clock is kept here, because torch's own timeout does not bound a hang."""

import time
from collections.abc import Callable, Sequence

from launchcheck.agent.trial.running import LAST_LOOK_S
from launchcheck.model.enums import Purpose
from launchcheck.model.stages import GROUP_STAGES, Stage
from launchcheck.model.trial import Progress, RankProgress, TrialSpec

_GRACE_S = 3.0  # after one rank breaks, for the others to show whether they break too
_STRAGGLERS_S = 15.0  # after one rank of a rehearsal is done, for those that may never take a step
_PATIENCE_SHARE = 3  # a silent group gets at most one part in so many of the time. The rest is for finding the cause


class TrialClock:
    def __init__(self, spec: TrialSpec, timeout_s: float, now: Callable[[], float] = time.monotonic) -> None:
        self._spec, self._timeout_s, self._now = spec, timeout_s, now
        self._patience_s = min(spec.patience_s, timeout_s / _PATIENCE_SHARE) if spec.patience_s else None
        self._grace_ends: float | None = None
        self.deadline = now() + timeout_s - LAST_LOOK_S
        self.stage = Stage.START  # of the slowest rank
        self.timed_out = False
        self.stalled = False  # it was given up before the deadline

    @property
    def timeout_s(self) -> float:
        """The time that the trial had. The rules weigh a silence against it."""
        return self._patience_s * _PATIENCE_SHARE if self.stalled and self._patience_s else self._timeout_s

    def is_over(self, parts: Sequence[Progress]) -> bool:
        """`parts` is what each of the trial's agents has just told."""
        ranks = [rank for part in parts for rank in part.ranks]
        self.stage = min((rank.stage or Stage.START for rank in ranks), key=lambda stage: stage.position)
        broken_in = _stages_that_broke(parts)
        if any(part.misplaced for part in parts) or self._has_ended(parts) or _group_cannot_form(ranks, broken_in):
            return True
        # A slow exit is not worth the deadline.
        if (broken_in and not self._spec.purpose.has_no_group) or self.stage == Stage.TEARDOWN:
            self._end_within(_GRACE_S)
        self.stalled = self._grace_ends is None and self._has_stalled(parts)
        return self._time_is_up()

    def _has_ended(self, parts: Sequence[Progress]) -> bool:
        if self._spec.launcher_argv and any(part.exit_status is not None for part in parts):
            return True
        return all(part.is_over for part in parts)

    def _has_stalled(self, parts: Sequence[Progress]) -> bool:
        """Whether all the ranks have waited for each other in silence for too long."""
        if not self._patience_s or min(part.silent_s for part in parts) <= self._patience_s:
            return False
        # NCCL may take minutes to start, and gets all the time there is, unless a dead link is known that would explain it.
        if any(part.starting_nccl for part in parts) and not self._spec.doubts_launcher:
            return False
        return all(rank.ended or self._waits_for_peers(rank) for part in parts for rank in part.ranks)

    def _waits_for_peers(self, rank: RankProgress) -> bool:
        if self._spec.doubts_launcher:  # it may never get as far as starting the rank
            return rank.stage is None or rank.stage in GROUP_STAGES
        return rank.stage is not None and (
            rank.stage.info.needs_torch_group or rank.stage == self._spec.config.timed_stack
        )

    def _end_within(self, seconds: float) -> None:
        if self._grace_ends is None:
            self._grace_ends = self._now() + seconds

    def _time_is_up(self) -> bool:
        if self._grace_ends is not None:  # the cause is known, so this is no timeout
            return self._now() > min(self._grace_ends, self.deadline)
        self.timed_out = self.stalled or self._now() > self.deadline
        return self.timed_out


class RehearsalClock(TrialClock):
    """Which of the program's processes are ranks shows only as they take steps."""

    def is_over(self, parts: Sequence[Progress]) -> bool:
        done = sum(part.ranks_done for part in parts)
        size = max(self._spec.config.size, *(part.world_size for part in parts))
        if done >= size or any(part.exit_status is not None for part in parts):
            return True
        if done:
            self._end_within(_STRAGGLERS_S)
        elif any(rank.broke for part in parts for rank in part.ranks):
            self._end_within(_GRACE_S)
        return self._time_is_up()


def clock_for(spec: TrialSpec, timeout_s: float, now: Callable[[], float] = time.monotonic) -> TrialClock:
    return (RehearsalClock if spec.purpose == Purpose.REHEARSAL else TrialClock)(spec, timeout_s, now)


def _stages_that_broke(parts: Sequence[Progress]) -> set[Stage]:
    stages = {rank.stage or Stage.START for part in parts for rank in part.ranks if rank.broke}
    for part in parts:
        if part.exit_status is not None and not all(rank.ended for rank in part.ranks):
            stages.add(Stage.START)  # the parent has gone without its ranks
    return stages


def _group_cannot_form(ranks: Sequence[RankProgress], broken_in: set[Stage]) -> bool:
    """A rank that broke by itself will never join the group, so those who wait for it have no more to tell."""
    broke_alone = bool(broken_in) and broken_in.isdisjoint(GROUP_STAGES)
    return broke_alone and all(rank.ended or rank.stage in GROUP_STAGES for rank in ranks)
