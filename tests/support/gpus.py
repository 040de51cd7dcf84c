"""Builds the stand-in NVIDIA libraries, and writes the scenarios that they play."""

import subprocess

from tests.support.needs import ROOT, cuda_toolkit, need_program

STANDIN = ROOT / "tests/standin"
A100 = {"name": "NVIDIA A100-SXM4-40GB", "capability": 80, "total_mib": 40960, "speed": 80}
A100 |= {"compute_mode": 0, "clock_reasons": 0x5, "pcie_generation": 4, "pcie_width": 16, "pcie_full_width": 16}
A100 |= {"clock_mhz": 1410, "top_clock_mhz": 1410, "power_mw": 310_000, "power_limit_mw": 400_000, "temperature": 61}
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
    rows |= {
        index: {**A100, "uuid": uuid(index), "minor": index, "bus": 0x1A + 0x10 * index, **gpu}
        for index, gpu in enumerate(gpus)
    }
    return "".join(f"{scope} {key} {value}\n" for scope, row in rows.items() for key, value in row.items())


def smi_xml(count, name=A100["name"], driver="550.54.15", cuda="12.4", inside=""):
    """What `nvidia-smi -q -x` prints, cut down to what is read. `inside` is added to each GPU."""
    cards = "".join(
        f"""<gpu id="00000000:{0x1A + index:02X}:00.0"><product_name>{name}</product_name><uuid>{uuid(index)}</uuid>
        <fb_memory_usage><total>40960 MiB</total><free>40400 MiB</free></fb_memory_usage>{inside}</gpu>\n"""
        for index in range(count)
    )
    return f"""<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n<nvidia_smi_log>
    <driver_version>{driver}</driver_version><cuda_version>{cuda}</cuda_version>\n{cards}</nvidia_smi_log>\n"""
