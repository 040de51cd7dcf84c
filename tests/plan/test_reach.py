import pytest

from launchcheck.rules.relaunch import without_hosts
from tests.support.evidence import plan_of

ALLOCATION = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "node[1-3]", "SLURM_TASKS_PER_NODE": "2(x3)"}


@pytest.mark.parametrize(
    ("command", "env", "argv", "certain"),
    [
        (
            "horovodrun -np 2 -H a:1,b:1 -p 2222 -i key python t.py",
            {},
            "ssh -o StrictHostKeyChecking=no -p 2222 -i key",
            True,
        ),
        ("mpirun -H a,b --mca plm_rsh_args '-p 2222' python t.py", {}, "ssh -p 2222", True),
        ("mpirun -H a,b python t.py", {"OMPI_MCA_plm_rsh_agent": "/etc/mpi/kubexec.sh"}, "/etc/mpi/kubexec.sh", False),
        ("mpirun -H a,b python t.py", {"PBS_JOBID": "1"}, "ssh", False),
        ("mpirun -hosts a,b -bootstrap-exec-args '-p 22' python t.py", {}, "ssh -p 22", True),
        ("mpirun -np 6 python t.py", ALLOCATION, "srun", True),
        ("srun python t.py", ALLOCATION, "srun", True),
    ],
)
def test_the_launchers_own_way_to_its_hosts(command, env, argv, certain):
    remote = plan_of(command, env).remote
    assert (" ".join(remote.argv), remote.certain) == (argv, certain)


def test_a_launcher_that_refuses_inside_one_on_several_hosts():
    [mistake] = plan_of("srun -N2 mpirun -np x python t.py", ALLOCATION).mistakes
    assert "-np x" in mistake.message


def test_one_host_needs_none():
    assert plan_of("horovodrun -np 2 -H localhost:2 python t.py").remote is None


def test_open_mpi_leaves_variables_behind():
    plan = plan_of("env NCCL_A=1 NCCL_B=2 mpirun -H node1,b -x NCCL_B python t.py", {"CUDA_VISIBLE_DEVICES": "1"})
    seen = [[plan.variable(rank, name) for name in ("NCCL_A", "NCCL_B", "CUDA_VISIBLE_DEVICES")] for rank in plan.ranks]
    assert seen == [["1", "2", "1"], [None, "2", None]]


@pytest.mark.parametrize(
    ("command", "env", "fixed"),
    [
        (
            "env A=1 horovodrun -np 5 -H a:2,node2:1,c:2 --verbose python t.py 'x y'",
            {},
            "env A=1 horovodrun -np 4 -H a:2,c:2 --verbose python t.py 'x y'",
        ),
        ("mpirun -hosts a,node2 -ppn 2 python t.py", {}, "mpirun -n 2 -hosts a:2 python t.py"),
        ("srun -N3 -n6 python t.py", ALLOCATION, "srun --exclude=node2 --nodes=2 --ntasks=4 python t.py"),
    ],
)
def test_the_command_without_a_host(command, env, fixed):
    assert without_hosts(plan_of(command, env), ["node2"])[0] == fixed
