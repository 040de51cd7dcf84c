"""When a trial is over, on a clock that the test turns by hand."""

import pytest

from launchcheck.engines.clock import clock_for
from launchcheck.model.enums import Purpose
from launchcheck.model.plan import Rank
from launchcheck.model.stages import Stage
from launchcheck.model.trial import ProbeConfig, Progress, RankProgress, TrialSpec

DONE = RankProgress(Stage.TEARDOWN, ended=True)


class Watch:
    """A trial of two ranks, with 60 s."""

    def __init__(self, purpose=Purpose.JOB, **fields):
        config = ProbeConfig(tuple(Stage), (Rank(0, 0, "node1"), Rank(1, 1, "node1")), 2)
        self.now = 0.0
        self.clock = clock_for(TrialSpec(purpose, config, ("python",), **fields), 60, lambda: self.now)

    def is_over(self, seconds, *ranks, silent_s=0.0, **fields):
        self.now = seconds
        ranks = tuple(rank if isinstance(rank, RankProgress) else RankProgress(rank) for rank in ranks)
        return self.clock.is_over([Progress(ranks, silent_s, **fields)])


def broken_in(stage):
    return RankProgress(stage, ended=True, broke=True)


def test_it_ends_with_its_last_rank():
    watch = Watch()
    assert not watch.is_over(1, DONE, Stage.BANDWIDTH)
    assert watch.clock.stage == Stage.BANDWIDTH
    assert watch.is_over(2, DONE, DONE) and not watch.clock.timed_out


def test_the_deadline():
    watch = Watch()
    assert not watch.is_over(59, Stage.IMPORT, None, silent_s=58)
    assert watch.is_over(60, Stage.IMPORT, None, silent_s=59)
    assert (watch.clock.timed_out, watch.clock.stalled, watch.clock.stage) == (True, False, Stage.START)


def test_nobody_waits_for_a_rank_that_broke_by_itself():
    watch = Watch()
    assert not watch.is_over(1, broken_in(Stage.DEVICE), Stage.IMPORT)  # it may have the same fault to show
    assert watch.is_over(1.1, broken_in(Stage.DEVICE), Stage.RENDEZVOUS) and not watch.clock.timed_out


def test_after_a_break_in_the_group_the_others_get_a_moment_and_that_is_no_timeout():
    watch, ranks = Watch(), (broken_in(Stage.ALLREDUCE), Stage.ALLREDUCE)
    assert [watch.is_over(seconds, *ranks) for seconds in (10, 12.9, 13.1)] == [False, False, True]
    assert not watch.clock.timed_out


def test_an_inspection_goes_on_when_another_hosts_has_broken():
    watch = Watch(Purpose.INSPECT)
    assert not any(watch.is_over(seconds, broken_in(Stage.PACKAGES), Stage.PACKAGES) for seconds in (1, 50))


def test_a_slow_exit_is_not_waited_for():
    watch = Watch()
    assert [watch.is_over(seconds, DONE, Stage.TEARDOWN) for seconds in (5, 9)] == [False, True]
    assert not watch.clock.timed_out


@pytest.mark.parametrize(
    ("spec", "stages", "progress", "stalls"),
    [
        ({"patience_s": 6}, (Stage.ALLREDUCE, Stage.RENDEZVOUS), {"silent_s": 7}, True),
        ({"patience_s": 6}, (Stage.ALLREDUCE, Stage.ALLREDUCE), {"silent_s": 5}, False),
        ({}, (Stage.ALLREDUCE, Stage.ALLREDUCE), {"silent_s": 29}, False),
        ({"patience_s": 999}, (Stage.ALLREDUCE, Stage.ALLREDUCE), {"silent_s": 19}, False),
        ({"patience_s": 999}, (Stage.ALLREDUCE, Stage.ALLREDUCE), {"silent_s": 21}, True),  # a third of the time
        ({"patience_s": 6}, (Stage.RENDEZVOUS, Stage.IMPORT), {"silent_s": 29}, False),  # a slow file system
        ({"patience_s": 6}, (Stage.ALLREDUCE, Stage.ALLREDUCE), {"silent_s": 29, "starting_nccl": True}, False),
        ({"patience_s": 6}, (Stage.RENDEZVOUS, None), {"silent_s": 7}, False),
        ({"patience_s": 6, "doubts_launcher": True}, (Stage.RENDEZVOUS, None), {"silent_s": 7}, True),
    ],
)
def test_a_silent_group_is_given_up_early(spec, stages, progress, stalls):
    watch = Watch(**spec)
    assert watch.is_over(30, *stages, **progress) == stalls
    assert (watch.clock.stalled, watch.clock.timed_out) == (stalls, stalls)


def test_a_rank_on_the_wrong_host_ends_it_at_once():
    assert Watch().is_over(1, Stage.START, None, misplaced=True)


@pytest.mark.parametrize(("launcher_argv", "is_over"), [(("mpirun",), True), ((), False)])
def test_one_launcher_starts_all_hosts_and_one_parent_only_its_own(launcher_argv, is_over):
    parts = [Progress((DONE,), 0, exit_status=0), Progress((RankProgress(Stage.BANDWIDTH),), 0)]
    assert Watch(launcher_argv=launcher_argv).clock.is_over(parts) == is_over


def test_a_rehearsal_waits_a_while_for_ranks_that_take_no_step():
    watch = Watch(Purpose.REHEARSAL)
    assert [watch.is_over(seconds, ranks_done=1) for seconds in (10, 24, 26)] == [False, False, True]
    assert Watch(Purpose.REHEARSAL).is_over(1, ranks_done=2)
    assert not Watch(Purpose.REHEARSAL).is_over(1, ranks_done=2, world_size=4)
