"""Will this binary run here? Real old and new torch builds, real fatbins and real illegal instructions."""

import json
import platform
import re
import subprocess
import sys

import pytest

from tests.support.binaries import AVX512, XOP, build_extension, build_library, linked_with
from tests.support.gpus import STANDIN, V100, smi_xml
from tests.support.needs import ROOT, cuda_toolkit, need, need_program

LAUNCH = "python -m torch.distributed.launch --use_env --master_port 29617 --nproc_per_node 2 train.py"
CUDA_13 = {"driver": "580.65.06", "cuda": 13000}
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86 instructions")


def claims(job, torch_version, cuda):
    job.plant(
        f'after_import("torch")(lambda torch: (setattr(torch, "__version__", "{torch_version}"), setattr(torch.version, "cuda", "{cuda}")))'
    )


def test_an_old_torch_and_an_extension_on_newer_gpus(job):
    build_extension(job.folder / "fastops.so", gpu_flags="-gencode arch=compute_75,code=sm_75")
    job.using("torch-1.7").write("train.py", "import torch\nimport fastops")
    job.write("a100.xml", smi_xml(2, driver="580.65.06", cuda="13.0"))
    job.write("t4.xml", smi_xml(2, "Tesla T4", driver="580.65.06", cuda="13.0"))
    torch, extension = job.check(LAUNCH, "--inventory a100.xml").findings
    assert [(each["code"], each["severity"], each["ranks"]) for each in (torch, extension)] == [
        ("arch-unsupported", "error", [0, 1])
    ] * 2
    assert "sm_37 sm_50 sm_60 sm_70 sm_75" in torch["message"] and "CUDA 11.0" in torch["fix"]
    assert "fastops.so" in extension["message"] and 'TORCH_CUDA_ARCH_LIST="8.0"' in extension["fix"]
    assert job.check(LAUNCH, "--inventory t4.xml").passes().statuses["software"] == "pass"


def test_an_old_torch_on_a_live_host(job):
    job.using("torch-1.7").with_gpus(2).check(LAUNCH, "--level static").only("arch-unsupported")
    job.with_gpus([V100] * 2).check(LAUNCH, "--level static").passes()


def test_ptx_saves_torch_1_5_at_a_price(job):
    finding = job.using("torch-1.5").with_gpus(2).check(LAUNCH, "--level static").only("arch-unsupported", "warning")
    assert "compute_37" in finding["message"]


@pytest.mark.parametrize("environment", ["torch-1.5", "torch-cuda"])
def test_the_probe_on_the_oldest_and_the_newest_stack(job, environment):
    job.using(environment).plant("""
        @instead_of("torch.distributed.init_process_group")
        def not_spoiled_by_the_parent(real, *args, **options):
            if sys.modules["torch"].cuda._is_in_bad_fork():
                os._exit(9)
            return real(*args, **options)
    """)
    assert job.check(LAUNCH).passes().statuses["bandwidth"] == "pass"


def test_the_agent_runs_on_python_3_7(job):
    paths = [path for folder in ("model", "agent") for path in (ROOT / "launchcheck" / folder).rglob("*.py")]
    paths.remove(ROOT / "launchcheck/agent/ray/driver.py")  # it runs only in a Python that has Ray
    code = "".join(f"import {'.'.join(path.relative_to(ROOT).with_suffix('').parts)}\n" for path in paths)
    code += "import os; from launchcheck.agent.host import facts, nvml_reading\n"
    code += "from launchcheck.model.enums import Device; assert str(Device.CPU) == f'{Device.CPU}' == 'cpu'\n"
    code += "print(facts.read_facts({}, nvml_reading.NvmlReading(os.environ, 20)).cpus)"
    done = subprocess.run(
        [job.using("torch-1.5").prefix / "bin/python", "-B", "-c", code], cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout.strip().isdigit(), done.stderr


def test_the_driver_against_torchs_cuda(job):
    job.using("torch-cuda")
    assert "580" in job.with_gpus(2).check(LAUNCH, "--level static").only("driver-too-old")["fix"]
    job.with_gpus(2, compat_cuda=13000).check(LAUNCH, "--level static").passes()


def test_a_cpu_only_torch_is_a_warning_against_an_inventory(job):
    job.using("horovod-gloo").write("gpus.xml", smi_xml(2))
    job.check(LAUNCH, "--inventory gpus.xml").only("no-visible-gpu", "warning")


def test_ptx_that_is_newer_than_the_driver(job):
    build_extension(job.folder / "fastops.so", gpu_flags="-gencode arch=compute_75,code=compute_75")
    job.using("horovod-gloo").write("train.py", "import torch\nimport fastops")
    job.with_cuda(2).check(LAUNCH).only("driver-too-old")
    job.with_cuda(2, **CUDA_13).check(LAUNCH, "--level static").passes()


@x86
@pytest.mark.parametrize(
    ("statement", "code"), [(XOP, "cpu-instruction-unsupported"), ("__builtin_trap();", "rank-crashed")]
)
def test_a_real_illegal_instruction(job, statement, code):
    build_extension(job.folder / "site-packages/fastops/_C.so", statement)
    job.write("site-packages/fastops/__init__.py", "from . import _C")
    job.using("horovod-gloo").write("train.py", "import torch\nimport fastops")
    finding = job.check(LAUNCH, PYTHONPATH="site-packages").only(code)
    assert (finding["stage"], "SIGILL" in finding["message"]) == ("extensions", True)
    assert ("fastops/_C.so holds an instruction of XOP" in finding["message"]) == (statement == XOP)


@x86
def test_avx512_on_a_broadwell(job):
    # It asks the CPU the wrong question, so only running it shows the fault. Code that asks nothing would be
    # reported by the scan instead, on a host whose real CPU lacks AVX-512.
    build_extension(job.folder / "fastops.so", f'if (__builtin_cpu_supports("sse2")) {AVX512}')
    aligner = build_library(job.folder / "lib/aligned_signals.so", (STANDIN / "aligned_signals.c").read_text())
    qemu = f"{need_program('qemu-x86_64')} -cpu Broadwell -E LD_PRELOAD={aligner}"
    job.write("bin/python", f'#!/bin/sh\nexec {qemu} {sys.executable} "$@"', executable=True)
    job.write("train.py", "import fastops")
    # Behind a script in Python's place, which may run another program, nothing is more than a warning.
    finding = job.check("bin/python train.py", "--level static").only("cpu-instruction-unsupported", "warning")
    assert "fastops.so holds an instruction of AVX-512" in finding["message"]


@x86
@pytest.mark.parametrize("dispatches", [False, True])
def test_avx512_against_a_snapshot_of_a_cpu_without_it(job, dispatches):
    guard = 'if (__builtin_cpu_supports("avx512f"))' if dispatches else ""
    build_extension(job.folder / "fastops.so", declarations=f"void work(void) {{ {guard} {AVX512} }}")
    job.write("host.json", json.dumps({"schema": 1, "nodes": [{"host": "old", "cpu_flags": ["sse2", "avx2"]}]}))
    job.write("train.py", "import fastops")
    result = job.check(f"{sys.executable} train.py", "--inventory host.json")
    assert [(each["code"], each["severity"]) for each in result.findings] == [
        ("cpu-instruction-unsupported", "warning")
    ] * (not dispatches)


def test_an_extension_that_needs_a_symbol_of_another_torch(job):
    build_extension(job.folder / "fastops.so", "gone();", 'void gone(void) __asm__("_ZN3c104goneEv");')
    job.using("horovod-gloo").write("train.py", "import torch\nimport fastops")
    job.check(LAUNCH).only("abi-mismatch")
    job.write("train.py", "import torch\ntry:\n import fastops\nexcept ImportError:\n pass")
    job.check(LAUNCH, "--level static").passes()


def test_horovod_built_against_another_torch(job):
    finding = (
        job.using("horovod").check("horovodrun -np 2 python train.py", "--level static").only("abi-mismatch", "warning")
    )
    assert re.search(r"torch 2\.1\.0.* torch 2\.1\.2", finding["message"])
    assert "--no-deps" in finding["fix"]
    job.using("horovod-gloo").check("horovodrun -np 2 python train.py", "--level static").passes()


@pytest.mark.parametrize(("runtime", "warns"), [("10.0", True), ("10.2", False)])
def test_horovod_built_against_another_cuda_than_torch_1_5(job, runtime, warns):
    cudart = build_library(job.folder / f"cuda/libcudart.so.{runtime}")
    build_extension(job.folder / "site-packages/horovod/torch/mpi_lib_v2.so", link=linked_with(cudart))
    job.write("site-packages/horovod/__init__.py", "")
    job.using("torch-1.5").with_gpus([V100] * 4).write("train.py", "import horovod.torch")
    job.write("horovodrun", "", executable=True)
    result = job.check(
        "./horovodrun -np 2 -H localhost:2 python train.py",
        "--level static",
        PYTHONPATH="site-packages",
        CUDA_VISIBLE_DEVICES="0,2",
    )
    assert [place["index"] for place in result.report["placements"]] == [0, 2]
    assert [(each["code"], "CUDA 10.0" in each["message"]) for each in result.findings] == [
        ("abi-mismatch", True)
    ] * warns


def test_two_nccls_in_one_process(job):
    source = "int ncclGetVersion(int *code) { *code = %d; return 0; }"
    nccls = [build_library(job.folder / f"lib/libnccl-{code:x}.so.2", source % code) for code in (2708, 22005)]
    build_extension(job.folder / "fastops.so", link=linked_with(*nccls))
    job.using("horovod-gloo").with_cuda(2).write("train.py", "import torch\nimport fastops")
    message = job.check(LAUNCH, "--level static").only("abi-mismatch", "warning")["message"]
    assert "2.7.8" in message and "2.20.5" in message


def test_a_version_pair_that_corrupts_silently(job):
    job.using("horovod-gloo").with_cuda(2).write("train.py", "import torch\nimport MinkowskiEngine")
    job.write("site-packages/MinkowskiEngine.py", "")
    claims(job, "1.8.1+cu111", "11.1")
    job.env["PYTHONPATH"] += ":site-packages"
    assert "torch 1.9.0 with CUDA 11.1" in job.check(LAUNCH, "--level static").only("known-bad-versions")["fix"]


def test_kernels_are_verified_after_the_extensions_are_imported(job):
    build_extension(job.folder / "fastops.so", 'setenv("SPOILED", "1", 1);')
    job.using("torch").with_cuda(2).plant("""
        import ctypes
        real = gpu_torch.setting
        gpu_torch.setting = lambda key, *rest: "mask" if key == "wrong_kernel" and ctypes.CDLL(None).getenv(b"SPOILED") else real(key, *rest)
    """)
    job.write("train.py", "import torch\nimport fastops")
    assert "boolean mask gave shape [0, 3]" in job.check(LAUNCH).only("kernel-wrong")["message"]


def test_the_real_cuda_build_of_torch_accepts_the_cuda_files_calls(job):
    """On a stand-in runtime no kernel runs, so the values are not looked at: torch checks the calls."""
    libraries = next(job.using("torch-cuda").prefix.glob("lib/python*/site-packages/torch/lib"))
    symbols = subprocess.run(
        [need_program("nm"), "-D", "-u", *libraries.glob("lib*.so")], capture_output=True, text=True
    ).stdout
    names = sorted(set(re.findall(r" U ((?:__cudaLaunch|__cudaGet|__cudaP|cuda[A-Z])\w+)@+libcudart", symbols)))
    job.write("rest.c", "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names))
    need(names, "a CUDA build of torch")
    subprocess.run(
        [
            "gcc",
            "-shared",
            "-fPIC",
            "-I",
            cuda_toolkit() / "include",
            STANDIN / "cudart.c",
            "rest.c",
            "-o",
            "runtime.so",
        ],
        cwd=job.folder,
        check=True,
    )
    job.with_gpus(2, **CUDA_13).write(
        "calls.py",
        """
        import torch
        from launchcheck.probe import cuda
        from launchcheck.probe.build import describe_torch

        cuda._expect = lambda data, *_: data.cpu()
        device = cuda.Cuda(1)
        device.allocate(2**20)
        device.verify_events()
        assert set(device.time_copies()) == {"to_gpu_gbps", "from_gpu_gbps"} and device.matmul_side == 64
        print(describe_torch()["cuda"], device.torch_device, device.identity()["name"], device.memory()["gpu_total_bytes"], device.time_s(device.keep_busy))
    """,
    )
    env = job.env | {"LD_PRELOAD": str(job.folder / "runtime.so"), "PYTHONPATH": str(ROOT)}
    done = subprocess.run(["python", "-B", "calls.py"], cwd=job.folder, env=env, capture_output=True, text=True)
    assert re.fullmatch(r"\d+\.\d cuda:1 Stand-in 1073741824 0.002\n", done.stdout), done.stderr[-3000:]


@pytest.mark.parametrize(
    ("start", "severity"),
    [("from . import _kernels", "error"), ("try:\n from . import _kernels\nexcept ImportError:\n pass", "warning")],
)
def test_a_library_that_its_package_can_do_without_is_a_warning(job, start, severity):
    build_extension(job.folder / "site-packages/quant/_kernels.so", gpu_flags="-gencode arch=compute_90,code=sm_90")
    job.using("torch-1.7").write("site-packages/quant/__init__.py", start)
    job.write("train.py", "import torch\nimport quant")
    job.write("t4.xml", smi_xml(2, "Tesla T4", driver="580.65.06", cuda="13.0"))
    job.check(LAUNCH, "--inventory t4.xml", PYTHONPATH="site-packages").only("arch-unsupported", severity)
