"""Many checks, at once and cut short. scripts/soak runs the long version."""

import json
import os
import random
import signal
import time

import pytest

from tests.support.traces import wait_for

TORCHRUN = "python -m torch.distributed.run --nproc_per_node 2 train.py"
COMMANDS = (TORCHRUN, "horovodrun -np 2 python train.py", "mpirun -np 2 --oversubscribe python train.py")
CHECKS, SIGNALS = (int(os.environ.get(name, 3)) for name in ("SOAK_CHECKS", "SOAK_SIGNALS"))


@pytest.fixture(autouse=True)
def quick_torch(job):
    del job.env["LAUNCHCHECK_HISTORY"]
    job.with_open_mpi().using("horovod-gloo").write("train.py", "import torch\nopen('started', 'w')")


def check(job, number):
    return job.start(f"check --json --engine {('ray', 'direct')[number % 2]} -- {COMMANDS[number % 3]}")


def outcome(process):
    report = json.loads(process.communicate()[0])
    return report["verdict"], [each["message"] for each in report["findings"] if each["code"] != "low-bandwidth"]


def test_healthy_checks_in_a_row(job, traces):
    for number in range(CHECKS):
        assert (number, *outcome(check(job, number)), traces.left()) == (number, "pass", [], set())


@pytest.mark.alone
def test_eight_at_once(job, traces):
    assert [outcome(process) for process in [check(job, number) for number in range(8)]] == [("pass", [])] * 8
    assert not traces.left()


def test_signals_at_seeded_moments(job, traces):
    moments = random.Random(8)
    for number in range(SIGNALS):
        ending, command = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)[number % 3], moments.choice(COMMANDS)
        delay_s = moments.uniform(0.05, 4 if command == TORCHRUN else 6)
        with job.start(
            f"check -- {command}", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        ) as process:
            time.sleep(delay_s)
            process.send_signal(ending)
            errors = process.communicate(timeout=60)[1]
        assert process.returncode in (0, -ending) and "Traceback" not in errors, (number, delay_s, errors)
        if ending == signal.SIGKILL:  # the supervisors need a moment
            wait_for(lambda: not traces.left())
        assert not traces.left(), (number, ending, command, delay_s)
