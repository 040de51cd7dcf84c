"""Which code runs on which GPU and driver. Source: NVIDIA's CUDA compatibility guide and release notes, `ptxas --help`."""

import re

Version = tuple[int, ...]

# The Linux driver that each CUDA release first came with.
_FIRST_DRIVERS = {
    (9, 0): "384.81", (9, 2): "396.26", (10, 0): "410.48", (10, 1): "418.39", (10, 2): "440.33", (11, 0): "450.51.05",
    (11, 1): "455.23", (11, 2): "460.27.03", (11, 3): "465.19.01", (11, 4): "470.42.01", (11, 5): "495.29.05",
    (11, 6): "510.39.01", (11, 7): "515.43.04", (11, 8): "520.61.05", (12, 0): "525.60.13", (12, 1): "530.30.02",
    (12, 2): "535.54.03", (12, 3): "545.23.06", (12, 4): "550.54.14", (12, 5): "555.42.02", (12, 6): "560.28.03",
    (12, 8): "570.26", (12, 9): "575.51.03", (13, 0): "580.65.06", (13, 1): "590", (13, 2): "595",
}  # fmt: skip
_DRIVER_FOR_MAJOR = {11: "450.80.02", 12: "525.60.13", 13: "580.65.06"}  # runs every minor version of it
# The first CUDA release that builds for each capability, from Volta on.
_FIRST_CUDA = {
    70: "9.0",
    75: "10.0",
    80: "11.0",
    86: "11.1",
    89: "11.8",
    90: "11.8",
    100: "12.8",
    103: "12.9",
    120: "12.8",
    121: "12.9",
}
_JETSONS = (53, 62, 72, 87)  # they do not take their major's desktop code
# What CUDA's start-up errors mean (cuda.h).
INIT_ERRORS = {
    34: ("driver-library-mismatch", "libcuda.so.1 is the toolkit's stub, not the driver's library"),
    802: ("fabric-manager-down", "the system is not yet initialized"),
    803: ("driver-library-mismatch", "libcuda.so.1 does not match the kernel module"),
    804: ("driver-library-mismatch", "a forward-compatibility libcuda.so.1 is loaded, and this GPU cannot use it"),
}


def version(text: str) -> Version:
    """'1.8.1+cu111' -> (1, 8, 1)"""
    match = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def dotted(numbers: Version) -> str:
    return ".".join(map(str, numbers))


def cuda_of_driver(driver: str) -> Version | None:
    """By release branch: 384.66 is a driver for CUDA 9.0, though it came out before 384.81."""
    return max(
        (cuda for cuda, first in _FIRST_DRIVERS.items() if version(first)[:1] <= version(driver)[:1]), default=None
    )


def driver_needed(cuda: Version) -> str:
    return _DRIVER_FOR_MAJOR.get(cuda[0]) or _FIRST_DRIVERS.get(
        (cuda[0], (*cuda, 0)[1]), f"one for CUDA {dotted(cuda)}"
    )


def driver_runs(driver_cuda: Version, cuda: Version) -> bool:
    return driver_cuda[0] >= cuda[0] if cuda[0] >= 11 else driver_cuda >= cuda[:2]


def cuda_of_ptx(isa: int) -> Version:
    """The oldest CUDA that reads a PTX ISA version, given as 85 for 8.5."""
    major, minor = divmod(isa, 10)
    if major == 6:
        return (10, minor - 3) if minor >= 3 else (9, minor)
    return (major + 4, minor + (major == 8 and minor >= 6))


def cuda_for_gpu(capability: int) -> str:
    if capability < 75:
        return "CUDA 12.6 or older" if capability >= 50 else "CUDA 11 or older"
    return f"CUDA {_FIRST_CUDA[capability]} or newer" if capability in _FIRST_CUDA else "a CUDA that knows this GPU"


def runs_on(target: str, capability: int) -> bool:
    """`target` is machine code, such as sm_80 or sm_90a, or PTX, such as compute_75."""
    match = re.fullmatch(r"(sm|compute)_([0-9]{2,3})([af]?)", target)
    if match is None:
        return False
    built = int(match[2])
    if match[3] == "a" or (match[1] == "sm" and capability in _JETSONS):
        return built == capability
    if match[1] == "compute" and not match[3]:
        return built <= capability
    return built // 10 == capability // 10 and built <= capability
