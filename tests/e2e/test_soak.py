"""Many checks, at once and cut short. scripts/soak runs the long version."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time

import pytest

from tests.support.cluster import WEIGH_SPEED, running_cluster
from tests.support.traces import wait_for
from tests.support.watched import HEALTHY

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


@pytest.mark.parametrize("number", range(int(os.environ.get("SOAK_WATCHED", 1))))
def test_a_watched_job_with_sends_uneven_steps_and_a_long_save(job, number):
    job.using(("torch", "horovod-gloo")[number % 2]).write("train.py", HEALTHY)
    options = "--level static --engine direct --watch --stall 3 --on-stall stop --output report.json"
    done = job.run(f"{options} torchrun --standalone --nproc_per_node 3 train.py")
    report = json.loads((job.folder / "report.json").read_text())
    assert (done.status, done.stdout.count("done"), "error[" in done.stderr) == (0, 3, False), done.stderr
    assert report["evidence"]["watch"]["ranks_seen"] == 3 and report["verdict"] != "fail"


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


@pytest.mark.alone
def test_healthy_hosts_on_a_busy_machine_are_not_named(job):
    """Speeds are weighed here, while four loops take most of the CPU."""
    with running_cluster(3) as running, contextlib.ExitStack() as loops:
        for _ in range(4):
            loop = loops.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            loops.callback(loop.kill)
        hosts = running.of(job.using("torch-1.7"))
        for number in range(int(os.environ.get("SOAK_BUSY", 1))):
            result = hosts.run("cluster --json --engine direct --hosts node[1-3]", **WEIGH_SPEED)
            named = [each["message"] for each in result.findings if each["hosts"] or each["ranks"]]
            assert (number, named, len(result.report["hosts"]["good"]), result.statuses["speed"]) == (
                number,
                [],
                3,
                "pass",
            )
