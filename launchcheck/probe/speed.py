"""Times a matmul on the device, and for --burn holds that load and verifies its results."""

import contextlib
import time
from typing import Any, Callable, Dict, List, Optional

import torch

from .journal import Journal, WrongValues
from .sensors import Sensors

_QUICK_S, _THOROUGH_S, _BURN_WINDOW_S = 0.2, 1.0, 0.5
_MOST_QUICK_SAMPLES = 100
_SENSORS_S = 0.3  # the load goes on for this long at most, until NVML has been read under it


class _Matmul:
    """Random values, since a GPU draws less power for regular ones."""

    def __init__(self, device: Any) -> None:
        self._device, side = device, device.matmul_side
        self._left, self._right, self._product = (
            torch.randn(side, side, device=device.torch_device, dtype=device.matmul_dtype) for _ in range(3)
        )
        self.run()  # loads the library
        device.synchronize()

    def run(self) -> Any:
        return torch.mm(self._left, self._right, out=self._product)

    def best_tflops(self, work: Callable[[], Any], seconds: float, most_samples: Optional[int] = None) -> float:
        """The best of many short samples. A busy host makes some of them slow, and a slow device all."""
        device, repeats = self._device, self._device.matmuls_in_a_sample
        until = time.monotonic() + seconds
        samples: List[float] = []
        while not samples or (time.monotonic() < until and len(samples) != most_samples):
            samples.append(device.time_s(lambda: [work() for _ in range(repeats)]))
        return float(2 * device.matmul_side**3 * repeats / max(min(samples), 1e-9) / 1e12)


def measure(device: Any, pci: Optional[str], thorough: bool) -> Dict[str, Any]:
    with contextlib.closing(Sensors(pci)) as sensors:
        matmul, began = _Matmul(device), time.monotonic()
        limits: Any = (_THOROUGH_S,) if thorough else (_QUICK_S, _MOST_QUICK_SAMPLES)
        tflops = matmul.best_tflops(matmul.run, *limits)
        _await_a_reading(sensors, began, lambda: matmul.best_tflops(matmul.run, 0))
        return {"tflops": tflops, "sensors": sensors.since(began), **device.time_copies()}


def _await_a_reading(sensors: Sensors, after: float, meanwhile: Callable[[], object]) -> None:
    give_up = time.monotonic() + _SENSORS_S
    while sensors.is_behind(after) and time.monotonic() < give_up:
        meanwhile()


def burn(device: Any, pci: Optional[str], seconds: float, journal: Journal) -> None:
    """The same inputs give the same bits, so every product is compared with the first."""
    with contextlib.closing(Sensors(pci)) as sensors:
        matmul = _Matmul(device)
        first, wrong = matmul.run().clone(), torch.zeros(1, dtype=torch.int64, device=device.torch_device)
        _await_a_reading(sensors, 0, lambda: time.sleep(0.01))  # the error counts before the load

        def verified() -> None:
            wrong.add_((matmul.run() != first).sum())

        began = time.monotonic()
        windows: List[float] = []
        while not windows or time.monotonic() < began + seconds:
            windows.append(matmul.best_tflops(verified, min(_BURN_WINDOW_S, seconds)))
            is_last = time.monotonic() >= began + seconds or wrong.item()
            if is_last:
                _await_a_reading(sensors, time.monotonic(), lambda: matmul.best_tflops(verified, 0))
            # What counts is the speed once it is hot. Each window is recorded, in case the GPU is lost in the next.
            recent = sorted(windows[len(windows) // 2 :][-100:])
            journal.measure("speed", {"tflops": recent[len(recent) // 2], "sensors": sensors.since(began)})
            if wrong.item():
                after = f"after {time.monotonic() - began:.0f} s under load"
                raise WrongValues(f"{after}, the same matmul gave other results than before, in {wrong.item()} values")
