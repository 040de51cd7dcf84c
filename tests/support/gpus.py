"""Builds the stand-in NVIDIA libraries, and writes the scenarios that they play."""

import subprocess

from tests.support.needs import ROOT, cuda_toolkit, need_program

STANDIN = ROOT / "tests/standin"
A100 = {"name": "NVIDIA A100-SXM4-40GB", "capability": 80, "total_mib": 40960, "speed": 80}
V100 = {"name": "Tesla V100-SXM2-16GB", "capability": 70, "total_mib": 16384, "speed": 70}


def uuid(index):
    return f"GPU-{index:x}{index:x}5e1f00-0000-4000-8000-00000000000{index:x}"


def build_libraries(folder):
    for source, name in (("nvml.c", "libnvidia-ml.so.1"), ("cuda.c", "libcuda.so.1")):
        flags = [
            "-shared",
            "-fPIC",
            "-Wall",
            "-Werror",
            "-Wno-unused-function",
            "-Wno-deprecated-declarations",
            f"-Wl,-soname,{name}",
        ]
        subprocess.run(
            [need_program("gcc"), *flags, "-I", cuda_toolkit() / "include", STANDIN / source, "-o", folder / name],
            check=True,
        )


def scenario(gpus, **host):
    """`gpus` is a list of dicts, each laid over a healthy A100."""
    rows = {-1: {"count": len(gpus), "driver": "550.54.15", "cuda": 12040, **host}}
    rows |= {index: {**A100, "uuid": uuid(index), "bus": 0x1A + 0x10 * index, **gpu} for index, gpu in enumerate(gpus)}
    return "".join(f"{scope} {key} {value}\n" for scope, row in rows.items() for key, value in row.items())
