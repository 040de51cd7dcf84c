"""The probe's CUDA code, under the stand-in torch.cuda."""

import shutil
import sys

import coverage
import pytest

from tests.support.gpus import uuid
from tests.support.needs import ROOT

TORCHRUN = "torchrun --standalone --nproc_per_node 2 train.py"
HOROVODRUN = "horovodrun -np 2 -H localhost:2 python train.py"
CUDA_FILE = ROOT / "launchcheck/probe/cuda.py"
# Each line is written as it runs: a rank may be ended as soon as it has reported.
RECORD_LINES = """
    def record(frame, event, _):
        if frame.f_code.co_filename.endswith("launchcheck_probe/cuda.py"):
            if event == "line":
                os.write(lines, b"%d\\n" % frame.f_lineno)
            return record

    @after_import("torch")
    def trace(_):
        global lines
        lines = os.open("lines", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        sys.settrace(record)
"""


def test_a_healthy_host_passes_and_every_line_of_the_cuda_file_runs(job):
    job.using("torch").with_cuda(4).plant(RECORD_LINES)

    result = job.check(TORCHRUN, "--gpu-memory 64MiB", CUDA_VISIBLE_DEVICES="0,2").passes()

    assert result.report["device"] == "cuda"
    assert {result.statuses[name] for name in ("devices", "kernels", "memory", "events", "allreduce", "async")} == {
        "pass"
    }
    seen = [(place["index"], place["uuid"], place["pci"], place["confirmed"]) for place in result.report["placements"]]
    assert seen == [(0, uuid(0), "0000:1a:00.0", True), (2, uuid(2), "0000:3a:00.0", True)]
    assert "64 MiB allocated" in result.detail("memory")
    assert result.report["bandwidth"][-1]["busbw_gbps"] > 0

    job.plant("""
        @instead_of("torch.cuda.Event.query", on_rank=0)
        def never_done(real, event):
            return real(event) and not sys._getframe(2).f_code.co_filename.endswith("cuda.py")

        @after_import("torch")
        def stale(_):
            import streams
            real = streams.Stream.wait_event
            streams.Stream.wait_event = lambda stream, event: rank() == 1 or real(stream, event)
    """)
    assert job.check(TORCHRUN).only("event-sync-failed")["ranks"] == [0, 1]

    ran = set(map(int, (job.folder / "lines").read_text().split()))
    assert set(coverage.Coverage(data_file=None).analysis2(str(CUDA_FILE))[1]) - ran == set()


@pytest.mark.parametrize(
    ("file", "wait"),
    [
        ("cuda.py", "self._side.wait_stream(torch.cuda.current_stream())"),
        ("cuda.py", "torch.cuda.current_stream().wait_event(tripled)"),
        ("cuda.py", "tripled.synchronize()"),
        ("cuda.py", "end.synchronize()"),
        ("allreduce.py", "work.wait()"),
    ],
)
def test_removing_a_wait_from_the_probe_is_caught(job, file, wait):
    copy = shutil.copytree(ROOT / "launchcheck", job.folder / "launchcheck") / "probe" / file
    assert copy.read_text().count(wait) == 1
    copy.write_text(copy.read_text().replace(wait, "pass"))
    job.command = lambda words: [sys.executable, "-m", "launchcheck", *words.split()]
    job.with_torchs_group().with_cuda(2).check(TORCHRUN).only("event-sync-failed")


def test_ranks_that_all_go_to_one_gpu(job, engine):
    job.using("torch").with_cuda(2).plant('instead_of("torch.cuda.set_device")(lambda real, _: real(0))')
    finding = job.check(TORCHRUN).ran_on(engine).only("duplicate-gpu")
    assert finding["ranks"] == [0, 1]
    assert "rank 0 → GPU 0    rank 1 → GPU 0" in finding["message"]


@pytest.mark.parametrize(
    ("fault", "code", "stage"),
    [
        ({"held_unseen_mib": 40900}, "gpu-out-of-memory", "memory"),
        ({"context_error": "all CUDA-capable devices are busy or unavailable"}, "gpu-busy", "device"),
        ({"kernel_error": "no kernel image is available for execution on the device"}, "arch-unsupported", "kernel"),
        ({"wrong_kernel": "matmul"}, "kernel-wrong", "kernel"),
        ({"wrong_kernel": "sort"}, "kernel-wrong", "kernel"),
        ({"wrong_kernel": "cumsum"}, "kernel-wrong", "kernel"),
    ],
)
def test_a_fault_on_one_gpu_is_named_with_its_rank(job, engine, fault, code, stage):
    finding = job.using("torch").with_cuda([{}, fault]).check(TORCHRUN, "--gpu-memory 100MiB").ran_on(engine).only(code)
    assert (finding["ranks"], finding["stage"]) == ([1], stage)


def test_memory_held_by_another_process_is_found_before_any_rank_starts(job):
    result = (
        job.using("torch").with_gpus([{}, {"held_mib": 30000, "holder_pid": 1}]).check(TORCHRUN, "--gpu-memory 20GiB")
    )
    assert "(pid 1, 29.3 GiB)" in result.only("gpu-out-of-memory")["message"]
    assert result.report["engine"] is None


def test_a_cpu_only_torch_on_a_gpu_host(job):
    assert "CUDA" in job.using("horovod-gloo").with_gpus(2).check(TORCHRUN).only("no-visible-gpu")["message"]


def test_one_process_gets_a_rank_only_on_the_gpus_that_it_is_seen_to_use(job):
    job.using("torch").with_cuda([{}, {"wrong_kernel": "sort"}])
    job.write("train.py", "import torch\ntorch.ones(1).cuda()")
    job.check("python train.py").passes()
    job.write("train.py", "import torch\ntorch.ones(1).to('cuda:1')")
    job.check("python train.py").only("kernel-wrong")
    job.write("train.py", "import torch\ntorch.multiprocessing.spawn(print, nprocs=torch.cuda.device_count())")
    result = job.check("python train.py")
    assert (result.report["plan"]["world_size"], result.only("kernel-wrong", "warning")["ranks"]) == (1, [1])


def test_horovod_on_gpus(job, engine):
    result = job.using("horovod").with_cuda(4).check(HOROVODRUN, CUDA_VISIBLE_DEVICES="0,2").ran_on(engine)
    assert (
        result.status,
        result.statuses["events"],
        result.report["evidence"]["trials"][-1]["ranks"][1]["finished"],
    ) == (0, "pass", True)
    assert result.detail("devices") == "rank 0 → GPU 0    rank 1 → GPU 2"


@pytest.mark.parametrize("fault", ["aborts", "is-ignored"])
@pytest.mark.parametrize("environment", ["horovod", "horovod-gloo"])
def test_horovods_ready_event_fails_while_torchs_events_work(job, engine, environment, fault):
    job.using(environment).with_cuda([{}, {}, {"ready_event": fault}])
    result = job.check(HOROVODRUN, CUDA_VISIBLE_DEVICES="0,2").ran_on(engine)
    finding = result.only("event-sync-failed")
    assert (finding["stage"], result.statuses["events"]) == ("horovod", "pass")
    assert 1 in finding["ranks"]


def test_a_broken_transport_gets_the_smallest_workaround(job, engine):
    job.with_torchs_group().with_cuda([{"broken": "SHM"}, {}])
    found = job.check(TORCHRUN).ran_on(engine).only("rank-crashed")
    assert found["fix"].startswith("export NCCL_SHM_DISABLE=1, a workaround")
    job.check(TORCHRUN, NCCL_SHM_DISABLE="1").ran_on(engine).passes()


def test_one_gpu_whose_peer_transfers_fail(job, engine):
    job.with_torchs_group().with_cuda([{}, {}, {"broken": "P2P"}])
    found = job.check(TORCHRUN.replace("node 2", "node 3")).ran_on(engine).only("p2p-broken")
    assert found["ranks"] == [2] and "every pair with GPU 2 " in found["message"]
    assert found["fix"].startswith("export NCCL_P2P_DISABLE=1")


ON_THE_GPU = "import os, resource, torch\n{}\ntorch.ones(1).cuda()"


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        (ON_THE_GPU.format("os.environ['CUDA_LAUNCH_BLOCKING'] = '1'"), "error"),
        (ON_THE_GPU.format("os.environ['CUDA_FORCE_PTX_JIT'] = '0'"), "warning"),
        (ON_THE_GPU.format("resource.setrlimit(resource.RLIMIT_AS, (-1, -1))"), "warning"),
        ("import torch\ntry:\n torch.ones(1).cuda()\nexcept RuntimeError:\n torch.ones(1)", "warning"),
    ],
)
def test_a_program_may_get_past_what_stops_the_probe(job, source, severity):
    job.with_torchs_group().with_cuda([{"kernel_error": "no kernel image is available for execution on the device"}])
    job.write("train.py", source)
    job.check("python train.py", CUDA_FORCE_PTX_JIT="1").only("arch-unsupported", severity)


@pytest.mark.parametrize(
    ("lines", "severity"),
    [
        ("torch.ones(1).to('cuda' if torch.cuda.is_available() else 'cpu')", "error"),
        ("torch.ones(1).to(os.environ['GPU'])", "error"),
        ("torch.ones(1).cuda(json.load(open('config.json'))['gpu'])", "error"),
        ("print('only a stand-in')", "error"),
        ("torch.ones(1).to(os.environ.get('DEVICE', 'cuda'))", "warning"),
        ("torch.ones(1).to(json.load(open('config.json'))['device'])", "warning"),
        ("torch.ones(1).to('cuda' if json.load(open('config.json'))['gpu'] else 'cpu')", "warning"),
        ("if json.load(open('config.json'))['gpu']:\n torch.ones(1).cuda()", "warning"),
    ],
)
@pytest.mark.parametrize("level", ["static", "quick"])
def test_a_fault_of_the_only_gpu_stops_a_job_that_is_seen_to_use_it(job, lines, severity, level):
    refuses = {"context_error": "all CUDA-capable devices are busy or unavailable"}
    job.with_torchs_group().with_cuda([{"compute_mode": 2} if level == "static" else refuses])
    job.write("config.json", '{"gpu": 0, "device": "cpu"}')
    job.write("train.py", f"import json, os, torch\n{lines}")
    job.check("python train.py", f"--level {level}", DEVICE="cpu", GPU="cuda").only("gpu-busy", severity)


@pytest.mark.parametrize(("when", "severity"), [("context_error", "error"), ("kernel_error", "warning")])
def test_the_job_needs_a_context_but_not_the_probes_tensors(job, when, severity):
    job.with_torchs_group().with_cuda([{when: "out of memory"}]).write("train.py", ON_THE_GPU.format(""))
    job.check("python train.py").only("gpu-out-of-memory", severity)


@pytest.mark.parametrize(("condition", "severity"), [("True", "error"), ("dist.get_world_size() > 1", "warning")])
def test_a_lone_rank_starts_nccl_only_with_a_collective(job, condition, severity):
    job.with_torchs_group().with_cuda(1).plant("""
        @instead_of("torch.distributed.all_gather")
        def fail(*_):
            raise RuntimeError("NCCL error: invalid usage\\nLast error:\\nFailed to initialize any NET plugin")
    """)
    source = f"import torch.distributed as dist\ndist.init_process_group('nccl')\nif {condition}:\n dist.barrier()"
    job.write("train.py", source)
    finding = job.check("torchrun --standalone --nproc_per_node 1 train.py").only("rdma-failed", severity)
    assert finding["fix"].startswith("unset NCCL_NET")


def test_a_start_up_hook_may_have_started_cuda(job):
    job.with_torchs_group().with_cuda(1).plant("gpu_torch.setting('name')").write("train.py", ON_THE_GPU.format(""))
    job.check("python train.py").passes()


def test_the_probe_writes_to_no_log_of_cudas(job):
    logs = dict.fromkeys(["CUDA_LOG_FILE", "CUBLAS_LOGDEST_DBG", "CUBLASLT_LOG_FILE"], "jobs.log")
    job.with_torchs_group().with_cuda(1).write("train.py", ON_THE_GPU.format(""))
    job.plant(f"""
        @instead_of("torch.cuda.set_device")
        def write_logs(real, device):
            tuned = ["jobs.log"] if "PYTORCH_TUNABLEOP_ENABLED" in os.environ else []
            for path in [*map(os.getenv, {list(logs)}), *tuned, os.getenv("NCCL_TOPO_DUMP_FILE", "jobs.log")]:
                open(path, "w").close()
            real(device)
    """)
    job.check("python train.py", PYTORCH_TUNABLEOP_ENABLED="1", **logs).passes()
    assert not (job.folder / "jobs.log").exists()


def test_a_uuid_in_capitals_which_the_driver_takes_and_torch_does_not_count(job):
    job.with_torchs_group().with_cuda(2).write("train.py", ON_THE_GPU.format(""))
    job.plant("""
        @instead_of("torch.cuda.get_device_properties")
        def deny(*_):
            raise AssertionError("Invalid device id")
    """)
    for result in (run("python train.py", CUDA_VISIBLE_DEVICES=uuid(1).upper()) for run in (job.plan, job.check)):
        assert [place["index"] for place in result.passes().report["placements"]] == [1]
