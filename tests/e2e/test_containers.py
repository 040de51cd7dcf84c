"""Real apptainer and podman, on two hosts with sshd and Slurm."""

import os
import shlex
import signal
import time

import pytest

from tests.support.containers import IMAGE, IMAGE_WITHOUT_SHELL, TRAINS, Images
from tests.support.gpus import smi_xml
from tests.support.job import Job
from tests.support.needs import LAUNCHCHECK
from tests.support.traces import descendants

TORCHRUN = "torchrun --standalone --nproc-per-node 2 train.py"
TWO_HOSTS = "torchrun --nnodes 2 --node-rank $SLURM_NODEID --master-addr node1 --master-port 29611 train.py"


@pytest.fixture(scope="module")
def images(cluster, tmp_path_factory):
    return Images(cluster, Job(tmp_path_factory.mktemp("images"), None))


@pytest.fixture
def run(images, job):
    return images.for_job(job.with_torchs_group())


@pytest.fixture
def hosts(cluster, job, run):
    """Whatever the test does, no process, file or container is left."""
    hosts = cluster.of(job)
    yield hosts
    give_up = time.monotonic() + 20
    while (left := hosts.left() + containers(hosts)) and time.monotonic() < give_up:
        time.sleep(0.2)
    assert left == []


def containers(hosts):
    return [name for host in ("node1", "node2") for name in hosts.do(host, "podman ps -aq").split()]


def underscores(command):
    """torch 1.13 knows no other spelling."""
    return " ".join("--" + word[2:].replace("-", "_") if word.startswith("--") else word for word in command.split())


def static(hosts, command, **env):
    return hosts.check(command, "--level static", **env)


@pytest.mark.parametrize("runtime", ["apptainer", "podman"])
def test_torchrun_passes_and_then_trains(job, run, hosts, runtime):
    job.write("train.py", TRAINS)
    done = hosts.run(f"{getattr(run, runtime)()} {underscores(TORCHRUN)}")
    assert (done.status, done.stdout) == (0, "gradient 3.0\n" * 2), done.stderr
    assert f"in a container ({runtime})" in done.stderr and "Gloo, 2 ranks; values verified" in done.stderr
    assert "Check passed (" in done.stderr


@pytest.mark.parametrize(
    "launch",
    [
        "{launchcheck} srun bash -c '{apptainer} {torchrun}'",
        "srun bash -c '{launchcheck} {podman} {torchrun}'",
    ],
)
def test_two_hosts_pass_and_then_train(job, run, hosts, launch):
    job.write("train.py", TRAINS)
    line = launch.format(
        launchcheck=LAUNCHCHECK, apptainer=run.apptainer(), podman=run.podman(), torchrun=underscores(TWO_HOSTS)
    )
    job.write("job.sh", line)
    done = hosts.shell(job, "salloc -N2 -n2 bash job.sh")
    assert (done.returncode, done.stdout) == (0, "gradient 3.0\n" * 2), done.stderr
    assert "2 ranks on 2 hosts" in done.stderr and "Gloo, 2 ranks; values verified" in done.stderr
    assert "Check passed (" in done.stderr, done.stderr


def test_mpirun_outside_is_really_run(job, images, cluster):
    run = images.for_job(job.using("horovod"))
    job.write("train.py", "from mpi4py import MPI\nprint(MPI.COMM_WORLD.Get_rank())\n")
    hosts = cluster.of(job)
    result = hosts.check(f"{job.prefix}/bin/mpirun -hosts node1,node2 -np 2 {run.apptainer()} python train.py").passes()
    assert result.statuses["mpi"] == "pass" and [node["host"] for node in result.report["nodes"]] == ["node1", "node2"]
    assert hosts.left() == []


def test_from_a_host_that_is_not_the_jobs(job, run, hosts):
    done = hosts.shell(job, f"salloc -N1 -w node2 {LAUNCHCHECK} check srun {run.apptainer()} python train.py")
    assert "Gloo, 1 rank; values verified" in done.stdout and "Check passed (" in done.stdout, done.stdout + done.stderr


def test_a_mount_that_the_script_makes_and_a_container_that_it_removes(job, run, hosts):
    job.write("plain.py", "print('ran')\n")
    job.write("task.sh", f"mkdir -p made\n{run.apptainer('-B made:/mnt')} python plain.py\n")
    job.write("job.sh", f"podman rm -f old >/dev/null || true\n{run.podman()} python plain.py\n")
    for line in (f"salloc -N1 {LAUNCHCHECK} srun bash task.sh", f"{LAUNCHCHECK} --level static bash job.sh"):
        done = hosts.shell(job, line)
        assert (done.returncode, done.stdout) == (0, "ran\n") and "Error" not in done.stderr, done.stderr


@pytest.mark.parametrize(("end", "severity"), [("&", "warning"), ("& wait", "error")])
def test_a_background_command_may_still_make_the_input_of_a_job_in_a_container(job, run, hosts, end, severity):
    job.write("data/notes", "")
    job.write("reads.py", "open('labels.txt')\n")
    job.write("job.sh", f"cp data/* . {end}\n{run.podman()} python reads.py\n")
    done = hosts.shell(job, f"{LAUNCHCHECK} --level static bash job.sh")
    assert f"{severity}[data-path-missing]" in done.stderr


def test_the_program_and_its_script_are_read_inside(job, run, hosts):
    result = static(hosts, f"{run.podman()} python /only-inside.py").passes()
    assert result.detail("imports").startswith("torch 1.13")
    job.write("job.sh", "cd /job\npython3 flawed.py\n")
    job.write("flawed.py", "import a_package_that_the_image_lacks\n")
    assert "a_package_that" in static(hosts, f"{run.podman()} bash job.sh").only("import-failed")["message"]


def test_a_file_that_is_not_mounted_and_the_fix(job, run, hosts):
    found = static(hosts, f"{run.podman(mounts_folder=False)} python train.py").only("program-not-found")
    assert "is not mounted in the container" in found["message"]
    job.write("train.py", f"open('{job.folder}/labels.txt')\n")
    job.write("labels.txt", "cat\n")
    static(hosts, found["fix"]).passes()
    found = static(hosts, f"{run.podman()} python train.py").only("data-path-missing")
    static(hosts, found["fix"]).passes()


def test_a_small_dev_shm_and_the_fix(run, hosts):
    found = static(hosts, f"{run.podman('')} python train.py").only("shm-too-small", "warning")
    static(hosts, found["fix"]).passes()


def test_variables_lost_to_cleanenv_and_the_fix(job, run, hosts):
    job.write("train.py", "print()\n")
    job.env["NCCL_IB_DISABLE"] = "1"
    found = static(hosts, f"{run.apptainer('--cleanenv')} python train.py").only("variable-not-forwarded", "warning")
    assert found["message"].startswith("NCCL_IB_DISABLE does not reach")
    fixed = found["fix"].splitlines()[0].replace('"$NCCL_IB_DISABLE"', "1")
    static(hosts, fixed).passes()
    result = job.plan(f"srun -n2 {run.apptainer('--containall')} python train.py")
    assert "SLURM_PROCID" in result.only("variable-not-forwarded", "warning")["message"]


def test_a_forgotten_nv_and_the_fix(job, run, hosts):
    job.with_gpus(2)
    # apptainer finds the driver's libraries through the linker's cache.
    libraries = job.env["LD_LIBRARY_PATH"]
    hosts.do("node1", f"ldconfig -C ld.so.cache -X {libraries}; mount --bind ld.so.cache /etc/ld.so.cache")
    try:
        found = static(hosts, f"{run.apptainer()} {underscores(TORCHRUN)}").only("no-visible-gpu")
        assert found["message"].startswith("the job's container has none of the host's 2 GPUs")
        fixed = static(hosts, found["fix"].splitlines()[0])
        assert [len(node["gpus"]) for node in fixed.report["nodes"]] == [2]
        assert "built without CUDA" in fixed.only("no-visible-gpu")["message"]  # this torch is a CPU build
        job.write("train.py", "import torch\ntorch.ones(1).to('cuda' if torch.cuda.is_available() else 'cpu')\n")
        static(hosts, f"{run.apptainer()} python train.py").only("no-visible-gpu", "warning")
    finally:
        hosts.do("node1", "umount /etc/ld.so.cache")


@pytest.mark.parametrize(("option", "missing"), [("--gpus 2", [2, 3]), ("--gpus '\"device=1,2,3\"'", [3])])
def test_more_ranks_than_the_containers_gpus(job, option, missing):
    job.write("bin/docker", "", executable=True)
    job.write("gpus.xml", smi_xml(4))
    job.env["PATH"] = f"{job.folder}/bin"
    result = job.plan(f"docker run {option} image torchrun --nproc-per-node 4 train.py", "--inventory gpus.xml")
    assert result.only("device-ordinal-out-of-range", "warning")["ranks"] == missing
    job.plan("docker run --gpus 4 image torchrun --nproc-per-node 4 train.py", "--inventory gpus.xml").passes()


def test_an_image_whose_cuda_is_too_new(job):
    """The message is that of NVIDIA's container toolkit."""
    refusal = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8, please update your driver"
    job.write("bin/docker", f'#!/bin/sh\n[ "$1" = run ] || exit 0\necho "{refusal}" >&2; exit 125\n', executable=True)
    job.env["PATH"] = f"{job.folder}/bin"
    assert "cuda>=12.8" in job.check("docker run --gpus all image python train.py").only("driver-too-old")["message"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (lambda run: run.apptainer("-B /absent:/data"), "a folder to be mounted does not exist"),
        (lambda run: run.podman("-v /absent:/data"), "a folder to be mounted does not exist"),
        (lambda run: run.apptainer(image="absent.sif"), "its image does not exist"),
        (lambda run: run.podman("--pull never", "localhost/absent"), "has no image localhost/absent"),
        (lambda run: run.podman("--device nvidia.com/gpu=all"), "no way to hand over GPUs"),
        (lambda run: run.podman("--ipc host --shm-size 1g"), "refuses --shm-size"),
    ],
)
def test_a_container_that_cannot_start(job, run, hosts, command, words):
    assert hosts.shell(job, f"{command(run)} true").returncode != 0
    assert words in hosts.check(f"{command(run)} python train.py").only("container-failed")["message"]


def test_nothing_is_fetched_or_made(job, run, hosts):
    (job.folder / "bin/docker").symlink_to("/usr/bin/podman")
    for command in (
        run.podman(image="localhost/absent"),
        run.podman("-v cache:/cache"),
        run.podman("-v /usr:/job/absent"),
        run.podman(f"-v {job.folder}/absent:/data").replace("podman", "docker", 1),
    ):
        result = hosts.check(f"{command} python train.py")
        assert (result.status, result.findings[0]["code"]) == (3, "container-failed"), result.findings
    assert hosts.do("node1", "podman volume ls -q") == "" and not (job.folder / "absent").exists()
    assert hosts.check(f"{run.podman('--pull always')} python only-in-a-newer-image.py").status == 3
    assert "would fetch" in hosts.check(f"{run.apptainer(image='docker://x')} python train.py").findings[0]["message"]


def test_the_jobs_name_files_and_entry_point_are_left_alone(job, run, hosts, images):
    job.write("entry.sh", '#!/bin/sh\ntouch /job/entered\nexec "$@"\n', executable=True)
    hosts.do("node1", f"""podman import -q --change 'ENTRYPOINT ["/job/entry.sh"]' {images.archive} localhost/entry""")
    hosts.do("node1", f"podman create --name mine {IMAGE} true")
    odd = shlex.quote("X=$(touch injected); `touch injected`")
    options = f"--shm-size 1g -it --name mine --replace --cidfile id -e {odd}"
    result = static(hosts, f"{run.podman(options, 'localhost/entry')} python absent.py")
    assert "entry point entry.sh was not run" in result.only("program-not-found", "warning")["message"]
    assert not {"entered", "id", "injected"} & set(os.listdir(job.folder))
    hosts.do("node1", "podman rm mine")


def test_an_image_with_python_and_no_shell(job, run, hosts):
    command = run.podman(f"--shm-size 1g --entrypoint {job.prefix}/bin/python", IMAGE_WITHOUT_SHELL)
    static(hosts, f"{command} train.py").passes()


def test_a_runtime_that_is_missing_refuses_or_hangs(job):
    job.env["PATH"] = f"{job.folder}/bin"
    assert job.check("docker run image python train.py").only("program-not-found")
    refusal = "permission denied while trying to connect to the Docker daemon socket at unix:///var/run/docker.sock"
    job.write("bin/docker", f"#!/bin/sh\necho '{refusal}' >&2; exit 1\n", executable=True)
    assert "refuses this user" in job.check("docker run image python train.py").only("container-failed")["message"]
    job.write("bin/docker", '#!/bin/sh\n[ "$1" = rm ] || exec /bin/sleep 500\n', executable=True)
    result = job.check("docker run image python train.py", "--timeout 4")
    assert result.status == 3 and result.findings[0]["message"].startswith("docker did not start a container")


def test_no_container_outlives_a_sigkill(job, run, hosts):
    job.write("torch.py", "import time\nopen('/job/importing', 'w')\ntime.sleep(500)\n")
    with hosts.start(f"check -- {run.podman()} python train.py") as process:
        while not (job.folder / "importing").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        assert len(containers(hosts)) == 1
        os.kill(next(iter(descendants(process.pid))), signal.SIGKILL)
