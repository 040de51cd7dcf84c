"""A thin image for apptainer and podman, on the hosts of a cluster. The job's Python is mounted into it."""

import os
import subprocess

from tests.support.needs import ENVS, job_env, need_program

PODMAN_CONF = """[containers]
cgroups = "disabled"
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
"""
STORAGE_CONF = (
    '[storage]\ndriver = "vfs"\ngraphroot = "/var/lib/containers/storage"\nrunroot = "/run/containers/storage"\n'
)
IMAGE, IMAGE_WITHOUT_SHELL = "localhost/thin", "localhost/bare"
TRAINS = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
weight = torch.ones(1, requires_grad=True)
(weight * (dist.get_rank() + 1)).backward()
dist.all_reduce(weight.grad)
print(f"gradient {weight.grad.item()}\\n", end="")
dist.destroy_process_group()  # a Gloo thread that still holds a tensor as Python exits aborts the process
"""


def make_tree(folder):
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev", "root", "var/tmp"):
        (folder / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (folder / name).symlink_to(f"usr/{name}")
    (folder / "tmp").chmod(0o1777)
    (folder / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (folder / "etc/group").write_text("root:x:0:\n")
    (folder / "only-inside.py").write_text("import torch, torch.distributed\n")


def mounts_for(job):
    """The folders that the job's Python needs."""
    base = os.path.dirname(os.path.dirname(os.path.realpath(job.prefix / "bin/python")))
    return ["/usr", str(ENVS), *(() if base.startswith(("/usr", f"{ENVS}/")) else (base,))]


class Images:
    def __init__(self, cluster, job):
        """Each host gets podman's settings and store in mounts of its own. `job` lends its folder."""
        need_program("podman")
        self.apptainer, self.tree, self.sif = job_env("apptainer"), job.folder / "tree", job.folder / "thin.sif"
        make_tree(self.tree)
        self.archive = job.folder / "thin.tar"
        subprocess.run(["tar", "-C", self.tree, "-cf", self.archive, "."], check=True)
        subprocess.run(["tar", "-C", self.tree, "-cf", job.folder / "bare.tar", "--exclude=./bin", "."], check=True)
        job.write("containers.conf", PODMAN_CONF)
        job.write("storage.conf", STORAGE_CONF)
        own = "/var/lib/containers /run/containers /run/libpod /run/crun /etc/containers"
        for host in ("node1", "node2"):
            cluster.of(job).do(
                host,
                f"""mount -t cgroup2 none /sys/fs/cgroup; cp /etc/containers/policy.json .
                for each in {own}; do mkdir -p $each; mount -t tmpfs tmpfs $each; done
                cp containers.conf storage.conf policy.json /etc/containers; podman import -q thin.tar {IMAGE}
                podman import -q bare.tar {IMAGE_WITHOUT_SHELL}""",
            )
        cluster.of(job).do("node1", f"PATH={self.apptainer}/bin:$PATH apptainer -q build thin.sif tree")

    def for_job(self, job):
        return Commands(self, job)


class Commands:
    """The words that run a command in the image, with the environment that the job is using."""

    def __init__(self, images, job):
        self.images, self._job = images, job
        job.env["APPTAINER_NO_PRIVS"] = "1"  # root may lack capabilities that it would ask for
        job.write(
            "bin/apptainer",
            f'#!/bin/sh\nPATH=$PATH:{images.apptainer}/bin exec {images.apptainer}/bin/apptainer "$@"\n',
            True,
        )
        self._path = f"{job.prefix}/bin:/usr/bin"
        job.env["PATH"] = f"{job.folder}/bin:/usr/bin:/bin"  # the host has no torch
        self._mounts = mounts_for(job)

    def apptainer(self, options="", image=None):
        binds = ",".join(self._mounts)
        return f"{self._job.folder}/bin/apptainer exec -B {binds} --env PREPEND_PATH={self._path} {options} {image or self.images.sif}"

    def podman(self, options="--shm-size 1g", image=IMAGE, mounts_folder=True):
        mounts = " ".join(f"-v {path}:{path}:ro" for path in self._mounts)
        folder = f"-v {self._job.folder}:/job -w /job" if mounts_folder else ""
        return f"podman run --rm --network host {mounts} {folder} -e PATH={self._path} {options} {image}"
