"""The plan against what each real launcher does, for hand-written and generated command lines."""

import json
import random
import shlex

import pytest

from tests.support.needs import LAUNCHCHECK

# Each rank saves its host and its variables in a file of its own.
SHOW = """
    import json, os, socket
    with open(f"rank-{socket.gethostname()}-{os.getpid()}.json", "w") as file:
        json.dump({"host": socket.gethostname(), "env": dict(os.environ)}, file)
"""
PYTHON = "/usr/bin/python3"
ASK = "check --level static --device cpu"  # unlike `plan`, it asks the launcher


def agree(job, cluster, command, ask="plan", around="bash -c {}"):
    job.write("show.py", SHOW)
    done = cluster.shell(
        job, around.format(shlex.quote(f"{LAUNCHCHECK} {ask} --output plan.json -- {command}; {command}"))
    )
    seen = [json.loads(path.read_text()) for path in job.folder.glob("rank-*.json")]
    for path in job.folder.glob("rank-*.json"):
        path.unlink()
    report = json.loads((job.folder / "plan.json").read_text())
    ranks, story = report["plan"]["ranks"], f"{command}\n{done.stdout}{done.stderr}"
    if not seen:
        assert report["verdict"] == "fail", story
        return False
    assert (len(ranks), report["plan"]["world_size"]) == (len(seen), len(seen)), story
    assert not {"not-enough-slots", "launcher-failed", "check-incomplete"} & {
        finding["code"] for finding in report["findings"]
    }, story
    for rank in ranks:
        matches = [each for each in seen if each["host"] == rank["host"] and each["env"].items() >= rank["env"].items()]
        assert len(matches) == 1, f"{rank}\n{story}"
    return True


def spelled(chance, flag, value):
    """Underscores or dashes, `=` or a space."""
    return "--" + flag.replace("-", chance.choice("-_")) + chance.choice("= ") + str(value)


def host_list(chance, separator=":"):
    return [
        f"{host}{separator}{chance.randint(1, 3)}" for host in chance.sample(["node1", "node2"], chance.randint(1, 2))
    ]


@pytest.fixture(params=[4, 5])
def mpirun(request, job):
    """Open MPI's. One that is called by its whole path finds its own daemon on the other hosts."""
    return job.with_open_mpi_5() if request.param == 5 else job.with_open_mpi() and "mpirun"


def test_open_mpi(job, cluster, mpirun):
    job.write("hosts", "# two hosts\n\nnode2\tslots=2 max_slots=4  # the first\nnode1 slots = 1\n")
    job.write("repeated", "node1\nnode1\nnode2 slots=2\n")
    job.write("colons", "node2:2\n")
    commands = [
        "-hostfile hosts",
        "--hostfile repeated -np 4",
        "--hostfile colons",
        "-H node1,node1,node2 -c 3 -x A=1",
        "-H node1:2,node2:2 -N 1",
    ]
    commands += [
        f"-np 1 -x A=1 -H node1:3 {PYTHON} show.py : -np 2 -H node2:2",
        "-np 4 -H node1:2,node2:2 --rank-by node",
    ]
    chance = random.Random(1)
    for _ in range(12):
        mapping = chance.choice(["", "--map-by slot", "--map-by node", "--map-by ppr:1:node", "--oversubscribe"])
        commands.append(
            f"{chance.choice(['-np', '--np', '-n'])} {chance.randint(1, 5)} -H {','.join(host_list(chance))} {mapping}"
        )
    started = [agree(job, cluster, f"{mpirun} --bind-to none {options} {PYTHON} show.py -np 9") for options in commands]
    assert True in started and False in started


def test_open_mpis_other_ways_to_name_hosts(job, cluster, mpirun):
    job.write("hosts", "node2 slots=2\nnode1 slots=1\n")
    commands = [
        f"{mpirun} -H node2:2,node1:1",
        f"{mpirun} -H node1:2,node2:2 --map-by node --rank-by slot",
        "/usr/bin/mpirun --hostfile hosts -H +n1 -np 1",  # Open MPI 5 finds no slot for it
    ]
    for command in commands:
        assert agree(job, cluster, f"{command} --bind-to none {PYTHON} show.py")
    job.env |= {"OMPI_MCA_orte_default_hostfile": "hosts", "PRTE_MCA_prte_default_hostfile": "hosts"}
    assert agree(job, cluster, f"{mpirun} -np 3 --bind-to none {PYTHON} show.py")


@pytest.mark.parametrize(
    "options", ["--map-by core:oversubscribe", "--rankfile ranks -np 2", "--display-map --bind-to none"]
)
def test_open_mpi_is_asked_for_what_cannot_be_planned(job, cluster, mpirun, options):
    job.write("ranks", "rank 0=node2 slot=0\nrank 1=node1 slot=0\n")
    assert agree(job, cluster, f"{mpirun} -H node1:3,node2:3 {options} {PYTHON} show.py", ASK)


def test_intel_mpi(job, cluster):
    mpiexec = job.with_intel_mpi()
    job.write("hosts", "node2:2\nnode1:1\n")
    for command in (
        f"{mpiexec} -hosts node1,node2 -ppn 2 -n 3",
        f"env I_MPI_HYDRA_HOST_FILE=hosts {mpiexec} -ppn 1 -n 2",
    ):
        assert agree(job, cluster, f"{command} {PYTHON} show.py")
    assert agree(job, cluster, f"{mpiexec} -hosts node1,node2 -n 4 {PYTHON} show.py", ASK)


def test_the_hosts_of_pbs_and_grid_engine(job, cluster):
    job.using("horovod").write("pbs", "node1\nnode2\nnode2\n")
    job.write("sge", "node1 1 all.q@node1 UNDEFINED\nnode2 2 all.q@node2 UNDEFINED\n")
    assert agree(job, cluster, f"env PBS_NODEFILE=pbs mpiexec -launcher ssh -n 3 {PYTHON} show.py", ASK)
    grid_engine = "env PE_HOSTFILE=sge SGE_ROOT=/ ARC=x JOB_ID=1 OMPI_MCA_plm_rsh_disable_qrsh=1"
    assert agree(job, cluster, f"{grid_engine} /usr/bin/mpirun --bind-to none -np 3 {PYTHON} show.py", ASK)


def test_mpich(job, cluster):
    job.using("horovod").write("hosts", "# two hosts\nnode2:2\n\nnode1\n")
    commands = [
        "-f hosts",
        "-f hosts -n 5 -genv A 1",
        f"-n 1 -env A 1 {PYTHON} show.py : -n 2",
    ]
    chance = random.Random(2)
    commands += [
        f"-n {chance.randint(1, 6)} -hosts {','.join(host_list(chance))} {chance.choice(['', '-ppn 1', '-ppn 2'])}"
        for _ in range(8)
    ]
    assert all(agree(job, cluster, f"mpiexec {options} {PYTHON} show.py -n 9") for options in commands)


@pytest.mark.parametrize("environment", ["horovod", "horovod-gloo"])
def test_horovodrun(job, cluster, environment):
    job.using(environment).write("hosts", "node1 slots=2\r\nnode2\tslots=2\r\n")
    job.write("commented", "# hosts\nnode1 slots=2\n")
    job.write("tuning.yaml", "params:\n  cycle_time_ms: 5\n")
    slots = random.Random(environment).randint(2, 3)
    assert agree(
        job, cluster, f"horovodrun --num-proc={slots} --config-f tuning.yaml -H localhost:3 {PYTHON} show.py -np 9"
    )
    assert agree(job, cluster, f"horovodrun -np 3 --hostfile hosts --network-interface eth0 {PYTHON} show.py")
    assert agree(job, cluster, f"horovodrun -n 2 {PYTHON} show.py")
    assert not agree(job, cluster, f"horovodrun -np 1 --hostfile commented {PYTHON} show.py")


def test_torchrun(job, cluster):
    job.using("torch").env["PET_ROLE"] = "trainer"
    commands = [
        "torchrun --standalone --nproc-per 2 -m show --nproc-per 9",
        f"torchrun --nproc_per_node=cpu --no-python {PYTHON} show.py",
    ]
    commands += ["python -m torch.distributed.launch --nproc_per_node 2 --master_port 29612 show.py"]
    commands += ["env PET_NPROC_PER_NODE=2 CUDA_VISIBLE_DEVICES=3,1 torchrun --virtual-local-rank show.py"]
    chance = random.Random(3)
    meetings = [
        spelled(chance, "master-port", 29613),
        f"{spelled(chance, 'rdzv-backend', 'c10d')} {spelled(chance, 'rdzv-endpoint', 'node1:0')}",
    ]
    commands += [
        f"torchrun {spelled(chance, 'nproc-per-node', chance.randint(1, 3))} {meeting} show.py" for meeting in meetings
    ]
    assert all(agree(job, cluster, command) for command in commands)


def test_a_programs_argument_that_torchrun_takes_for_its_own(job, cluster):
    job.using("horovod-gloo").write("show.py", SHOW)
    job.plan("torchrun show.py --master 1").only("launcher-failed", "warning")
    assert "ambiguous option" in cluster.shell(job, "torchrun show.py --master 1").stderr
    assert agree(job, cluster, "torchrun -- show.py --master 1")


def test_deepspeed(job, cluster):
    job.using("launchers").write("hosts", "# one host\nnode1 slots=4\n")
    slots = ",".join(map(str, random.Random(4).sample(range(4), 2)))
    assert agree(job, cluster, f"deepspeed -H hosts --exclude node1:{slots} --master_addr node1 show.py --include x")
    assert agree(job, cluster, "env CUDA_VISIBLE_DEVICES=4,5 deepspeed --num_gpus=2 --master_port 29614 --module show")


def test_accelerate(job, cluster):
    job.using("launchers").write(
        "two.yaml",
        "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_processes: 2\nnum_machines: 1\nuse_cpu: false\n",
    )
    assert agree(job, cluster, "accelerate launch --config_file two.yaml show.py --num_processes 9")
    assert agree(
        job,
        cluster,
        f"accelerate launch --config-file=two.yaml {spelled(random.Random(5), 'num-processes', 3)} -m show",
    )
    assert agree(job, cluster, "accelerate launch --num_processes 2 show.py")


def test_srun(job, cluster):
    chance = random.Random(6)
    steps = ["-N2 -n4 --gres=gpu:2", "-n 4 --gpus-per-task=1", "--ntasks-per-node 1 -lu", "-w node2 -N1 -n2 -o log"]
    steps += [f"-n{chance.randint(2, 7)} -m {chance.choice(['block', 'cyclic'])}" for _ in range(3)]
    inside = "salloc -N2 --exclusive --gres=gpu:2 bash -c {}"
    assert all(agree(job, cluster, f"srun {step} {PYTHON} show.py", ASK, inside) for step in steps)
    assert not agree(job, cluster, f"srun -n 99 {PYTHON} show.py", "check --level static", inside)
