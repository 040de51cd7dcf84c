"""Real mounts that are read-only, full, a host's own, or that hang."""

import os
import subprocess

import pytest

from tests.support.gpus import STANDIN
from tests.support.needs import LAUNCHCHECK, need, need_program

# Nobody serves this mount, so every call to it waits.
HANGING = "exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 none disk"


@pytest.fixture
def job(job):
    job.with_any_torch().write("disk/keep", "")
    job.write("train.py", "import os, sys\nos.makedirs(sys.argv[1], exist_ok=True)\nprint('ran')\n")
    job.write("other.py", "print('ran')\n")
    return job


def mounted(job, mount, words):
    need(os.geteuid() == 0, "root, to mount")
    return job.run(words, before=["unshare", "--mount", "bash", "-ec", mount + '; "$@"', "bash"])


def check(job, mount, command):
    return mounted(job, mount, f"check --json --level static -- {command}")


def test_a_read_only_folder(job):
    mount = "mount -t tmpfs -o ro tmpfs disk"
    assert (
        "Read-only file system" in check(job, mount, "python train.py disk/run").only("output-not-writable")["message"]
    )
    check(job, mount, "python train.py disk").only("output-not-writable", "warning")  # makedirs gets past that
    check(job, mount, "python other.py --output_dir disk/run").only("output-not-writable", "warning")
    assert check(job, mount, "python train.py runs/a").passes().statuses["storage"] == "pass"
    assert not (job.folder / "runs").exists() and not list(job.folder.glob(".launchcheck*"))


@pytest.mark.parametrize(("more", "words"), [("true", "only 1 MiB left"), ("fallocate -l 1M disk/a", "no room left")])
def test_a_full_disk(job, more, words):
    found = check(job, f"mount -t tmpfs -o size=1m tmpfs disk; {more}", "python train.py disk/run")
    assert words in found.only("disk-full", "warning")["message"]


def test_a_quota(job):
    subprocess.run(
        [need_program("gcc"), "-shared", "-fPIC", STANDIN / "quota.c", "-o", job.folder / "quota.so"], check=True
    )
    found = job.plan("python train.py run", LD_PRELOAD=str(job.folder / "quota.so")).only("disk-full", "warning")
    assert "only 1 MiB left in your quota" in found["message"]


@pytest.mark.parametrize("command", ["python other.py --output_dir disk/run", "python other.py --config disk/a.yaml"])
def test_a_file_system_that_hangs_is_named_and_the_job_starts(job, command):
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    done = mounted(job, HANGING, f"--level static {command}")
    assert (done.status, done.stdout) == (0, "ran\n") and "warning[storage-hangs]: the file system of" in done.stderr


def test_a_folder_that_the_hosts_do_not_share(job, cluster):
    hosts = cluster.of(job)
    job.write("job.sh", f"{LAUNCHCHECK} check --level static srun python other.py --output_dir $1 --cache_dir cache")
    done = hosts.shell(job, "salloc -N2 -n2 bash job.sh /dev/shm/run")
    assert "warning[storage-not-shared]: what node1 writes in /dev/shm/run is not seen on node2" in done.stdout
    assert done.stdout.count("warning[") == 1
    assert "the hosts share them" in hosts.shell(job, "salloc -N2 -n2 bash job.sh run").stdout
    assert hosts.do("node1", "ls -A /dev/shm") == "" and not list(job.folder.glob(".launchcheck*"))
    hosts.do("node2", "mount -t tmpfs -o ro tmpfs disk")
    try:
        assert "cannot be written on node2\n" in hosts.shell(job, "salloc -N2 -n2 bash job.sh disk/run").stdout
    finally:
        hosts.do("node2", "umount disk")
