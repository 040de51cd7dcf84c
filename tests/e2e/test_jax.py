"""Real JAX, on the CPU."""

import pytest

from tests.support.gpus import smi_xml

SUMS = """
    import jax, numpy
    from jax.experimental.multihost_utils import process_allgather
    jax.distributed.initialize()
    print(f"sum {process_allgather(numpy.int32(jax.process_index() + 1)).sum()}\\n", end="")
"""
PLACED = "import jax\njax.distributed.initialize()\n"


def test_two_processes_under_slurm_are_checked_and_then_run(job, cluster):
    job.using("stacks").write("train.py", SUMS)
    done = cluster.shell(job, f"salloc -N2 -n2 {job.command('')[0]} --engine direct srun python train.py")
    assert (done.returncode, done.stdout.count("sum 3\n")) == (0, 2), done.stderr
    assert "2 cpu devices in 2 processes" in done.stderr and "Check passed (" in done.stderr
    assert "Gloo" not in done.stderr.partition("Starting the job")[0]


def test_one_process_drives_all_its_devices_and_no_torch_check_passes(job):
    job.using("stacks").write("train.py", "import jax\nfrom torch.utils.data import DataLoader\n")
    job.env |= {
        "XLA_FLAGS": "--xla_dump_to=dump",
        "JAX_COMPILATION_CACHE_DIR": "dump",
        "JAX_TRANSFER_GUARD": "disallow",
    }
    result = job.check("python train.py", JAX_NUM_CPU_DEVICES="4").passes()
    assert not (job.folder / "dump").exists()
    assert result.detail("allreduce").startswith("JAX") and "4 cpu devices in 1 process" in result.detail("jax")
    assert [result.statuses[name] for name in ("imports", "kernels", "events")] == ["skipped"] * 3
    best = result.report["bandwidth"][-1]
    assert best["busbw_gbps"] == pytest.approx(best["algbw_gbps"] * 1.5)


def test_a_wrong_sum_with_preallocation_off_and_no_gpu_found(job):
    job.using("stacks").with_gpus(1).write("train.py", "import jax\n")
    job.plant("""
        @after_import("jax")
        def _(jax):
            assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
            jit = jax.jit
            jax.jit = lambda work, **how: jit(lambda rows: work(rows) + 1, **how) if "out_shardings" in how else jit(work, **how)
    """)
    result = job.check("python train.py")
    assert "JAX's all-reduce" in result.only("allreduce-wrong")["message"]
    assert "JAX finds no GPU" in result.findings[1]["message"]


@pytest.mark.parametrize(
    ("program", "options", "code"),
    [
        (PLACED, "--ntasks-per-node=4 --gpus-per-node=4", None),
        (PLACED, "--ntasks-per-node=4 --gpus-per-task=1", "device-ordinal-out-of-range"),
        (PLACED, "--ntasks-per-node=1 --gpus-per-node=4", "gpus-unused"),
        (PLACED.replace("()", "(local_device_ids=[0])"), "--ntasks-per-node=4 --gpus-per-task=1", None),
        (PLACED.replace("()", "(local_device_ids=[0, 1, 2, 3])"), "--ntasks-per-node=1 --gpus-per-node=4", None),
    ],
)
def test_under_slurm_a_process_takes_the_gpu_of_its_local_rank(job, program, options, code):
    job.write("train.py", program)
    job.write("gpus.xml", smi_xml(4))
    result = job.plan(f"srun -N1 {options} python3 train.py", "--inventory gpus.xml")
    assert [each["code"] for each in result.findings] == ([code] if code else [])
