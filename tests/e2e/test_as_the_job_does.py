"""The probe does what the job does, so a fault that the job would not meet stops nothing."""

import pytest

from tests.support.job import with_enough_time

TORCHRUN = "torchrun --standalone --nproc_per_node 2 train.py"
HEAD = "import os, torch, torch.distributed as dist\n"
PICKS = "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\n"
MOVES_ON = "torch.cuda.set_device(int(torch.tensor(2)) + int(os.environ['LOCAL_RANK']))\n"
NO_GROUP = 'instead_of("torch.distributed.init_process_group")(lambda *_, **__: os.abort())'


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        ("dist.init_process_group('nccl')", "fail"),
        ("os.environ['NCCL_P2P_DISABLE'] = '1'\ndist.init_process_group('nccl')", "pass"),
        ("dist.init_process_group('gloo')", "pass"),
        ("torch.ones(1).cuda()", "pass"),
    ],
)
def test_a_broken_transport_stops_only_a_job_that_takes_it(job, source, verdict):
    job.using("horovod-gloo").with_cuda([{"broken": "P2P"}, {}]).write("train.py", HEAD + PICKS + source)
    assert job.check(TORCHRUN).report["verdict"] == verdict


@pytest.mark.parametrize("fault", [{"broken": "P2P"}, {"kernel_error": "uncorrectable ECC error encountered"}])
@pytest.mark.parametrize(
    ("source", "verdict"),
    [(PICKS, "fail"), (MOVES_ON, "inconclusive"), (PICKS + MOVES_ON, "inconclusive")],
    ids=["one", "other", "both"],
)
def test_a_fault_of_gpus_that_the_program_may_pass_over(job, fault, source, verdict):
    job.using("horovod-gloo").with_cuda([fault, {}, {}, {}])
    job.write("train.py", HEAD + source + "dist.init_process_group('nccl')")
    assert job.check(TORCHRUN, "--engine direct").report["verdict"] == verdict


@pytest.mark.parametrize(
    ("environment", "example", "command", "name"),
    [
        ("horovod-gloo", "train_horovod.py", "horovodrun -np 2 python train.py", "Horovod"),
        ("torch", "train_mpi.py", "mpirun -np 2 --oversubscribe python train.py", "MPI"),
    ],
)
def test_horovod_and_mpi4py_get_no_torch_group(job, environment, example, command, name):
    result = job.with_open_mpi().using(environment).example(example).plant(NO_GROUP).check(command).passes()
    assert result.detail("allreduce").startswith(name) and result.report["bandwidth"]


def test_a_program_on_the_cpu_puts_no_rank_on_a_gpu(job):
    job.using("horovod-gloo").with_cuda([{"context_error": "all CUDA-capable devices are busy or unavailable"}])
    job.write("train.py", HEAD + "dist.init_process_group('gloo')\ndist.all_reduce(torch.ones(1))")
    assert job.check(TORCHRUN).passes().statuses["allreduce"] == "pass"


def test_nccl_that_is_still_starting_is_slow_and_not_stuck(job):
    job.with_torchs_group().with_cuda(2).plant('instead_of("torch.distributed.all_gather")(lambda *_: time.sleep(999))')
    result = with_enough_time(
        lambda timeout: job.check(TORCHRUN, timeout), 10, lambda each: "NCCL is still" in each.stdout
    )
    assert (result.report["verdict"], [each["code"] for each in result.findings]) == (
        "inconclusive",
        ["check-incomplete"],
    )
    assert "NCCL is still starting" in result.findings[0]["message"]


def test_a_workaround_is_not_blamed_for_a_fault_that_came_once(job):
    job.with_torchs_group().with_cuda(2).plant("""
        @instead_of("torch.distributed.all_reduce")
        def at_first(real, *args, **options):
            if not os.path.exists(f"failed{rank()}"):
                open(f"failed{rank()}", "w")
                raise RuntimeError("NCCL error: unhandled system error")
            return real(*args, **options)
    """)
    result = job.check(TORCHRUN)
    finding = result.only("rank-crashed", "warning")
    assert (result.status, finding["basis"]) == (3, "inferred") and "NCCL_P2P" not in finding["fix"]


def test_a_layout_other_than_the_planned_one_is_our_miss(job):
    real = job.with_open_mpi().prefix / "bin/python"
    job.write("bin/mpirun", '#!/bin/sh\nexec /usr/bin/mpirun $(echo "$@" | sed "s/-np 2/-np 3/")', executable=True)
    (job.folder / "bin/orterun").symlink_to("/usr/bin/orterun")
    result = job.check(f"bin/mpirun -np 2 --oversubscribe {real} train.py", "--timeout 600")
    assert (result.status, [each["code"] for each in result.findings]) == (3, ["check-incomplete"])
    assert "otherwise than launchcheck planned" in result.findings[0]["message"]


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        ("from mpi4py import MPI", "fail"),
        ("import mpi4py\nmpi4py.rc.initialize = False\nfrom mpi4py import MPI", "warn"),
        ("os.environ['OMPI_MCA_pml'] = 'ob1'\nfrom mpi4py import MPI", "pass"),
    ],
)
def test_an_mpi_that_cannot_start_stops_only_a_job_that_starts_it_so(job, source, verdict):
    job.with_open_mpi().write("train.py", f"import os\n{source}\nprint('done')")
    result = job.check("mpirun -np 2 --oversubscribe python train.py", OMPI_MCA_pml="absent")
    assert result.report["verdict"] == verdict, result.findings


@pytest.mark.parametrize(("call", "verdict"), [("Get_rank()", "warn"), ("allreduce(1)", "fail")])
def test_an_mpi_that_cannot_send_stops_only_a_job_that_sends(job, call, verdict):
    job.with_open_mpi().write("train.py", f"from mpi4py import MPI\nprint(MPI.COMM_WORLD.{call})")
    job.plant("""
        @after_import("mpi4py.MPI")
        def cut_off(mpi):
            real = mpi.COMM_WORLD
            asks = {"Get_rank": real.Get_rank, "Get_size": real.Get_size}
            mpi.COMM_WORLD = type("World", (), {**asks, "Allreduce": lambda *_: os.abort()})()
    """)
    result = job.check("mpirun -np 2 --oversubscribe python train.py")
    assert result.report["verdict"] == verdict, result.findings
