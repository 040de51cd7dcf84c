"""What the watcher makes of beats, with the clock in the test's hands."""

from dataclasses import replace

import pytest

from launchcheck.analysis.tracker import Tracker
from launchcheck.model.watch import Beat, RankState, Spot
from launchcheck.rules.watch.waiting import stalled

LOADING = Spot(("train.py:3",))
SAVING = Spot(("train.py:9 in save_checkpoint",))
REDUCING = Spot(("train.py:5",), call="all_reduce", is_a_collective=True)
BARRIER = Spot(("train.py:7",), call="barrier", is_a_collective=True)
BACKWARD = Spot(("train.py:4",), call="backward")


def beat(rank, spot, begun, size=3, **more):
    return Beat("node1", 100 + rank, rank, size, True, spot, {"0": begun}, **more)


def after_ten_seconds(beats_at):
    tracker = Tracker(5)
    for second in range(10):
        for each in beats_at(second):
            tracker.hear(each.pid, each)
        tracker.tick(1)
    stall = tracker.stall(tracker.ranks()) if tracker.is_quiet() else None
    found = stall and stalled(stall, "watch", ())
    return found and (found.code, found.ranks, found.stops_the_job)


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([(REDUCING, 6), (LOADING, 5), (REDUCING, 6)], ("rank-stuck", (1,), True)),
        ([(BACKWARD, 6), (LOADING, 5), (BACKWARD, 6)], ("rank-stuck", (1,), True)),
        ([(BARRIER, 6), (SAVING, 5), (BARRIER, 6)], ("rank-stuck", (1,), False)),
        ([(BACKWARD, 6), (BARRIER, 6), (BACKWARD, 6)], ("collective-mismatch", (1,), True)),
        ([(REDUCING, 6)] * 3, ("collective-timeout", (), True)),
        ([(replace(REDUCING, call="send"), 6)] * 3, ("collective-mismatch", (0, 1, 2), True)),
        ([(BARRIER, 6), (Spot(("train.py:2 in load_checkpoint",)), 5), (BARRIER, 6)], ("rank-stuck", (1,), True)),
        ([(REDUCING, 6)] * 2, ("rank-stuck", (2,), False)),
        ([(LOADING, 5), (LOADING, 8), (SAVING, 5)], None),
        ([(BACKWARD, 6)] * 3, None),
    ],
)
def test_ranks_that_stand_still(ranks, expected):
    assert after_ten_seconds(lambda _: [beat(rank, *each) for rank, each in enumerate(ranks)]) == expected


def test_with_nccl_a_rank_waits_on_a_later_line():
    ahead = [beat(rank, Spot(("train.py:8",)), 6, is_pending=True) for rank in (0, 2)]
    assert after_ten_seconds(lambda _: [*ahead, beat(1, LOADING, 5)]) == ("rank-stuck", (1,), True)


def test_a_rank_may_wait_for_long_while_the_others_train():
    assert not after_ten_seconds(lambda now: [beat(0, BARRIER, 1), beat(1, REDUCING, now), beat(2, LOADING, now)])


def test_a_silent_rank_and_one_that_has_ended():
    waiting = [beat(0, REDUCING, 6), beat(2, REDUCING, 6)]
    assert after_ten_seconds(lambda now: waiting + [beat(1, REDUCING, 5)] * (now == 0)) == ("rank-stuck", (1,), True)
    ended = beat(1, LOADING, 5, state=RankState.ENDED)
    assert after_ten_seconds(lambda now: waiting + [ended] * (now == 0)) == ("collective-mismatch", (1,), True)


def test_without_sequence_numbers_it_says_so_and_blames_nobody():
    beats, tracker = [replace(beat(rank, REDUCING, 0), collectives={}) for rank in range(3)], Tracker(5)
    tracker.hear(0, beats[0])
    assert not after_ten_seconds(lambda _: beats) and "hangs are not watched" in tracker.limits()[0]


def test_ranks_that_hang_as_they_start_again():
    ended = [beat(rank, LOADING, 5, 2, state=RankState.ENDED) for rank in range(2)]
    again = [Beat("node1", 200 + rank, rank, 2, spot=replace(BARRIER, call="init_process_group")) for rank in range(2)]
    assert after_ten_seconds(lambda now: again if now else ended) == ("rendezvous-timeout", (), True)
