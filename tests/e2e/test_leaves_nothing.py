"""No process, port or file of the check remains, however it ends. Hangs are in test_planted_faults.py."""

import signal
import tempfile

import pytest

from tests.support.traces import Traces, wait_for

HOROVODRUN = "horovodrun -np 2 python train.py"
TORCHRUN = "torchrun --standalone --nproc_per_node 2 train.py"
MPIRUN = "mpirun -np 2 --oversubscribe python train.py"
HANG = """
    @instead_of("torch.distributed.all_reduce", on_rank=1)
    def hang(*_, **__):
        import multiprocessing
        named_semaphore = multiprocessing.get_context("spawn").Lock()
        if os.fork() == 0:
            os.setsid()  # a helper that has left the rank's session
        open("hanging", "w").close()
        time.sleep(999)
"""


def test_no_bytecode_of_the_probe_under_a_pycache_prefix(job):
    job.using("torch").write("train.py", "import torch")
    job.check("python train.py", "--level static", PYTHONPYCACHEPREFIX=str(job.folder / "bytecode")).passes()
    assert (job.folder / "bytecode").is_dir() and not list(job.folder.rglob("launchcheck_probe"))


@pytest.mark.parametrize("options", ["", "--rehearse"])
def test_after_processes_that_the_supervisor_never_sees(job, traces, options):
    """LLVM's OpenMP makes this file in each fork, and a rank with little to do is gone within milliseconds."""
    job.using("torch").plant("""
        def leave_a_file(status, leave=os._exit):
            if os.getpid() != first:
                open(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_0", "w").close()
                open("left", "a").close()
            leave(status)
        first, os._exit = os.getpid(), leave_a_file
    """)
    job.write(
        "train.py",
        """
        import os
        for _ in range(20):
            if os.fork() == 0:
                os._exit(0)
            os.wait()
        """,
    )
    job.check("torchrun --standalone --nproc_per_node 4 train.py", options)
    assert (job.folder / "left").exists() and not traces.left()


def test_after_a_pass_with_mpich(job, traces):
    result = job.using("horovod").run(f"check --json -- {HOROVODRUN}").ran_on("ray")
    result.only("abi-mismatch", "warning")  # this Horovod was built against another patch release of torch
    assert (result.status, result.statuses["horovod"]) == (0, "pass")
    assert not traces.left()


def test_after_a_failure_with_mpi_up(job, traces):
    job.using("horovod").plant('instead_of("horovod.torch.allreduce_async", on_rank=1)(lambda *_, **__: os.abort())')
    assert job.run(f"check --json -- {HOROVODRUN}").only("rank-crashed")["ranks"] == [1]
    assert not traces.left()


@pytest.mark.parametrize(
    ("number", "engine", "command"),
    [(signal.SIGINT, "ray", TORCHRUN), (signal.SIGTERM, "direct", MPIRUN), (signal.SIGKILL, "ray", MPIRUN)],
)
def test_after_a_signal(job, traces, number, engine, command):
    job.with_open_mpi().plant(HANG).write("train.py", "import torch; open('started', 'w')")
    # A test run that was started in the background would pass on an ignored SIGINT.
    with job.start(
        f"--engine {engine} {command}", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_for((job.folder / "hanging").exists)
        process.send_signal(number)
        assert process.wait(90) == -number
        assert "Traceback" not in process.stderr.read()
    if number == signal.SIGKILL:
        wait_for(lambda: not traces.left())
    assert not traces.left()
    assert not (job.folder / "started").exists()


@pytest.mark.parametrize("length", [26, 60])
def test_with_a_longer_tmpdir(job, length):
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="t" * (length - len("/tmp/12345678"))) as folder:
        traces = Traces(folder)
        job.using("horovod-gloo").plant(HANG).env["TMPDIR"] = folder
        with job.start(TORCHRUN) as process:
            wait_for((job.folder / "hanging").exists)
            assert any("ray::" in trace for trace in traces.left())
            process.terminate()
        assert not traces.left()


def test_after_a_signal_while_ray_starts(job, traces):
    with job.using("torch").start(TORCHRUN) as process:
        wait_for(lambda: any("gcs_server" in trace for trace in traces.left()))
        process.terminate()
        assert process.wait(90) == -signal.SIGTERM
    assert not traces.left()
