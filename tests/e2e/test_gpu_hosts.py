"""Mapping and health, through the real pynvml on the stand-in NVML and libcuda."""

import importlib.util
import json
import os
import runpy
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from launchcheck.analysis.visibility import visible_gpus
from tests.support.evidence import node
from tests.support.gpus import V100, uuid
from tests.support.job import with_enough_time
from tests.support.needs import ROOT, need

CVD = "CUDA_VISIBLE_DEVICES"
MIG = {
    "mig_mib": 9856,
    "mig0": "MIG-aaaaaaaa-0000-4000-8000-000000000000",
    "mig1": "MIG-bbbbbbbb-0000-4000-8000-000000000000",
}
SXM = {"nvlinks": 12, "fabric_state": 3}


def torchrun(ranks):
    return f"{sys.executable} -m torch.distributed.run --standalone --nproc-per-node {ranks} train.py"


def static(job, ranks, **env):
    """In an interpreter without torch, which this file has no need of."""
    return job.check(torchrun(ranks), "--level static --ignore import-failed", **env)


def assigned(result):
    return [place["index"] for place in result.report["placements"]]


def test_the_mapping_agrees_with_the_real_torchs_reading(job):
    first, second = uuid(1), uuid(2)
    values = [
        "",
        "-1",
        "2,1",
        "0,2,-1,1",
        "0,7,1",
        "0,,1",
        "0,1,",
        "0,0",
        "0,1,0",
        "0,-1,0",
        "0, 1",
        "+1",
        "1abc,2x",
        "0 1",
        "0-3",
        "0;1",
    ]
    values += [
        "all",
        "NoDevFiles",
        "[0,1]",
        '"0"',
        " 3",
        "00,01",
        ",0",
        first,
        first[:6],
        "GPU-",
        "GPU-f",
        f"{second},{first}",
    ]
    values += [f"{first},{first[:8]}", f"0,{first}", f"{first},0", f"{first}, {second}"]
    code = """if True:
        import json, os, sys, torch
        for value in json.loads(sys.argv[1]):
            os.environ["CUDA_VISIBLE_DEVICES"] = value
            print(json.dumps([torch.cuda._get_nvml_device_index(n) for n in range(max(0, torch.cuda._device_count_nvml()))]))
    """
    job.using("torch-cuda").with_gpus(4)
    done = subprocess.run(["python", "-c", code, json.dumps(values)], env=job.env, capture_output=True, text=True)
    oracle = dict(zip(values, map(json.loads, done.stdout.splitlines()), strict=False))
    assert {value: [gpu.index for gpu in visible_gpus(node(4), value).gpus] for value in values} == oracle, done.stderr


@pytest.mark.parametrize(
    ("cards", "value", "ranks", "code", "words"),
    [
        ([{}] * 8, "0-3", 4, "device-ordinal-out-of-range", "only commas"),
        ([{}] * 8, "0,9,1", 2, "device-ordinal-out-of-range", "ends at 9"),
        ([{}] * 8, "1,1", 2, "no-visible-gpu", "listed twice"),
        ([{}] * 2, "GPU-", 4, "no-visible-gpu", "several GPUs"),
        ([{"hidden": 1}, {"hidden": 1}, {}, {}], "2,3", 2, "no-visible-gpu", "numbered from 0 to 1"),
        ([MIG, {}], "0,1", 2, "device-ordinal-out-of-range", "MIG"),
        ([MIG], f"{MIG['mig0']},{MIG['mig1']}", 2, "device-ordinal-out-of-range", "MIG"),
    ],
)
def test_each_finding_has_the_table_and_a_fix_that_works(job, cards, value, ranks, code, words):
    finding = static(job.with_gpus(cards), ranks, **{CVD: value}).only(code)
    assert words in finding["message"] and "→ none" in finding["message"]
    fix = shlex.split(finding["fix"].splitlines()[0])
    variables = dict(word.split("=") for word in fix if word.startswith("CUDA_"))
    fixed = job.plan(shlex.join(fix[len(variables) :]), **{CVD: value} | variables)
    assert fixed.status == 0 and None not in assigned(fixed)


def test_a_mig_instance_has_its_own_memory(job):
    result = job.with_gpus([MIG]).plan(torchrun(1), "--gpu-memory 20GiB", **{CVD: MIG["mig1"]})
    assert "9.6 GiB" in result.only("gpu-out-of-memory")["message"]
    assert result.report["placements"][0]["uuid"] == MIG["mig1"]


def test_on_mixed_cards_the_driver_is_asked(job):
    job.with_gpus([V100 | {"speed": 99}, V100, {}])  # the driver's idea of fastest is not ours
    asked = static(job, 1, **{CVD: "1"})
    assert (assigned(asked), asked.only("device-order", "warning")["fix"].split()[0]) == (
        [2],
        "CUDA_DEVICE_ORDER=PCI_BUS_ID",
    )
    assert assigned(static(job, 1, **{CVD: "0"}).passes()) == [0]
    assert "may not mean" in job.plan(torchrun(1), **{CVD: "0"}).only("device-order", "warning")["message"]
    assert assigned(job.plan(torchrun(1), **{CVD: "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).passes()) == [1]


def test_one_gpu_a_task_from_slurm(job):
    task = {"SLURM_JOB_ID": "7", "SLURM_STEP_GPUS": "3", "SLURM_STEP_NUM_TASKS": "4", "SLURM_LOCALID": "3", CVD: "0"}
    job.with_gpus(1).plan("python train.py", **task).passes()
    job.write("train.py", "import os, torch\ntorch.cuda.set_device(int(os.environ['SLURM_LOCALID']))")
    assert "cuda:3" in job.plan("python train.py", **task).only("device-ordinal-out-of-range")["message"]


@pytest.mark.parametrize(
    ("fault", "code", "severity", "words"),
    [
        ({"ecc": 2}, "gpu-hardware-fault", "warning", "2 uncorrected ECC errors"),
        ({"every_call": 999}, "gpu-hardware-fault", "error", "lost to the driver"),
        ({"recovery": 3}, "gpu-hardware-fault", "warning", "drain P2P"),
        ({"recovery": 6}, "gpu-hardware-fault", "error", "bus reset"),
        ({"recovery": 7}, "gpu-hardware-fault", "error", "system reboot"),
        ({"remap_failed": 1}, "gpu-hardware-fault", "error", "remapped"),
        ({"remap_pending": 1}, "gpu-hardware-fault", "warning", "next reset"),
        ({"pages_pending": 1}, "gpu-hardware-fault", "warning", "next reset"),
        ({"every_call": 15}, "gpu-hardware-fault", "error", "off the bus"),
        ({"nvmlDeviceGetMemoryInfo": 15}, "gpu-hardware-fault", "error", "off the bus"),
        ({"recovery": 2}, "gpu-hardware-fault", "error", "reboot"),
        ({"clock_reasons": 0x48}, "gpu-hardware-fault", "warning", "too hot"),
        ({"pcie_width": 4}, "gpu-hardware-fault", "warning", "4 of 16 lanes"),
        ({"nvlinks": 10}, "gpu-hardware-fault", "warning", "10 of its 12 NVLinks"),
        ({"compute_mode": 2}, "gpu-busy", "error", "Prohibited"),
        ({"compute_mode": 3, "holder_pid": 1}, "gpu-busy", "error", "pid 1"),
        ({"fabric_state": 2}, "fabric-manager-down", "warning", "in progress"),
    ],
)
def test_a_fault_on_one_of_eight_gpus(job, fault, code, severity, words):
    job.with_gpus([SXM] * 5 + [SXM | fault] + [SXM] * 2)
    finding = job.plan(torchrun(8)).only(code, severity)
    assert (finding["ranks"], words in finding["message"]) == ([5], True)
    job.plan(torchrun(2), **{CVD: "0,1"}).passes()
    assert job.run("snapshot").status == (severity == "error")


@pytest.mark.parametrize(
    "cards", [[SXM] * 8, [{"pcie_width": 8}] * 4, [{"compute_mode": 3}], [{"nvmlDeviceGetTotalEccErrors": 3}]]
)
def test_what_is_normal_is_no_fault(job, cards):
    assert job.with_gpus(cards).plan(torchrun(len(cards))).passes().statuses["health"] == "pass"


@pytest.mark.parametrize(
    ("cards", "host"), [([{}, {"nvmlDeviceGetRemappedRows": "hang"}], {}), ([{}, {}], {"every_call": "hang"})]
)
def test_nvml_that_hangs_neither_hangs_nor_fails_the_check(job, traces, cards, host):
    job.with_gpus(cards, **host).env[CVD] = "0,1"
    result = with_enough_time(
        lambda timeout: job.check(torchrun(2), f"--level static --ignore import-failed {timeout}"), 4
    )
    assert (result.passes().statuses["health"], len(assigned(result))) == ("skipped", 2)
    assert not traces.left()


@pytest.mark.parametrize(
    ("host", "code", "severity"),
    [
        ({"every_call": 18, "cuInit": 803}, "driver-library-mismatch", "error"),
        ({"every_call": 18}, "driver-library-mismatch", "warning"),
        ({"cuInit": 802}, "fabric-manager-down", "error"),
        ({"every_call": 9, "cuInit": 100}, "no-visible-gpu", "error"),
    ],
)
def test_a_driver_that_does_not_start(job, host, code, severity):
    static(job.with_gpus(2, **host), 2, **{CVD: "0,1"}).only(code, severity)


def test_the_transport_that_nccl_chose_is_named_and_weighed(job):
    job.using("horovod-gloo").with_cuda([SXM | {"nccl_via": "P2P/CUMEM/read"}] * 2)
    finding = job.check("torchrun --standalone --nproc_per_node 2 train.py", NCCL_DEBUG_FILE="jobs.log").only(
        "low-bandwidth", "warning"
    )
    assert "over P2P (NVLink)" in finding["message"]
    assert not (job.folder / "jobs.log").exists()


def test_gpu_acceptance_without_a_gpu(job):
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/gpu-acceptance"], env=job.env | {CVD: ""}, capture_output=True, text=True
    )
    assert (done.returncode, "no GPU" in done.stderr) == (2, True)


def acceptance_failures(job, cards, *options):
    job.write("extra/pynvml.py", Path(importlib.util.find_spec("pynvml").origin).read_text())
    job.using("horovod-gloo").with_cuda(cards).plant(f"sys.path.append({str(job.folder / 'extra')!r})")
    command = ["python", "-B", ROOT / "scripts/gpu-acceptance", *options]
    done = subprocess.run(
        command, cwd=job.folder, env=job.env | {"PATH": f"{job.prefix}/bin"}, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stdout + done.stderr
    with tarfile.open(next(job.folder.glob("gpu-acceptance-*.tar.gz"))) as archive:
        results = json.load(archive.extractfile("gpu-acceptance/summary.json"))
    return [result["name"] for result in results if result["status"] == "FAILED"]


def test_gpu_acceptance_on_the_stand_in(job):
    """The stand-in runs no PTX and holds no memory, so the three cases that need those must be seen to fail."""
    assert acceptance_failures(job, [{"total_mib": 1024}]) == ["architecture", "illegal-address", "memory-held"]


def test_gpu_acceptance_ends_at_its_time_limit(job):
    job.plant("time.sleep(999) if '-c' in sys.orig_argv else None")
    assert acceptance_failures(job, 1, "--seconds", "1") == ["time limit"]


@pytest.mark.parametrize(
    ("verdict", "transports", "statuses"),
    [("pass", ["P2P/CUMEM"], ["ok", "ok"]), ("warn", ["P2P/CUMEM"], ["FAILED", "ok"]), ("pass", [], ["ok", "FAILED"])],
)
def test_gpu_acceptance_fails_on_a_warning_and_on_no_transport(job, verdict, transports, statuses):
    report = job.with_torchs_group().with_cuda(2).check("torchrun --standalone --nproc_per_node 2 train.py").report
    for rank in report["evidence"]["trials"][-1]["ranks"]:
        rank["transports"] = transports
    acceptance = runpy.run_path(str(ROOT / "scripts/gpu-acceptance"))["Acceptance"](job.folder, 60)
    acceptance.run = lambda *_: json.dumps(report | {"verdict": verdict})
    acceptance.check("torchrun", "pass", [])
    assert [result["status"] for result in acceptance.results] == statuses


@pytest.mark.parametrize(
    ("options", "command", "env"),
    [
        ("", "torchrun --standalone --nproc-per-node 2 train.py", {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0,1"}),
        ("--device cuda", "python train.py", {CVD: "0"}),
        ("--level static", "torchrun --nproc-per-node gpu train.py", {}),
        ("--level static", "deepspeed train.py", {}),
        ("--level static", "deepspeed --include localhost:2,3 train.py", {}),
        ("--level static", "accelerate launch --multi_gpu train.py", {}),
    ],
)
def test_an_amd_host_is_said_to_be_unchecked(job, options, command, env):
    need(os.geteuid() == 0, "root, to make namespaces")
    program = "import os, torch\ntorch.cuda.set_device(int(os.getenv('LOCAL_RANK', 0)))\ntorch.distributed.init_process_group('nccl')"
    job.using("launchers").write("train.py", program)
    with_kfd = 'mkdir amd && touch amd/kfd && mount -t overlay -o lowerdir=amd:/dev overlay /dev && mkdir -p /dev/shm && mount -t tmpfs tmpfs /dev/shm && exec "$@"'
    before = ["unshare", "--mount", "sh", "-c", with_kfd, "sh"]
    result = job.run(f"check --json --engine direct {options} -- {command}", before, **env)
    assert (result.detail("devices"), result.report["verdict"] != "fail") == ("AMD GPUs cannot be checked", True), (
        result.findings
    )
