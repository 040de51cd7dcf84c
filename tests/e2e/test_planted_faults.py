"""Faults planted from outside, on each engine if they take a trial to find. Their healthy twins are in test_main_job.py."""

import os
import socket
import subprocess

import pytest

from tests.support.job import with_enough_time
from tests.support.needs import need

TORCHRUN = "torchrun --standalone --nproc_per_node 3 train.py"
MPIRUN = "mpirun -np 2 --oversubscribe python train.py"
HOROVODRUN = "horovodrun -np 2 python train.py"
SHORT_TIMEOUT_S = {"direct": 4, "ray": 12}  # Ray is given up if it has not started in half of the time


def ready(job, command):
    return job.with_open_mpi() if command == MPIRUN else job.using("horovod-gloo" if command == HOROVODRUN else "torch")


def on_rank_1(function, body):
    return f"@instead_of({function!r}, on_rank=1)\ndef planted(real, *args, **options):\n    {body}"


@pytest.mark.parametrize(
    ("command", "function", "body", "stage", "words"),
    [
        (TORCHRUN, "torch.distributed.init_process_group", "os._exit(7)", "rendezvous", "status 7"),
        (TORCHRUN, "torch.distributed.all_reduce", "os.kill(os.getpid(), 11)", "allreduce", "SIGSEGV"),
        (
            TORCHRUN,
            "torch.distributed.all_reduce",
            "raise RuntimeError('NCCL error: planted')",
            "allreduce",
            "in planted",
        ),
        (MPIRUN, "torch.distributed.all_reduce", "os.kill(os.getpid(), 9)", "allreduce", "SIGKILL"),
        (HOROVODRUN, "horovod.torch.allreduce_async", "os.abort()", "horovod", "in planted"),
    ],
)
def test_a_rank_that_dies_is_the_one_finding(job, engine, command, function, body, stage, words):
    finding = ready(job, command).plant(on_rank_1(function, body)).check(command).ran_on(engine).only("rank-crashed")
    assert (finding["ranks"], finding["stage"]) == ([1], stage)
    assert words in finding["message"]


@pytest.mark.parametrize("command", [TORCHRUN, MPIRUN])
def test_a_rank_that_dies_before_the_probe_is_loaded(job, engine, command):
    job = ready(job, command).plant(
        "if '1' in (os.environ.get('RANK'), os.environ.get('OMPI_COMM_WORLD_RANK')): os._exit(3)"
    )
    finding = job.check(command).ran_on(engine).only("rank-crashed")
    assert (finding["ranks"], finding["stage"]) == ([1], "start")


def test_an_exception_from_no_part_of_the_jobs_stack_is_inconclusive(job, engine):
    job.using("torch").plant(on_rank_1("torch.distributed.all_reduce", "raise KeyError('odd')"))
    result = job.check(TORCHRUN).ran_on(engine)
    assert (result.report["verdict"], result.status) == ("inconclusive", 3)
    assert result.only("rank-crashed", "warning")["ranks"] == [1]


@pytest.mark.parametrize(
    ("command", "function", "body", "code"),
    [
        (TORCHRUN, "torch.distributed.init_process_group", "time.sleep(999)", "rendezvous-timeout"),
        (TORCHRUN, "torch.distributed.all_reduce", "time.sleep(999)", "collective-timeout"),
        (
            MPIRUN,
            "torch.distributed.all_reduce",
            "os.kill(os.getpid(), signal.SIGSTOP); time.sleep(9)",
            "collective-timeout",
        ),
    ],
)
def test_a_rank_that_hangs_is_named_with_its_stack(job, traces, engine, command, function, body, code):
    ready(job, command).plant(on_rank_1(function, body))
    result = with_enough_time(
        lambda timeout: job.check(command, timeout),
        SHORT_TIMEOUT_S[engine] + 10,
        lambda result: "time ran out" not in result.stdout and result.report["engine"] == engine,
    )
    finding = result.ran_on(engine).only(code)
    assert finding["ranks"] == [1]
    assert "in planted" in finding["message"]
    assert not traces.left()


def test_a_rank_that_is_slow_to_leave_does_not_hold_up_the_job(job, engine):
    job.using("horovod-gloo").plant(on_rank_1("horovod.torch.shutdown", "time.sleep(999)"))
    job.check(HOROVODRUN).ran_on(engine).passes()


def test_a_slow_import_is_inconclusive(job, engine):
    job.using("torch").write("slow/torch.py", "import time; time.sleep(999)")
    result = with_enough_time(
        lambda timeout: job.check(TORCHRUN, timeout, PYTHONPATH="slow"),
        SHORT_TIMEOUT_S[engine],
        lambda result: "stage import" in result.stdout and result.report["engine"] == engine,
    ).ran_on(engine)
    assert (result.status, result.only("check-incomplete", "warning")["stage"]) == (3, "import")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return real(args[0].zero_(), **options)", "rank 1's contribution is missing"),
        ("return real(args[0].mul_(2), **options)", "rank 1's contribution is counted twice"),
        ("args[0][-1] += 1; return real(*args, **options)", "1 of 1021 values"),
        ("real(*args, **options); args[0][5] += 1", "element 5"),
        ("return None", "values are wrong"),
    ],
)
def test_a_wrong_all_reduce_is_traced_to_its_rank(job, engine, body, words):
    job.using("torch").plant(on_rank_1("torch.distributed.all_reduce", body))
    finding = job.check(TORCHRUN).ran_on(engine).only("allreduce-wrong")
    assert finding["ranks"] == [1]
    assert words in finding["message"]


def test_a_wrong_horovod_sum(job, engine):
    job.using("horovod-gloo").plant(on_rank_1("horovod.torch.allreduce_async", "return real(args[0] * 2, **options)"))
    assert job.check(HOROVODRUN).ran_on(engine).only("allreduce-wrong")["ranks"] == [1]


def test_an_asynchronous_handle_that_does_not_wait(job, engine):
    job.using("torch").plant("""
        @instead_of("torch.distributed.all_reduce")
        def planted(real, tensor, **options):
            return real(tensor.clone() if options.get("async_op") else tensor, **options)
    """)
    job.check(TORCHRUN).ran_on(engine).only("event-sync-failed")


def test_the_master_port_in_use_ends_the_check_at_once(job):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        command = f"torchrun --nproc_per_node 2 --master_port {holder.getsockname()[1]} train.py"
        result = job.using("torch").check(command)
    assert f"pid {os.getpid()}" in result.only("port-in-use")["message"]
    assert (result.report["engine"], result.report["evidence"]["trials"]) == (None, [])
    job.check(command, "--level static").passes()


def test_a_port_that_is_taken_on_ipv6_alone_still_serves(job):
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as holder:
        result = job.using("torch").run(f"--level static torchrun --master_port {holder.getsockname()[1]} train.py")
    assert result.status == 0 and "port-in-use" not in result.stderr


@pytest.mark.parametrize(("init_method", "severity"), [("env://", "error"), ("file:///tmp/store", "warning")])
def test_a_port_that_deepspeed_only_passes_on(job, init_method, severity):
    job.write("meet.py", f"import torch.distributed as dist\ndist.init_process_group('gloo', '{init_method}')\n")
    with socket.create_server(("127.0.0.1", 0)) as holder:
        command = f"deepspeed --num_gpus 1 --master_port {holder.getsockname()[1]} meet.py"
        job.using("launchers").check(command).only("port-in-use", severity)


def test_the_default_port_matters_only_to_a_torchrun_that_uses_it(job):
    with socket.create_server(("127.0.0.1", 29500)):
        job.using("horovod-gloo").check("torchrun train.py").only("port-in-use")
        job.using("torch").check("torchrun train.py", "--level static").passes()


def test_more_ranks_than_slots(job):
    job.using("horovod").check("horovodrun -np 4 -H localhost:2 python train.py").only("not-enough-slots")
    result = job.with_open_mpi().check(f"mpirun -np {os.cpu_count() + 1} python train.py")
    result.only("not-enough-slots")
    assert len(result.findings) == 1


def test_a_launcher_that_refuses_to_start(job, engine):
    need(os.geteuid() == 0, "root, whom Open MPI refuses")
    del job.with_open_mpi().env["OMPI_ALLOW_RUN_AS_ROOT"]
    assert "root" in job.check(MPIRUN).ran_on(engine).only("launcher-failed")["message"]


@pytest.mark.parametrize(("command", "options"), [(TORCHRUN, ""), (TORCHRUN, "--level static"), (MPIRUN, "")])
def test_torch_that_fails_to_import(job, engine, command, options):
    ready(job, command).write("broken/torch/__init__.py", "raise ImportError('libcudnn.so.8: cannot open')")
    result = job.check(command, options, PYTHONPATH="broken")
    finding = result.ran_on(None if "static" in options else engine).only("import-failed")
    assert "libcudnn.so.8" in finding["message"]
    assert finding["ranks"] == ([0, 1] if command == MPIRUN else [0, 1, 2])


def test_a_module_that_is_not_there(job):
    job.using("torch").check("python -m no_such_trainer").only("program-not-found")
    job.write("trainer/__init__.py", "")
    job.check("python -m trainer.absent", "--level static").only("program-not-found", "warning")


def test_too_much_host_memory(job):
    assert job.using("torch").check(TORCHRUN, "--host-memory 900TiB").only("host-out-of-memory")["ranks"] == [0, 1, 2]
    assert job.check(TORCHRUN, "--host-memory 10MiB --level static").passes().statuses["memory"] == "pass"


def test_gpus_named_on_a_host_without_any(job):
    need(not os.path.exists("/proc/driver/nvidia"), "a host without GPUs")
    result = job.using("horovod").run(HOROVODRUN, CUDA_VISIBLE_DEVICES="0,2")
    assert result.status == 125
    assert "error[no-visible-gpu]" in result.stderr
    assert result.stderr.endswith("To start it anyway: --ignore no-visible-gpu\n")


def test_bandwidth_below_the_least_acceptable(job, engine):
    job.using("torch").check(TORCHRUN, "--min-busbw 100000 --output report.json").ran_on(engine).only("low-bandwidth")
    job.run("report --json --min-busbw 0.000001 report.json").passes()


@pytest.mark.parametrize(
    ("environment", "option", "fix"),
    [
        ("horovod-gloo", "--nproc-per-node 2", "write --nproc_per_node for --nproc-per-node"),
        ("horovod-gloo", "--numa-binding node", "leave out --numa-binding"),
        ("horovod-gloo", "--nnod 1 --use_env --no_python", None),
        ("torch-1.5", "--use-env", "write --use_env for --use-env"),
        ("torch", "--nproc-per-node 2 --use-env --master_port 29617 -t 3", None),
    ],
)
def test_an_option_that_is_newer_than_the_jobs_torch(job, environment, option, fix):
    command = f"python -m torch.distributed.launch {option} train.py"
    job.using(environment).write("train.py", "#!/bin/true", executable=True)
    assert [each["fix"] for each in job.plan(command).findings if each["code"] == "launcher-failed"] == [fix] * bool(
        fix
    )
    if fix:
        real = subprocess.run(command.split(), cwd=job.folder, env=job.env, capture_output=True, text=True)
        assert "unrecognized arguments" in real.stderr
