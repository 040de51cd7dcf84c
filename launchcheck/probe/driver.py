"""Asks libcuda directly. torch gives a device's UUID only from 2.5, and NVML ignores CUDA_VISIBLE_DEVICES."""

import contextlib
import ctypes
import uuid
from typing import Any, Dict, Tuple

_NO_DEVICE, _INVALID_DEVICE = 100, 101


def _library() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def describe(list_devices: bool) -> Dict[str, Any]:
    """Listing the devices starts the driver, so only a process that will not fork may ask for it."""
    view: Dict[str, Any] = {}
    number = ctypes.c_int()
    with contextlib.suppress(OSError, AttributeError):
        cuda = _library()
        with open("/proc/self/maps", errors="replace") as maps:
            view["path"] = next((line.split(None, 5)[-1].strip() for line in maps if "/libcuda.so" in line), None)
        if cuda.cuDriverGetVersion(ctypes.byref(number)) == 0:
            view["cuda"] = number.value
        if list_devices:
            status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(number))
            if status in (0, _NO_DEVICE, _INVALID_DEVICE):
                count = number.value if status == 0 else 0
                view["devices"] = [describe_device(ordinal) for ordinal in range(count)]
            else:
                view["init_error"] = status
    return view


def describe_device(ordinal: int) -> Dict[str, Any]:
    """The driver must be initialised. What it does not answer is left out."""
    seen: Dict[str, Any] = {"ordinal": ordinal}
    try:
        cuda = _library()
    except OSError:
        return seen
    device, text = ctypes.c_int(), ctypes.create_string_buffer(256)
    if cuda.cuDeviceGet(ctypes.byref(device), ordinal) != 0:
        return seen
    # _v2 (CUDA 11.4) names the MIG instance, where the older call names its GPU.
    get_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or getattr(cuda, "cuDeviceGetUuid", None)
    if get_uuid and get_uuid(text, device) == 0:
        seen["uuid"] = f"GPU-{uuid.UUID(bytes=text.raw[:16])}"
    if cuda.cuDeviceGetPCIBusId(text, len(text), device) == 0:
        seen["pci"] = text.value.decode().lower()
    return seen


def memory_info() -> Tuple[int, int]:
    """Free and total bytes on the current context's device."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    status = _library().cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    if status != 0:
        raise OSError(f"cuMemGetInfo returned {status}")
    return free.value, total.value
