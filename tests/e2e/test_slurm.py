"""The files in launchers/, on real Slurm."""

import json
import subprocess

import pytest

from tests.support.cluster import running_cluster
from tests.support.needs import LAUNCHCHECK, ROOT
from tests.support.traces import wait_for

TRAINED = "ranks: y = 3.00 x + 1.00"


def submit(job, cluster, script, options):
    (job.folder / "bin").mkdir(exist_ok=True)
    job.write("bin/launchcheck", f'#!/bin/sh\nexec {LAUNCHCHECK} --output report.json "$@"\n', executable=True)
    cluster.shell(job, f"PATH=$PATH:{job.folder}/bin sbatch -o log {options} {script} train.py")
    wait_for(
        lambda: not cluster.shell(job, "sleep 0.5; squeue --noheader").stdout, 200
    )  # sbatch --wait sleeps for long
    status = cluster.shell(job, "scontrol --oneliner show job").stdout.rpartition(" ExitCode=")[2].partition(":")[0]
    return int(status), (job.folder / "log").read_text(), json.loads((job.folder / "report.json").read_text())


@pytest.mark.parametrize(
    ("name", "example", "engine", "launcher"),
    [
        ("srun", "ddp", "ray", "srun"),
        ("torchrun", "ddp", "direct", "torchrun"),
        ("horovodrun", "horovod", "direct", "horovodrun"),
    ],
)
def test_a_template_passes_and_then_trains(job, cluster, name, example, engine, launcher):
    job.using("torch" if name == "torchrun" else "horovod-gloo").example(f"train_{example}.py")
    job.env["LAUNCHCHECK_ENGINE"] = engine
    job.write("job.sh", (ROOT / f"launchers/{name}.sbatch").read_text().replace("#SBATCH --gpus-per-node=2\n", ""))
    status, log, report = submit(job, cluster, "job.sh", "--ntasks-per-node=1")
    assert (status, report["verdict"], report["engine"], "2 " + TRAINED in log) == (0, "pass", engine, True), log
    assert (report["plan"]["launcher"], [node["host"] for node in report["nodes"]]) == (launcher, ["node1", "node2"])


def test_each_task_with_a_gpu_of_its_own_on_two_hosts(job, cluster):
    job.using("horovod-gloo").with_cuda(2).write("train.py", "import torch")
    command = f"salloc -N2 -n4 --ntasks-per-node=2 --gpus-per-task=1 {LAUNCHCHECK} check --json --engine direct -- srun python train.py"
    report = json.loads(cluster.shell(job, command).stdout)
    seen = [(place["host"], place["index"], place["ordinal"], place["confirmed"]) for place in report["placements"]]
    assert seen == [(host, index, 0, True) for host in ("node1", "node2") for index in (0, 1)]
    assert report["verdict"] == "pass", report["findings"]


@pytest.mark.parametrize(
    ("asked", "step", "devices"),
    [
        ("-n4 --ntasks-per-node=2 --gpus-per-task=1", "--exclusive", "0,1"),
        ("--gpus=4 --ntasks-per-gpu=1", "", "0,1"),
        ("--gpus=3", "--whole", "0"),
    ],
)
def test_the_agent_sees_the_jobs_gpus_however_they_were_asked_for(job, cluster, asked, step, devices):
    job.with_any_torch().write("train.py", "import torch")
    check = f"{LAUNCHCHECK} check --json --engine direct --device cpu -- srun {step} python train.py"
    report = json.loads(cluster.shell(job, f"salloc -N2 {asked} {check}").stdout)
    assert report["verdict"] == "pass", report["findings"]
    assert report["evidence"]["plan"]["host_env"]["node2"]["CUDA_VISIBLE_DEVICES"] == devices


@pytest.mark.parametrize(
    ("master", "said"),
    [
        ("nowhere.invalid:29500", "does not resolve"),
        ("10.99.0.1:29500", "no address of node1's"),
        ("node1:29555", "open port 29555"),
    ],
)
def test_a_master_that_cannot_be_reached(job, cluster, master, said):
    address, port = master.split(":")
    torchrun = f"torchrun --nnodes 2 --node_rank \\$SLURM_NODEID --master_addr {address} --master_port {port} train.py"
    cluster.of(job).do("node2", "ip rule add ipproto tcp dport 29555 prohibit || true")
    done = cluster.shell(
        job.using("horovod-gloo"), f'salloc -N2 {LAUNCHCHECK} check --json -- srun bash -c "{torchrun}"'
    )
    [found] = json.loads(done.stdout)["findings"]
    assert (found["code"], found["severity"]) == ("rendezvous-timeout", "error") and said in found["message"] + found[
        "fix"
    ]


def test_a_host_of_the_allocation_that_is_down(job):
    with running_cluster(3, slurm_conf="MessageTimeout=3") as running:
        cluster = running.of(job.using("horovod-gloo"))
        down = "/run/cluster/on node3 /sbin/ip link set eth0 down"
        done = cluster.shell(
            job, f"salloc -N3 sh -c '{down}; {LAUNCHCHECK} check --json --timeout 30 -- srun python train.py'"
        )
    [found] = json.loads(done.stdout)["findings"]
    assert (found["severity"], found["hosts"]) == ("error", ["node3"])
    assert "srun --exclude=node3 --nodes=2 --ntasks=2 python train.py" in found["fix"]


def as_installed(job, name, warn_only=False):
    """The script with its two settings filled in. Each node has a scenario file of its own, or no GPUs."""
    job.with_gpus(2)
    library = f"[ -e $STANDIN_SCENARIO ] && export LD_LIBRARY_PATH={job.env['LD_LIBRARY_PATH']}"
    job.write(
        "launchcheck",
        f'#!/bin/sh\nexport STANDIN_SCENARIO={job.folder}/$SLURMD_NODENAME\n{library}\nexec {LAUNCHCHECK} "$@"\n',
        executable=True,
    )
    profile = (ROOT / "configs/prolog.toml").read_text()
    job.write("prolog.toml", profile if warn_only else profile.replace("warn-only = true", ""))
    text = (
        (ROOT / "launchers" / name).read_text().replace("/usr/local/bin/launchcheck", str(job.folder / "launchcheck"))
    )
    return job.write(name, text.replace("/etc/launchcheck/", f"{job.folder}/"), executable=True)


def give_gpus(job, node, cards):
    (job.with_gpus(cards).folder / "scenario").rename(job.folder / node)


def drained(job, cluster):
    lines = cluster.shell(job, "sinfo --noheader --list-reasons --format='%n %E'").stdout.splitlines()
    return dict(line.split(" ", 1) for line in lines)


def test_the_prolog_drains_only_the_node_with_a_fault(job):
    prolog = as_installed(job, "slurm-prolog.sh")
    give_gpus(job, "node1", [{}, {"held_mib": 40000, "compute_mode": 3}])
    give_gpus(job, "node2", [{}, {"ecc": 2}])
    give_gpus(job, "node3", 2)
    with running_cluster(3, slurm_conf=f"Prolog={prolog}\nPrologFlags=Alloc") as cluster:

        def status(words):
            return cluster.shell(job, f"timeout 30 srun {words}").returncode

        assert [
            status("-w node1 --gres=gpu:2 true"),
            status("-w node3 --gres=gpu:2 true"),
            status("-w node2 true"),
        ] == [0, 0, 0]
        assert status("-w node1 --gres=gpu:1 no-such-command") != 0
        assert status("-w node2 --gres=gpu:1 true") == 0  # its GPU is the healthy one
        assert drained(job, cluster) == {}
        cluster.shell(job, "sbatch -w node2 --gres=gpu:2 --wrap 'touch started'")
        assert list(wait_for(lambda: drained(job, cluster))) == ["node2"]
        assert not (job.folder / "started").exists()
        assert "GPU 1 has ECC errors" in cluster.shell(job, "sinfo -R").stdout


def test_the_prolog_finds_the_jobs_gpus_by_their_device_files(job, monkeypatch):
    """The site has taken /dev/nvidia1 out of gres.conf, so Slurm's GPU 1 is /dev/nvidia2."""
    monkeypatch.setenv("GPU_FILES", "0,2")
    prolog = as_installed(job, "slurm-prolog.sh")
    give_gpus(job, "node1", [{}, {"every_call": 999}, {}])
    give_gpus(job, "node2", [{"minor": 2, "remap_failed": 1}, {}, {"minor": 0}])
    with running_cluster(2, slurm_conf=f"Prolog={prolog}\nPrologFlags=Alloc") as cluster:
        for words in ("-w node1 --gres=gpu:2", "-w node2 --gres=gpu:1"):
            assert cluster.shell(job, f"timeout 60 srun {words} true").returncode == 0
        assert drained(job, cluster) == {}
        cluster.shell(job, "sbatch -w node2 --gres=gpu:2 --wrap true")
        assert wait_for(lambda: drained(job, cluster))["node2"].startswith("GPU 0 remap failed")


def test_the_health_check_drains_with_a_reason(job):
    script = as_installed(job, "slurm-health-check.sh")
    script.write_text(script.read_text().replace("\ncd /", "\nexport SLURM_CONF=/run/cluster/slurm.conf\ncd /"))
    give_gpus(job, "node1", 2)
    give_gpus(job, "node2", 2)
    with running_cluster(2, slurm_conf=f"HealthCheckProgram={script}\nHealthCheckInterval=1") as cluster:
        assert drained(job, cluster) == {}
        give_gpus(job, "node2", [{}, {"nvmlDeviceGetMemoryInfo": 15}])
        reasons = wait_for(lambda: drained(job, cluster))
    assert list(reasons) == ["node2"] and "has fallen off the bus" in reasons["node2"]


@pytest.mark.parametrize("change", ["as shipped", "no launchcheck", "a bad config"])
def test_the_prolog_script_drains_on_69_alone(job, change):
    prolog = as_installed(job, "slurm-prolog.sh", warn_only=change == "as shipped")
    give_gpus(job, "node1", [{"ecc": 2}])
    if change == "no launchcheck":
        (job.folder / "launchcheck").unlink()
    if change == "a bad config":
        job.write("prolog.toml", "timeout = [")
    env = {"SLURMD_NODENAME": "node1", "SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0"}
    assert subprocess.run([prolog], env=env).returncode == 0
