import pytest

from launchcheck.model.measurements import Membership
from launchcheck.model.trial import Failure
from launchcheck.report.text import render
from tests.support.evidence import found, judged, rank_at, trial

COMMAND = "torchrun --nproc-per-node 3 train.py"
IN_TORCH = '  File "/env/torch/distributed/distributed_c10d.py", line 9, in all_reduce\n'


def raised(number, message, time=1.0, stage="allreduce"):
    return rank_at(number, stage, failure=Failure("exception", "RuntimeError", message, time), exit_status=1)


def waiting(number, stage="allreduce", **fields):
    return rank_at(number, stage, **{"state": "waiting", "silent_s": 50.0, "stack": IN_TORCH, "steps": 1, **fields})


def test_bystanders_are_not_blamed_even_when_they_report_first():
    ranks = raised(0, "gloo: Connection closed by peer", 0.5), raised(1, "NCCL error: unhandled"), waiting(2)
    assert found(judged(COMMAND, trials=[trial(*ranks)])) == [("rank-crashed", "error", [1])]


def test_a_kill_by_the_kernel_for_memory():
    ranks = waiting(0), rank_at(1, "import", exit_status=-9), waiting(2)
    assert found(judged(COMMAND, trials=[trial(*ranks, oom_kills=1)])) == [("host-out-of-memory", "error", [1])]


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([waiting(0), waiting(1), waiting(2)], ("collective-timeout", "error", [])),
        ([waiting(0, steps=2), waiting(1, steps=2), waiting(2)], ("collective-timeout", "error", [2])),
        ([waiting(0), waiting(1, state="stopped", steps=2), waiting(2)], ("collective-timeout", "error", [1])),
        (
            [waiting(0, "rendezvous"), waiting(1, "start"), waiting(2, "rendezvous")],
            ("rendezvous-timeout", "error", [1]),
        ),
        (
            [waiting(0, "rendezvous"), waiting(1, "import"), waiting(2, "rendezvous")],
            ("check-incomplete", "warning", [1]),
        ),
        (
            [waiting(0, "rendezvous"), waiting(1, "kernel", state="working"), waiting(2, "rendezvous")],
            ("check-incomplete", "warning", [1]),
        ),
        ([waiting(0), waiting(1, silent_s=1.0), waiting(2)], ("check-incomplete", "warning", [])),
    ],
)
def test_stuck_or_only_slow(ranks, expected):
    report = judged(COMMAND, trials=[trial(*ranks, timed_out=True)])
    assert found(report) == [expected]
    assert report.verdict == ("fail" if expected[1] == "error" else "inconclusive")


def test_what_was_not_reached_is_never_passed():
    report = judged(COMMAND, trials=[trial(*(raised(number, "CUDA error: x", stage="memory") for number in range(3)))])
    statuses = {check.name: check.status for check in report.checks}
    assert [statuses[name] for name in ("imports", "memory", "events", "allreduce")] == [
        "pass",
        "fail",
        "skipped",
        "skipped",
    ]


def test_mpi_ranks_that_each_find_themselves_alone():
    ranks = [rank_at(number, mpi=Membership("MPICH 4", 0, 1)) for number in range(2)]
    report = judged("mpirun -np 2 python train.py", imports=("mpi4py",), trials=[trial(*ranks)])
    assert found(report) == [("abi-mismatch", "error", [0, 1])]


def test_a_ranks_output_cannot_drive_the_terminal():
    text = render(
        judged(
            COMMAND,
            trials=[trial(waiting(0), waiting(1), rank_at(2, "import", exit_status=1, output="\x1b]0;title\x07"))],
        )
    )
    assert "\\x1b]0;title\\x07" in text
