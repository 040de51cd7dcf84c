"""Reads a GPU's clock, power, temperature and error counts while it is under load.

The job's Python may lack pynvml, so this calls NVML itself. It does so in a thread, since NVML can hang on a sick GPU.
"""

import contextlib
import ctypes
import threading
import time
from typing import Any, Dict, Optional

_EVERY_S = 0.05
_SM_CLOCK, _GPU_SENSOR, _CORRECTED, _UNCORRECTED, _SINCE_THE_LAST_RESET = 1, 0, 0, 1, 0


class Sensors:
    def __init__(self, pci: Optional[str]) -> None:
        """Without an address there are no readings."""
        self._first: Dict[str, Any] = {}
        self._last: Dict[str, Any] = {}
        self._last_began = -1.0
        self._reasons = 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_reading, args=(pci,), daemon=True)
        self._thread.start()

    def _keep_reading(self, pci: Optional[str]) -> None:
        with contextlib.suppress(OSError, AttributeError):
            if not pci:
                return
            self._nvml, self._gpu = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
            find = self._nvml.nvmlDeviceGetHandleByPciBusId_v2
            if self._nvml.nvmlInit_v2() or find(pci.encode(), ctypes.byref(self._gpu)):
                return
            while not self._stop.is_set():
                began, reading = time.monotonic(), self._read()
                self._reasons |= reading["slowdown_reasons"] or 0
                self._first, self._last, self._last_began = self._first or reading, reading, began
                self._stop.wait(_EVERY_S)

    def _ask(self, function: str, *arguments: int, kind: Any = ctypes.c_uint) -> Optional[int]:
        """None where the card or the driver has no answer."""
        answer, call = kind(), getattr(self._nvml, "nvmlDeviceGet" + function, None)
        return int(answer.value) if call and call(self._gpu, *arguments, ctypes.byref(answer)) == 0 else None

    def _read(self) -> Dict[str, Any]:
        wide = ctypes.c_ulonglong
        power_mw, limit_mw = self._ask("PowerUsage"), self._ask("EnforcedPowerLimit")
        return {
            "clock_mhz": self._ask("ClockInfo", _SM_CLOCK),
            "top_clock_mhz": self._ask("MaxClockInfo", _SM_CLOCK),
            "power_w": power_mw and power_mw // 1000,
            "power_limit_w": limit_mw and limit_mw // 1000,
            "temperature_c": self._ask("Temperature", _GPU_SENSOR),
            "slowdown_reasons": self._ask("CurrentClocksEventReasons", kind=wide)
            or self._ask("CurrentClocksThrottleReasons", kind=wide),
            "new_corrected_ecc": self._ask("TotalEccErrors", _CORRECTED, _SINCE_THE_LAST_RESET, kind=wide),
            "new_uncorrected_ecc": self._ask("TotalEccErrors", _UNCORRECTED, _SINCE_THE_LAST_RESET, kind=wide),
        }

    def is_behind(self, moment: float) -> bool:
        """Whether a reading from after that moment is yet to come."""
        return self._last_began < moment and self._thread.is_alive()

    def since(self, moment: float) -> Optional[Dict[str, Any]]:
        """The last reading, if it is that recent."""
        if self._last_began < moment:
            return None
        reading = dict(self._last, slowdown_reasons=self._reasons)
        for name in ("new_corrected_ecc", "new_uncorrected_ecc"):
            now, before = reading[name], self._first[name]
            reading[name] = None if now is None or before is None else max(0, now - before)
        return reading

    def close(self) -> None:
        self._stop.set()
