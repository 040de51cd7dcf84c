"""srun --container-image, with real Slurm and a stand-in for pyxis."""

import json

import pytest

from tests.support.containers import TRAINS, make_tree, mounts_for
from tests.support.gpus import STANDIN
from tests.support.needs import LAUNCHCHECK

RANKS = "MASTER_ADDR=node1 MASTER_PORT=29622 WORLD_SIZE=2"
IMAGE = "--container-image=./image.sqsh"


class Pyxis:
    def __init__(self, cluster, job):
        self._cluster, self._job = cluster, job.with_any_torch()
        make_tree(job.folder / "image.sqsh")
        job.write("state/log", "")
        job.write("bin/srun", f'#!/bin/sh\nexec /usr/bin/python3 {STANDIN}/pyxis.py "$@"\n', executable=True)
        job.write("train.py", "import os\nos.environ['RANK'] = os.environ['SLURM_PROCID']\n" + TRAINS)
        self._mounts = ",".join([*mounts_for(job), f"{job.folder}:/job"])
        job.env |= {"STANDIN_PYXIS": str(job.folder / "state"), "STANDIN_IMAGES_PATH": f"{job.prefix}/bin:/usr/bin"}
        job.env["PATH"] = f"{job.folder}/bin:/usr/bin:/bin"

    def srun(self, options, more_mounts=""):
        return f"srun {options} --container-mounts={self._mounts}{more_mounts} --container-workdir=/job"

    def in_a_job(self, text):
        self._job.write("job.sh", text)
        return self._cluster.shell(self._job, f"{RANKS} salloc -N2 -n2 bash job.sh")

    def findings(self, command):
        done = self.in_a_job(f"{LAUNCHCHECK} check --json --level static -- {command}")
        return [(each["code"], each["severity"], each["message"]) for each in json.loads(done.stdout)["findings"]]

    @property
    def events(self):
        return sorted((self._job.folder / "state/log").read_text().splitlines())


@pytest.fixture
def pyxis(cluster, job):
    return Pyxis(cluster, job)


def test_a_named_container_is_joined_and_not_unpacked_again(pyxis):
    srun = pyxis.srun(f"{IMAGE} --container-name=mine")
    done = pyxis.in_a_job(f"{srun} true\n{LAUNCHCHECK} {srun} python train.py")
    assert (done.returncode, done.stdout) == (0, "gradient 3.0\n" * 2), done.stderr
    assert "Gloo, 2 ranks; values verified" in done.stderr and "container-unpacked-twice" not in done.stderr
    assert pyxis.events == ["unpack as mine on node1", "unpack as mine on node2"]


def test_a_second_unpacking_is_named_and_takes_nothing_of_the_jobs(pyxis):
    options = f"{IMAGE} --container-name=mine --container-save=saved.sqsh --container-entrypoint"
    [(code, severity, message)] = pyxis.findings(f"{pyxis.srun(options)} python train.py")
    assert (code, severity) == ("container-unpacked-twice", "note") and "s to unpack the image" in message
    assert pyxis.events == ["unpack on node1", "unpack on node2"]


def test_nothing_is_imported_from_a_registry(pyxis):
    found = pyxis.findings(f"env PYXIS_CONTAINER_IMAGE=nvcr.io#nvidia/pytorch {pyxis.srun('')} python train.py")
    assert "would fetch nvcr.io#nvidia/pytorch a second time" in found[0][2]
    assert pyxis.events == []


@pytest.mark.parametrize(
    ("options", "mounts", "words"),
    [
        ("--container-image=./absent.sqsh", "", "its image does not exist"),
        (IMAGE, ",/absent:/data", "a folder to be mounted does not exist"),
        ("--container-name=absent", "", "has no image absent"),
    ],
)
def test_a_container_that_cannot_start(pyxis, options, mounts, words):
    [(code, severity, message)] = pyxis.findings(f"{pyxis.srun(options, mounts)} python train.py")
    assert (code, severity) == ("container-failed", "error") and words in message
