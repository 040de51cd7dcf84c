import pytest

from launchcheck.model.node import HostMemory
from launchcheck.model.program import DeviceChoice
from launchcheck.report.text import render
from tests.support.evidence import GIB, found, gpu, judged, node

CVD = "CUDA_VISIBLE_DEVICES"
FOUR = "horovodrun -np 4 python train.py"


def test_more_ranks_than_visible_gpus():
    assert render(judged(FOUR, node(4), {CVD: "0,2"})).splitlines()[2:7] == [
        "error[device-ordinal-out-of-range]: ranks 2-3 have no GPU on node1",
        "  CUDA_VISIBLE_DEVICES=0,2 shows 2 of the host's 4 GPUs, and -np 4 puts 4 ranks there.",
        "  rank 0 → GPU 0    rank 1 → GPU 2    rank 2 → none    rank 3 → none",
        "  fix: horovodrun -np 2 python train.py",
        "   or: CUDA_VISIBLE_DEVICES=0,1,2,3, if GPUs 1 and 3 are yours to use",
    ]
    assert judged("horovodrun -np 2 python train.py", node(4), {CVD: "0,2"}).verdict == "pass"


@pytest.mark.parametrize("doubt", [{"imports": ("json",)}, {"choice": DeviceChoice(False, "train.py:3", "rank % n")}])
def test_it_is_a_warning_where_the_program_may_go_elsewhere(doubt):
    assert found(judged(FOUR, node(2), **doubt)) == [("device-ordinal-out-of-range", "warning", [2, 3])]


def test_two_names_for_one_host_put_two_ranks_on_one_gpu():
    report = judged("horovodrun --gloo -np 2 -H localhost:1,127.0.0.1:1 python train.py", node(2))
    assert found(report) == [("duplicate-gpu", "error", [0, 1])]


def test_a_launcher_that_gives_each_task_its_own_gpu():
    command = "mpirun -np 2 -gpus-per-proc 1 python train.py"
    assert [place.index for place in judged(command, node(2)).placements] == [0, 1]
    insists = DeviceChoice(True, "train.py:3", "set_device(local_rank)")
    assert found(judged(command, node(2), choice=insists)) == [("device-ordinal-out-of-range", "error", [1])]
    assert (
        judged("torchrun --nproc-per-node 2 --virtual-local-rank train.py", node(2), choice=insists).verdict == "pass"
    )


@pytest.mark.parametrize(
    ("host", "env", "device", "verdict"),
    [
        (node(0), {}, "cpu", "pass"),
        (node(0), {CVD: "-1"}, "cpu", "pass"),
        (node(0), {CVD: "0"}, "cuda", "fail"),
        (node(1), {}, "cuda", "pass"),
        (node(1), {CVD: ""}, "cpu", "warn"),
        (node(0, nvidia_pci_devices=2, nvml_error="driver-not-loaded"), {}, "cuda", "fail"),
        (node(0, nvidia_pci_devices=2), {"KUBERNETES_SERVICE_HOST": "x"}, "cpu", "pass"),
        (node(0, other_gpus="AMD"), {CVD: "0"}, "cpu", "pass"),
        (node(1), {"SLURM_JOB_ID": "1"}, "cpu", "pass"),
        (node(0), {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0"}, "cuda", "fail"),
        (node(0, nvml_error="timeout", nvidia_pci_devices=1), {}, "cuda", "pass"),
    ],
)
def test_whether_gpus_are_expected(host, env, device, verdict):
    report = judged("torchrun train.py", host, env)
    assert (report.device, report.verdict) == (device, verdict)


def test_a_flag_that_asks_for_gpus():
    assert found(judged("torchrun --nproc-per-node gpu train.py")) == [("no-visible-gpu", "error", [])]
    assert judged("torchrun --nproc-per-node gpu train.py", node(3)).evidence.plan.world_size == 3


@pytest.mark.parametrize(
    ("memory", "severity"),
    [
        (HostMemory(256 * GIB, 200 * GIB, 0, 32 * GIB), "error"),
        (HostMemory(32 * GIB, 30 * GIB, 0), "error"),
        (HostMemory(32 * GIB, 30 * GIB, 64 * GIB), "warning"),
        (HostMemory(256 * GIB, 30 * GIB, 0), "warning"),
        (HostMemory(256 * GIB, 200 * GIB, 0, 40 * GIB), None),
    ],
)
def test_host_memory_for_all_local_ranks(memory, severity):
    report = judged(FOUR, node(memory=memory), host_memory_bytes=10 * GIB)
    assert found(report) == ([("host-out-of-memory", severity, [0, 1, 2, 3])] if severity else [])


def test_a_gpu_that_other_work_holds():
    host, command = node([gpu(0), gpu(1, memory_free_mib=9000), gpu(2)]), "torchrun --nproc-per-node 2 train.py"
    assert found(judged(command, host)) == [("gpu-busy", "warning", [1])]
    assert found(judged(command, host, gpu_memory_bytes=20 * GIB)) == [("gpu-out-of-memory", "error", [1])]
    assert found(judged(command, host, gpu_memory_bytes=2 * GIB)) == []
    assert found(judged(command, host, {CVD: "0,2"})) == []
