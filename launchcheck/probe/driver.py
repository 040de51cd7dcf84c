"""Questions for libcuda itself. torch gives a device's UUID only from 2.5, and NVML ignores CUDA_VISIBLE_DEVICES."""

import ctypes
import uuid
from typing import Any, Dict, Tuple


def _library() -> Any:
    return ctypes.CDLL("libcuda.so.1")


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
