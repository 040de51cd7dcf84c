import os
import subprocess
import sys

import pytest

from tests.support.gpus import uuid
from tests.support.needs import need

LOST = {"nvmlDeviceGetMemoryInfo": 15}


def prolog(job, gpus="0,1", options="", **env):
    """In a prolog's bare environment."""
    job.env = {name: value for name, value in job.env.items() if name in ("STANDIN_SCENARIO", "LD_LIBRARY_PATH")}
    slurm = {} if gpus is None else {"SLURM_JOB_ID": "7"} | ({"SLURM_JOB_GPUS": gpus} if gpus else {})
    result = job.run(f"prolog {options}", SLURMD_NODENAME="gpu7", **slurm, **env)
    assert result.stderr.count("\n") == 1 and result.stderr.startswith("launchcheck: gpu7"), result.stderr
    return result


@pytest.mark.parametrize(
    ("cards", "host", "said"),
    [
        ([{}], {}, "GPU 1 is allocated, and the driver shows 1 GPU"),
        ([{}, LOST], {}, "GPU 1 (0000:2a:00.0) has fallen off the bus"),
        ([{"ecc": 1}, {}], {}, "nvidia-smi --gpu-reset -i 0"),
        ([{}, {"nvmlDeviceGetMemoryInfo": "hang"}], {}, "does not answer for GPU 1"),
        (2, {"nvmlInitWithFlags": "hang"}, "driver does not answer"),
        (2, {"nvmlInitWithFlags": 9}, "not loaded"),
        (2, {"nvmlInitWithFlags": 18}, "do not match"),
    ],
)
def test_node_faults(job, cards, host, said):
    result = prolog(job.with_gpus(cards, **host), options="--timeout 3")
    assert (result.status, said in result.stderr) == (69, True), result.stderr


@pytest.mark.parametrize(
    ("cards", "host", "gpus"),
    [
        (2, {}, "0,1"),
        (2, {}, None),
        ([{"held_mib": 40000, "compute_mode": 2}, {"ecc": 0, "clock_reasons": 0x48}], {}, "0,1"),
        ([{}, LOST], {}, "0"),
        ([LOST], {}, ""),
        (2, {"nvmlInitWithFlags": 4}, "0,1"),
        (0, {"nvmlInitWithFlags": 9}, None),
    ],
)
def test_what_is_no_reason_to_drain(job, cards, host, gpus):
    assert prolog(job.with_gpus(cards, **host), gpus).status == 0


def test_a_node_with_no_nvidia_library(job):
    need(not os.path.exists("/proc/driver/nvidia"), "a host with no GPU")
    assert (prolog(job).status, prolog(job, None).status) == (0, 0)


def test_a_health_check_and_uuids(job):
    job.with_gpus([{}, {"ecc": 1}])
    assert prolog(job, None).status == 69
    assert [prolog(job, "0", CUDA_VISIBLE_DEVICES=uuid(index)).status for index in (0, 1, 2)] == [0, 69, 69]


def test_warn_only_and_ignore_keep_the_line(job):
    for option in ("--warn-only", "--ignore gpu-hardware-fault"):
        result = prolog(job.with_gpus([{}, LOST]), options=option + " --json")
        assert (result.status, "off the bus" in result.stderr, result.report["findings"][0]["hosts"]) == (
            0,
            True,
            ["gpu7"],
        )


def test_root_reads_nothing_of_the_users(job):
    need(os.geteuid() == 0, "root")
    job.with_gpus([{}, LOST]).write("launchcheck.toml", "warn-only = true")
    job.write("home/.config/launchcheck/config.toml", "warn-only = true")
    job.write("pynvml.py", "open('ran', 'w')")
    own = {"HOME": str(job.folder / "home"), "LAUNCHCHECK_WARN_ONLY": "1", "LAUNCHCHECK_CONFIG": "launchcheck.toml"}
    assert prolog(job, **own, SLURM_JOB_WORK_DIR=str(job.folder), PYTHONPATH=str(job.folder)).status == 69
    assert not (job.folder / "ran").exists()


def test_it_imports_no_engine(job):
    code = "import sys; from launchcheck.cli.main import run; run(['prolog']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], env=job.with_gpus(1).env, text=True).split()
    assert "launchcheck.agent.host.facts" in modules and not {"torch", "ray", "rich", "launchcheck.engines"} & set(
        modules
    )


def test_a_file_for_prometheus(job):
    assert prolog(job.with_gpus([LOST]), None, "--output node.prom").status == 69
    assert 'launchcheck_verdict{verdict="fail"} 1' in (job.folder / "node.prom").read_text()
