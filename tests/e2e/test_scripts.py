"""The real launchers, from inside real scripts."""

import pytest

from tests.support.needs import LAUNCHCHECK

TRAINED = "ranks: y = 3.00 x + 1.00"
SWEEP = """
    source {activate}
    sweep() {{
      for ranks in "$@"; do
        torchrun --standalone --nproc-per-node $ranks train.py
        echo "$ranks ranks: $?"
      done
    }}
    sweep 1 3 2 1
"""


@pytest.mark.parametrize(
    ("environment", "example", "command"),
    [
        ("horovod-gloo", "train_horovod.py", "horovodrun -np $n python train.py"),
        ("torch", "train_ddp.py", "torchrun --nproc-per-node $n train.py"),
        ("torch", "train_mpi.py", "mpirun -np $n --oversubscribe python train.py"),
    ],
)
def test_the_main_job_from_a_script(job, environment, example, command):
    job.with_open_mpi().using(environment).example(example)
    job.write("job.sh", f"set -euo pipefail\nn=$(expr 1 + 1)\n{command} 2>&1 | tee log\n")
    result = job.run("bash job.sh")
    assert (result.status, TRAINED in result.stdout) == (0, True), result.stderr
    assert "engine ray" in result.stderr and "pass  allreduce" in result.stderr
    assert "launchcheck" not in (job.folder / "log").read_text()


def test_each_layout_of_a_loop_in_a_function_is_probed_once_and_a_fault_stops_its_launch_alone(job):
    job.using("torch").write("job.sh", SWEEP.format(activate=job.prefix / "bin/activate"))
    job.env["PATH"] = "/usr/bin:/bin"
    job.plant('instead_of("torch.distributed.all_reduce", on_rank=2)(lambda *_, **__: os.abort())')
    result = job.run("--engine direct bash job.sh")
    assert result.stdout.splitlines() == ["1 ranks: 0", "3 ranks: 125", "2 ranks: 0", "1 ranks: 0"], result.stderr
    probed = [
        line.split()[2]
        for line in result.stderr.splitlines()
        if line.startswith("launchcheck: probing") and line.count(":") == 1
    ]
    assert probed == ["1", "3", "2"]
    assert "error[rank-crashed]: rank 2" in result.stderr and "has passed earlier" in result.stderr


def test_srun_with_an_activation_in_each_task(job, cluster):
    activate = job.using("torch").prefix / "bin/activate"
    job.env["PATH"] = "/usr/bin:/bin"
    task = f"bash -c 'source {activate}; python train.py'"
    for command in (f"{LAUNCHCHECK} --engine direct srun {task}", f"srun {LAUNCHCHECK} {task}"):
        done = cluster.shell(job, f"salloc -N2 -n2 {command}")
        assert (done.returncode, done.stderr.count("pass  allreduce  Gloo, 2 ranks")) == (0, 1), done.stderr
