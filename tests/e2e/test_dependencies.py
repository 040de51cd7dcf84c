"""launchcheck at both ends of what pyproject.toml allows."""

import json
import subprocess

import pytest
import tomli
from packaging.requirements import Requirement

from tests.support.needs import ROOT, job_env


@pytest.fixture(params=["oldest", "newest"])
def job_at_an_end(request, job):
    (job.folder / "launchcheck").symlink_to(ROOT / "launchcheck")
    python = job_env(request.param) / "bin/python"
    job.command = lambda words: [python, "-B", "-m", "launchcheck", *words.split()]
    return job


def test_the_oldest_environment_holds_the_lowest_versions():
    python = job_env("oldest") / "bin/python"
    listed = json.loads(subprocess.check_output([python, "-m", "pip", "list", "--format=json"]))
    installed = {each["name"].lower().replace("_", "-"): each["version"] for each in listed}
    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    for lowest in (Requirement(each.replace(">=", "==")) for each in project["dependencies"]):
        assert installed[lowest.name] in lowest.specifier
    assert subprocess.check_output([python, "-V"], text=True).startswith(f"Python {project['requires-python'][2:]}.")


def test_the_main_job(job_at_an_end):
    job = job_at_an_end.using("horovod-gloo").example("train_horovod.py")
    result = job.run("--output report.json horovodrun -np 2 python train.py")
    assert (result.status, "trained on 2 ranks" in result.stdout) == (0, True), result.stderr
    report = json.loads((job.folder / "report.json").read_text())
    assert (report["verdict"], report["engine"], report["findings"]) == ("pass", "ray", [])


def test_each_dependency_does_its_part(job_at_an_end):
    job = job_at_an_end.with_any_torch().with_gpus([{}, {"uncorrected": 2, "remap_failed": 1}])
    job.write("job.sh", "#!/bin/bash\nn=3\ntorchrun --nproc-per-node $n train.py\n")
    job.write("job.log", "RuntimeError: CUDA error: invalid device ordinal\n")
    job.write("launchcheck.toml", 'ignore = ["gpu-busy"]\n')
    planned = job.run("plan --json -- bash job.sh").report
    assert (planned["plan"]["world_size"], planned["evidence"]["request"]["ignore"]) == (3, ["gpu-busy"])
    assert job.run("explain --json job.log").findings[0]["code"] == "device-ordinal-out-of-range"
    assert job.run("prolog").status == 69
