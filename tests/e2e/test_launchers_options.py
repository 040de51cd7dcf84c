"""Options with which a launcher does more than start ranks. The job must run as it would without launchcheck."""

import pytest

from tests.support.needs import ENVS, LAUNCHCHECK, job_env

IN_JOB = "salloc -N2 -n2 LC srun"


@pytest.fixture
def marks(job, cluster):
    """Runs a line, and returns what its programs and hooks have noted."""
    mark = f"import sys; print(*sys.argv[1:2] or ['ran'], file=open({str(job.folder / 'marks')!r}, 'a'))"
    job.write("lib/mylib.py", "")
    job.write("needs.py", f"import mylib\n{mark}")
    for name in ("plain.py", "trainer", "sub/tool"):
        job.write(name, f"#!/usr/bin/python3\n{mark}", executable=True)
    job.write("hook", f"#!/bin/sh\necho hook >>{job.folder}/marks; echo export PYTHONPATH={job.folder}/lib", True)
    job.write("options.conf", f"-x PYTHONPATH={job.folder}/lib\n")
    job.write("job.sh", "#!/bin/sh\npython3 needs.py\n")

    def marks(line):
        for name in ("openmpi5", "horovod"):
            if name in line:
                job_env(name)
        done = cluster.shell(job, line.replace("LC ", f"{LAUNCHCHECK} --engine direct "))
        assert done.returncode == 0, done.stderr
        return sorted((job.folder / "marks").read_text().split())

    return marks


@pytest.mark.parametrize(
    "line",
    [
        f"{IN_JOB} --export=ALL,PYTHONPATH=$PWD/lib python3 needs.py",
        f"SLURM_EXPORT_ENV=ALL,PYTHONPATH=$PWD/lib {IN_JOB} python3 needs.py",
        "LC sbatch --wait --export=ALL,PYTHONPATH=$PWD/lib job.sh && ./trainer",
        "LC mpirun -np 2 --mca mca_base_env_list PYTHONPATH=$PWD/lib python3 needs.py",
        "LC mpirun -np 2 --tune options.conf python3 needs.py",
        "LC mpirun -np 2 --path sub tool",
        "PYTHONPATH=../lib LC mpirun -np 2 -wdir sub python3 ../needs.py",
        f"LC {ENVS}/horovod/bin/mpiexec -n 2 -genv=PYTHONPATH=$PWD/lib python3 needs.py",
        f"LC {ENVS}/openmpi5/bin/mpirun -n 2 --no-aggregate-help trainer ran",
        "salloc -N1 -n1 LC srun -n2 -Ol python3 plain.py",
    ],
)
def test_the_program_runs_once_a_rank(marks, line):
    assert marks(line) == ["ran"] * 2


@pytest.mark.parametrize("line", [f"{IN_JOB} --task-prolog=$PWD/hook", f"SLURM_TASK_PROLOG=$PWD/hook {IN_JOB}"])
def test_a_task_prolog_runs_only_for_the_job(marks, line):
    assert marks(f"{line} python3 needs.py") == ["hook", "hook", "ran", "ran"]


def test_tasks_at_different_commands_of_a_script_share_no_verdict(marks):
    script = "[ $SLURM_PROCID = 1 ] || LC python3 needs.py; LC python3 plain.py || exit"
    assert marks(f"srun -N2 -n2 bash -c '{script}'") == ["ran"] * 2
