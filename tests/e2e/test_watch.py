"""`--watch` and `diagnose`, beside real torchrun, horovodrun and Slurm."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.support.needs import LAUNCHCHECK
from tests.support.traces import descendants, wait_for
from tests.support.watched import FAULTS, line_of, write_program

QUICKLY = "--level static --engine direct"
WATCH = "--watch --stall 4 --output report.json"
TORCHRUN, HOROVODRUN = "torchrun --standalone --nproc_per_node 3 train.py", "horovodrun -np 3 --gloo python train.py"


def first_finding(job):
    with contextlib.suppress(FileNotFoundError):
        findings = json.loads((job.folder / "report.json").read_text())["findings"]
        return next((each for each in findings if each["check"] == "watch"), None)


def assert_named(job, fault, stderr, host=None):
    found, code = first_finding(job), FAULTS[fault].code
    assert found and (found["code"], found["ranks"]) == (code, [1]), stderr
    assert line_of(job, fault) in found["message"] and stderr.count(f"[{code}]: ") == 1, stderr
    assert found["hosts"] == [host or socket.gethostname()]


@pytest.mark.parametrize("fault", ["loader", "skip", "stopped"])
@pytest.mark.parametrize("command", [TORCHRUN, HOROVODRUN], ids=["torchrun", "horovodrun"])
def test_a_hang_is_named_and_the_job_is_ended(job, traces, command, fault):
    write_program(job, command, fault)
    done = job.run(f"{QUICKLY} {WATCH} --on-stall stop {command}")
    assert_named(job, fault, done.stderr)
    left = [each for each in traces.left() if "launchcheck" in each or not each.startswith("/")]  # the job leaves files
    assert (done.status, left) == (124, [])
    assert job.run("report --json report.json").only(FAULTS[fault].code)["ranks"] == [1]


@pytest.mark.parametrize("command", [TORCHRUN, HOROVODRUN], ids=["torchrun", "horovodrun"])
def test_a_slow_rank_is_a_warning(job, command):
    write_program(job, command, "slow")
    done = job.run(f"{QUICKLY} {WATCH} --on-stall stop {command}")
    assert_named(job, "slow", done.stderr)
    assert (done.status, first_finding(job)["severity"]) == (0, "warning")


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ("loader", "{watch} --level static srun torchrun --nnodes 2 --rdzv_backend c10d --rdzv_endpoint node1:29411 train.py"),
        ("stopped", "srun {watch} python train.py"),
        ("skip", "{watch} --level static horovodrun -np 3 -H node1:1,node2:2 --gloo python train.py"),
    ],
    ids=["outside", "inside", "horovodrun"],
)  # fmt: skip
def test_on_two_hosts_under_slurm(job, cluster, fault, line):
    write_program(job, line, fault)
    watch = f"{LAUNCHCHECK} --engine direct {WATCH} --on-stall stop"
    done = cluster.shell(job, f"salloc -N2 --ntasks-per-node=1 {line.format(watch=watch)}")
    found = first_finding(job)
    assert found and (found["code"], done.returncode) == (FAULTS[fault].code, 124), done.stderr
    assert (found["ranks"], len(found["hosts"])) == ([1], 1) and "train.py:" in found["message"]
    assert not list(job.folder.glob("cache/launchcheck/launchcheck-watch-*"))


def test_a_hang_that_ends_is_taken_back(job):
    write_program(job, TORCHRUN, "pause")
    done = job.run(f"{QUICKLY} {WATCH} {TORCHRUN}")
    assert (done.status, "error[rank-stuck]" in done.stderr) == (0, True), done.stderr
    assert first_finding(job)["severity"] == "warning" and "went on" in first_finding(job)["message"]


def test_the_first_cause_and_the_gpus_from_a_script(job):
    write_program(job, TORCHRUN, "raises").with_gpus(3)
    job.write("job.sh", f"export PYTHONPATH=$PYTHONPATH:lib\n{TORCHRUN} 2>log\necho status $?")
    done = job.run(f"{QUICKLY} {WATCH} --device cpu bash job.sh")
    assert_named(job, "raises", done.stderr)
    assert "GPU 2 " in first_finding(job)["message"] and done.stdout == "status 1\n"
    assert "--watch" not in (job.folder / "log").read_text()


COUNTS_SIGNALS = """
    import os, signal, sys, time
    got = []
    signal.signal(signal.SIGUSR1, lambda *_: got.append(1))
    for line in iter(lambda: print(len(got), flush=True) or sys.stdin.readline(), ""):
        time.sleep(0.7)
    sys.exit(7)
"""


@contextlib.contextmanager
def counting_signals(job):
    job.with_any_torch().write("train.py", COUNTS_SIGNALS)
    with job.start(f"{QUICKLY} --watch python train.py", stdin=subprocess.PIPE, start_new_session=True) as process:

        def count():
            print(file=process.stdin, flush=True)
            return int(process.stdout.readline())

        assert process.stdout.readline() == "0\n"
        wait_for(lambda: sum("watch.keeper" in line for line in descendants(process.pid).values()) == 1, 20)
        yield process, count


def watcher_of(process):
    return next(pid for pid in descendants(process.pid) if b"cli.watcher" in Path(f"/proc/{pid}/cmdline").read_bytes())


def test_each_signal_reaches_the_job_once_and_the_status_is_its_own(job, traces):
    with counting_signals(job) as (process, count):
        for expected, send in enumerate((os.kill, os.killpg, os.kill), 1):
            send(process.pid, signal.SIGUSR1)
            wait_for(lambda expected=expected: count() >= expected, 20)
            assert count() == expected
        process.terminate()
        assert (process.wait(), "--watch" in process.stderr.read()) == (-signal.SIGTERM, False)
    assert not traces.left()


@pytest.mark.parametrize("victim", ["watcher", "keeper"])
def test_the_job_goes_on_without_launchcheck(job, victim):
    with counting_signals(job) as (process, count):
        os.kill(watcher_of(process) if victim == "watcher" else process.pid, signal.SIGKILL)
        assert (count(), count()) == (0, 0)
        process.stdin.close()
        assert process.wait() == (7 if victim == "watcher" else -signal.SIGKILL)


def test_the_watcher_takes_nothing_from_a_stranger(job):
    with counting_signals(job) as (process, count):
        [folder] = Path("/tmp").glob("launchcheck-watch-*")
        name = "\0launchcheck-" + json.loads((folder / "door.json").read_text())["token"][:16]
        with socket.socket(socket.AF_UNIX) as stranger:
            wait_for(lambda: stranger.connect_ex(name) == 0, 20)
            stranger.recv(100)
            stranger.sendall(b'{"keeper": "ended", "status": 1, "on_request": false}\n')
            assert (stranger.recv(100), count(), folder.stat().st_mode & 0o77) == (b"", 0, 0)
        process.terminate()
        assert "--watch" not in process.stderr.read()


ASKS = """
    import sys, time
    print("got", input("name? "), sys.stdout.isatty())
    for _ in range(300):  # input() would miss a Ctrl-C that comes just after its prompt
        print("more? ")
        time.sleep(0.2)
"""


def test_on_a_terminal(job):
    job.with_any_torch().write("train.py", ASKS)
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(job.folder)
        for number in (signal.SIGINT, signal.SIGTSTP):  # ignored, where the tests run in the background
            signal.signal(number, signal.SIG_DFL)
        os.execve("/bin/bash", ["bash", "--norc", "-i"], job.env | {"PS1": "ready$ "})

    def answer(prompt, keys):
        seen = b""
        while prompt not in seen:
            assert select.select([terminal], [], [], 60)[0], seen
            seen += os.read(terminal, 1)
        os.write(terminal, keys)

    answer(b"ready$ ", f"{LAUNCHCHECK} {QUICKLY} --watch python train.py\n".encode())
    answer(b"name? ", b"\x1a")
    answer(b"Stopped", b"fg\nAda\n")
    answer(b"got Ada True", b"")
    answer(b"more? ", b"\x03")
    answer(b"ready$ ", b"exit\n")
    assert os.WEXITSTATUS(os.waitpid(pid, 0)[1]) in (1, 130)  # Python before 3.8 exits with 1
    os.close(terminal)


def test_a_command_that_sets_the_import_path_is_left_alone(job):
    job.with_any_torch().write("train.py", "import os; print(os.environ['PYTHONPATH'])")
    done = job.run(f"{QUICKLY} --watch env PYTHONPATH=lib python train.py")
    assert (done.stdout, "not watched: the command sets PYTHONPATH" in done.stderr) == ("lib\n", True)


@pytest.mark.parametrize(("fault", "timeout_s"), [("loader", 25), ("slow", 100)])
def test_the_rehearsal_sees_the_same(job, fault, timeout_s):
    write_program(job, TORCHRUN, fault)
    for seconds in (timeout_s, 4 * timeout_s):  # a busy machine may not get as far
        findings = job.check(TORCHRUN, f"--rehearse --rehearse-steps 8 --timeout {seconds}").findings
        if findings and findings[0]["ranks"] == [1]:
            break
    assert (findings[0]["code"], findings[0]["severity"]) == (FAULTS[fault].code, "warning"), findings
    assert line_of(job, fault) in findings[0]["message"]


@contextlib.contextmanager
def hanging(job, argv):
    quietly = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, cwd=job.folder, env=job.env, **quietly) as process:
        try:
            wait_for((job.folder / "planted").exists, 120)
            yield process
        finally:
            for pid in (*descendants(process.pid), process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(("command", "fault"), [(TORCHRUN, "loader"), (TORCHRUN, "skip"), (HOROVODRUN, "stopped")])
def test_diagnose_names_the_odd_rank(job, command, fault):
    write_program(job, command, fault)
    with hanging(job, command.split()) as process:
        wait_for(lambda: job.run(f"diagnose {process.pid}").status == 1, 60)
        a_rank = (job.folder / "planted").read_text()
        found = job.run(f"diagnose --json {a_rank}").only(FAULTS[fault].code)
        assert (found["ranks"], line_of(job, fault) in found["message"], process.poll()) == ([1], True, None)


def test_diagnose_a_slurm_job(job, cluster):
    write_program(job, "srun", "loader").write("job.sh", "#!/bin/sh\nsrun python train.py")
    number = cluster.shell(job, "sbatch --parsable -N2 --ntasks-per-node=1 job.sh").stdout.strip()
    wait_for((job.folder / "planted").exists, 120)
    done = cluster.shell(job, f"{LAUNCHCHECK} diagnose --slurm-job {number}; echo $?; scancel {number}")
    assert re.match(r"error\[rank-stuck\]: rank 1 on node2 .*\n1\n$", done.stdout, re.DOTALL), done.stdout + done.stderr


def test_diagnose_asks_only_the_jobs_own_ras_service(job):
    """The stand-in answers in the form of NCCL's src/ras/client_support.cc."""
    source = """
        import os, socket, torch
        server = socket.create_server(("127.0.0.1", 28028))
        open("planted", "w").close()
        while True:
            with server.accept()[0] as client:
                assert client.recv(99) == b"STATUS\\n"
                client.sendall(b"Errors\\n======\\n\\nDEAD\\n  1 job process is considered dead\\n  Process 7 on node 10.0.0.2\\n")
    """
    job.using("horovod-gloo").write("train.py", textwrap.dedent(source))
    job.write("other.py", "import time, torch\nopen('started', 'w').close()\ntime.sleep(999)")
    with hanging(job, ["python", "train.py"]) as process, hanging(job, ["python", "other.py"]) as other:
        assert "10.0.0.2" in job.run(f"diagnose --json {process.pid}").only("rank-crashed")["message"]
        wait_for((job.folder / "started").exists, 60)
        assert job.run(f"diagnose {other.pid}").stdout == "No rank was seen to hold the others up.\n"


@pytest.mark.parametrize("words", ["", "abc", "999999999", "--slurm-job x", str(os.getpid()) + " 2"], ids=range(5))
def test_diagnose_with_bad_input(job, words):
    assert job.run(f"diagnose {words}").status == 2


def test_explain_reads_torchs_own_dumps(job):
    source = """
        import pathlib, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        rank, c10d = dist.get_rank(), torch._C._distributed_c10d
        for _ in range(3):
            dist.all_reduce(torch.ones(1))
        late = dist.all_reduce(torch.ones(1), async_op=True) if rank == 0 else None
        pathlib.Path(f"trace_{rank}").write_bytes(c10d._dump_fr_trace(True, False, False))
        pathlib.Path(f"trace_{rank}.json").write_bytes(c10d._dump_fr_trace_json(True, False))
        late.wait() if late else dist.all_reduce(torch.ones(1))
    """
    job.using("torch").write("train.py", source)
    subprocess.run(TORCHRUN.replace("3", "2").split(), cwd=job.folder, env=job.env, capture_output=True)
    for names in ("trace_0 trace_1", "trace_0.json trace_1.json"):
        assert job.run(f"explain --json {names}").only("rank-stuck")["ranks"] == [1]


def test_a_dtensor_in_a_thread(job):
    source = """
        import threading, time, torch, torch.distributed as dist
        from torch.distributed.tensor import DTensor, Partial, init_device_mesh
        def train(mesh):
            for step in range(9):
                if (step, dist.get_rank()) == (3, 1):
                    time.sleep(999)
                DTensor.from_local(torch.ones(2), mesh, [Partial()]).full_tensor().sum()
        threading.Thread(target=train, args=[init_device_mesh("cpu", (2,))]).start()
    """
    job.using("torch").write("train.py", source)
    done = job.run(f"{QUICKLY} {WATCH} --on-stall stop {TORCHRUN.replace('3', '2')}")
    assert (done.status, first_finding(job)["ranks"], "train.py:6 in train" in done.stderr) == (124, [1], True), (
        done.stderr
    )
