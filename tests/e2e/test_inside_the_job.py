"""Copies of launchcheck inside one job: one check, one report, and all start or none does."""

import json
import subprocess

import pytest

from tests.support.job import with_enough_time
from tests.support.needs import LAUNCHCHECK

TRAINED = "ranks: y = 3.00 x + 1.00"
MARK = "import os; open(f'started-{os.getpid()}', 'w')"
FROM_SLURM = "import os; os.environ.update(RANK=os.environ['SLURM_PROCID'], LOCAL_RANK=os.environ['SLURM_LOCALID'], WORLD_SIZE='3', MASTER_ADDR='node1', MASTER_PORT='29615')\n"


def reports(text):
    return text.count("launchcheck  ")


def started(job):
    return len(list(job.folder.glob("started-*")))


def on_both_hosts(job, cluster, *commands):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": job.env}
    copies = [
        subprocess.Popen([*cluster.on(f"node{n}", job), "bash", "-c", command], **pipes)
        for n, command in enumerate(commands, 1)
    ]
    return "".join(copy.communicate(timeout=400)[0] for copy in copies), [copy.returncode for copy in copies]


def torchrun(node_rank, options="", program="train.py"):
    return f"{LAUNCHCHECK} {options} torchrun --nnodes 2 --node_rank {node_rank} --master_addr node1 --master_port 29616 {program}"


def test_srun(job, cluster):
    job.using("horovod-gloo").example("train_ddp.py").write(
        "train.py", FROM_SLURM + (job.folder / "train.py").read_text()
    )
    done = cluster.shell(job, f"srun -N2 -n3 {LAUNCHCHECK} --output report.json python train.py")
    assert (done.returncode, reports(done.stderr), TRAINED in done.stdout) == (0, 1, True), done.stderr
    report = json.loads((job.folder / "report.json").read_text())
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    assert (report["verdict"], report["plan"]["launcher"], report["plan"]["world_size"]) == ("pass", "srun", 3)
    assert [statuses[name] for name in ("allreduce", "mpi", "horovod")] == ["pass", "skipped", "skipped"]
    assert [node["host"] for node in report["nodes"]] == ["node1", "node2"]


def test_srun_with_one_copy_that_crashes(job, cluster):
    job.with_any_torch().write("train.py", f"import torch; {MARK}; torch.distributed.init_process_group('gloo')")
    job.plant('instead_of("torch.distributed.init_process_group", on_rank=2)(lambda *_, **__: os._exit(5))')
    done = cluster.shell(job, f"srun -N2 -n3 {LAUNCHCHECK} python train.py")
    assert (done.returncode, reports(done.stderr), started(job)) == (125, 1, 0), done.stderr
    assert "error[rank-crashed]: rank 2 on node2" in done.stderr


def test_srun_with_one_gpu_a_task(job, cluster):
    job.using("horovod-gloo").with_cuda(2)
    done = cluster.shell(job, f"srun -N1 -n2 --gpus-per-task=1 {LAUNCHCHECK} check --json -- python train.py")
    assert [
        (place["index"], place["ordinal"], place["confirmed"]) for place in json.loads(done.stdout)["placements"]
    ] == [(0, 0, True), (1, 0, True)]
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("gpu", "codes"), [("$SLURM_LOCALID", []), ("0", ["duplicate-gpu"])])
def test_copies_whose_programs_are_each_given_their_gpu(job, cluster, gpu, codes):
    job.using("horovod-gloo").with_cuda(2).write(
        "train.py",
        "import sys, torch\ntorch.cuda.set_device(int(sys.argv[1]))\ntorch.distributed.init_process_group('nccl')",
    )
    job.write("rank.sh", f"{LAUNCHCHECK} check --json -- python train.py {gpu}\n")
    done = cluster.shell(job, "srun -N1 -n2 --gpus-per-node=2 bash rank.sh")
    assert sorted({each["code"] for each in json.loads(done.stdout)["findings"]}) == codes


def test_open_mpi_across_hosts(job, cluster):
    job.with_open_mpi().write("train.py", "from mpi4py import MPI; print('sum', MPI.COMM_WORLD.allreduce(1))")
    done = cluster.shell(job, f"mpirun -np 2 -H node2,node1 -x PATH -x HOME {LAUNCHCHECK} python train.py")
    assert (done.returncode, reports(done.stderr), "sum 2" in done.stdout) == (0, 1, True), done.stderr
    assert "Check passed" in done.stderr and not list((job.folder / "home").iterdir())


@pytest.mark.parametrize("mpi", ["open-mpi-5", "intel-mpi"])
@pytest.mark.parametrize("listed", ["node1,node3", "node3,node1"])
def test_other_mpis_on_hosts_that_share_no_folder(job, hosts, mpi, listed):
    job.with_any_torch().write("train.py", f"import torch; {MARK}")
    if mpi == "intel-mpi":
        mpirun = f"{job.with_intel_mpi()} -hosts {listed} -ppn 1"
    else:
        mpirun = f"{job.with_open_mpi_5()} -H {listed} -x PATH"
    done = hosts.shell(job, f"{mpirun} -n 2 env HOME=/dev/shm {LAUNCHCHECK} python train.py")
    assert (done.returncode, reports(done.stderr), started(job)) == (0, 1, 2), done.stderr
    assert "2 ranks on 2 hosts" in done.stderr and "Check passed" in done.stderr, done.stderr


def test_srun_from_an_interactive_allocation(job, cluster):
    job.with_any_torch().write("train.py", f"import torch; {MARK}")
    job.write(
        "typed.sh",
        f"[ -t 0 ] || exit 0\n{LAUNCHCHECK} check -- python train.py >alone 2>&1\nsrun -n2 --overlap {LAUNCHCHECK} python train.py 2>both\n",
    )
    done = cluster.shell(job, "script -qec 'salloc -N2 -n2 srun -n2 --pty bash typed.sh' /dev/null")
    alone, both = ((job.folder / name).read_text() for name in ("alone", "both"))
    assert "1 rank on 1 host" in alone and "Check passed" in alone, alone + done.stdout
    assert (reports(both), "2 ranks on 2 hosts" in both, "Check passed" in both) == (1, True, True), both


def test_a_master_whose_name_comes_late(job, hosts):
    """As that of a Kubernetes pod does."""
    job.with_torchs_group()
    hosts.do("node1", "(sleep 5; echo 10.88.0.1 pod-0 >>/etc/hosts) >/dev/null 2>&1 &")
    command = f"{LAUNCHCHECK} check -- torchrun --nnodes 2 --rdzv_backend c10d --rdzv_endpoint pod-0:29617 train.py"
    text, statuses = on_both_hosts(job, hosts, command, command)
    assert (statuses, reports(text), "2 ranks on 2 hosts" in text, "never" in text) == ([0, 0], 1, True, False), text


def test_mpich_with_horovod(job):
    job.using("horovod").example("train_horovod.py")
    result = job.run("python train.py", before=["mpirun", "-np", "2"])
    assert (result.status, reports(result.stderr), TRAINED in result.stdout) == (0, 1, True), result.stderr
    assert "2 ranks on 1 host" in result.stderr


def test_mpirun_with_one_copy_whose_program_is_missing(job):
    job.with_open_mpi().write("train.py", MARK)
    result = job.run(
        "python absent.py",
        before=["mpirun", "--oversubscribe", "-np", "1", LAUNCHCHECK, "python", "train.py", ":", "-np", "1"],
    )
    assert (result.status, reports(result.stderr), started(job)) == (125, 1, 0), result.stderr
    assert "That is rank 1" in result.stderr


def test_a_task_without_launchcheck_is_named(job):
    job.with_open_mpi().write("train.py", "open('started-here', 'w')")
    result = job.run("--timeout 6 python train.py : -np 1 true", before=["mpirun", "--oversubscribe", "-np", "1"])
    assert (result.status, started(job)) == (0, 1)
    assert "task 1 never arrived" in result.stderr and "inconclusive" in result.stderr


def test_torchrun_on_each_host(job, cluster):
    job.using("horovod-gloo").example("train_ddp.py")
    text, statuses = on_both_hosts(job, cluster, torchrun(0), torchrun(1))
    assert (statuses, reports(text), "Check passed" in text, TRAINED in text) == ([0, 0], 1, True, True), text


@pytest.mark.parametrize(
    ("second", "code"), [(torchrun(0), "duplicate-node-rank"), (torchrun(1, program="absent.py"), "program-not-found")]
)
def test_torchrun_with_one_bad_copy(job, cluster, second, code):
    job.using("horovod-gloo").write("train.py", MARK)
    text, statuses = on_both_hosts(job, cluster, torchrun(0), second)
    assert (statuses, reports(text), f"error[{code}]" in text, started(job)) == ([125, 125], 1, True, 0), text


@pytest.mark.parametrize(
    ("prepare", "program", "status"),
    [
        ("touch data.txt", "train.py", 0),
        ("touch data.txt; cp train.py late.py", "late.py", 0),
        ("true", "train.py", 125),
    ],
)
def test_the_first_host_prepares_files_while_the_other_waits(job, cluster, prepare, program, status):
    job.using("horovod-gloo").write("train.py", "open('data.txt')\n" + MARK)
    wait = "until grep -qs 'waiting for' second.log; do sleep 0.1; done"
    first, second = (torchrun(each, program=program) for each in (0, 1))
    text, statuses = on_both_hosts(job, cluster, f"{wait}; {prepare}; {first}", f"{second} 2>second.log")
    assert (statuses, started(job)) == ([status, status], 0 if status else 2), text


@pytest.mark.parametrize(("node_rank", "severity"), [(0, "error"), (1, "warning")])
@pytest.mark.parametrize(("program", "code"), [("train.py", "data-path-missing"), ("late.py", "program-not-found")])
def test_a_host_that_has_not_met_the_first_cannot_be_sure_of_its_files(job, node_rank, severity, program, code):
    job.using("horovod-gloo").write("train.py", "open('data.txt')")
    command = f"torchrun --nnodes 2 --node_rank {node_rank} --master_addr node1 --master_port 29617 {program}"
    found = job.check(command, "--level static").findings
    assert [each["severity"] for each in found if each["code"] == code] == [severity]


def test_a_host_without_launchcheck_is_not_kept_waiting_until_it_gives_up(job, cluster):
    job.using("horovod-gloo").example("train_ddp.py")
    first, second = (torchrun(each).replace("--nnodes", "--rdzv_conf timeout=45 --nnodes") for each in (0, 1))
    text, statuses = on_both_hosts(job, cluster, first, second[second.index("torchrun") :])
    assert (statuses, "node rank 1 never arrived" in text, TRAINED in text) == ([0, 0], True, True), text
    assert text.count("waiting for launchcheck on the job's other hosts") == 1


def test_a_peer_whose_program_has_a_timeout_is_not_kept_waiting_either(job, cluster):
    group = "torch.distributed.init_process_group('gloo', timeout=datetime.timedelta(seconds=60))"
    job.using("torch-1.7").write(
        "train.py", f"import datetime, torch\n{group}\ntorch.distributed.barrier()\nprint('met')"
    )
    job.env["GLOO_SOCKET_IFNAME"] = "eth0"
    launch = (
        "python -m torch.distributed.launch --use_env --nnodes 2 --master_addr node1 --master_port 29618 --node_rank"
    )
    text, statuses = on_both_hosts(job, cluster, f"{LAUNCHCHECK} {launch} 0 train.py", f"{launch} 1 train.py")
    assert (statuses, text.count("met\n")) == ([0, 0], 2), text


def test_a_peer_that_the_script_starts_itself_is_not_waited_for(job, cluster):
    job.using("horovod-gloo").example("train_ddp.py")
    launch = "torchrun --rdzv_conf timeout=1800 --nnodes 2 --master_addr node1 --master_port 29619 --node_rank"
    job.write("job.sh", f'ssh node2 "cd $PWD && PATH=$PATH {launch} 1 train.py" &\n{launch} 0 train.py\nwait\n')
    text, statuses = on_both_hosts(job, cluster, f"{LAUNCHCHECK} --timeout 1h bash job.sh")  # or it would wait 10 min
    assert (statuses, "node rank 1 never arrived" in text, TRAINED in text) == ([0], True, True), text


def test_one_srun_for_each_host(job, cluster):
    job.using("horovod-gloo").example("train_ddp.py")
    launch = "torchrun --nnodes 2 --master_addr node1 --master_port 29620 --node_rank $n train.py"
    job.write("job.sh", f"for n in 0 1; do srun -N1 -n1 -r$n {launch} & done\nwait\n")
    done = cluster.shell(job, f"salloc -N2 {LAUNCHCHECK} --engine direct bash job.sh")
    assert (done.returncode, TRAINED in done.stdout) == (0, True), done.stderr


def test_a_host_without_the_launcher_stops_the_others(job, cluster):
    job.using("horovod-gloo").write("train.py", MARK)
    text, statuses = on_both_hosts(job, cluster, torchrun(0), "PATH=/nowhere " + torchrun(1))
    assert (statuses, "torchrun is not on PATH" in text, started(job)) == ([125, 127], True, 0), text


def test_a_hang_on_the_other_host(job, cluster):
    job.with_torchs_group().plant(
        'instead_of("torch.distributed.all_reduce", on_rank=1)(lambda *_, **__: time.sleep(999))'
    )
    text, statuses = with_enough_time(
        lambda timeout: on_both_hosts(job, cluster, torchrun(0, timeout), torchrun(1, timeout)),
        12,
        reached=lambda outcome: "time ran out" not in outcome[0],
    )
    assert (statuses, "error[collective-timeout]: rank 1 on node2" in text) == ([125, 125], True), text


def test_srun_as_the_command(job, cluster):
    job.with_any_torch().write(
        "train.py",
        MARK + "\nimport torch.distributed as dist\nif 'JOIN' in os.environ: dist.init_process_group('gloo')",
    )
    outside = cluster.shell(
        job,
        f"jobs=$(scontrol show job | grep -c ^JobId); {LAUNCHCHECK} check -- srun -n2 python train.py; echo $(($(scontrol show job | grep -c ^JobId) - jobs))",
    )
    assert "srun … launchcheck python" in outside.stdout and outside.stdout.endswith("\n0\n")
    done = cluster.shell(job, f"salloc -w node1 -n2 {LAUNCHCHECK} --engine direct srun -o log-%t python train.py")
    assert (done.returncode, "pass  allreduce" in done.stderr, started(job)) == (0, True, 2), done.stderr
    assert [path.read_text() for path in job.folder.glob("log-*")] == ["", ""]


def test_sbatch_is_checked_against_the_partition_and_then_submitted(job, cluster):
    script = "#!/bin/bash\n#SBATCH --gres=gpu:{}\ntouch started-batch\npython train.py\n"
    job.with_any_torch().write("job.sh", script.format(8))
    done = cluster.shell(job, f"{LAUNCHCHECK} sbatch --wait job.sh")
    assert (done.returncode, "has more than 2" in done.stderr, started(job)) == (125, True, 0), done.stderr
    job.write("job.sh", script.format(2))
    done = cluster.shell(job, f"{LAUNCHCHECK} sbatch --wait job.sh")
    assert (done.returncode, "Submitted batch job" in done.stdout, started(job)) == (0, True, 1), done.stderr
