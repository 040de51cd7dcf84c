"""Asks NVML in a process of its own, because it can hang or crash on a sick GPU. It runs while launchcheck still loads."""

import contextlib
import json
import subprocess
import time
from typing import Any, Dict, Mapping, Optional

from launchcheck.agent.bundle import own_python
from launchcheck.agent.host.files import read_text

_LONGEST_S = 10.0


def nvml_share_s(timeout_s: float) -> float:
    """Of a whole check's time."""
    return min(_LONGEST_S, timeout_s / 4)


class NvmlReading:
    def __init__(self, env: Mapping[str, str], timeout_s: float) -> None:
        """`env` is the job's: it decides which NVML library is found."""
        self._timeout_s = timeout_s
        self._give_up = time.monotonic() + timeout_s * 1.2 + 0.2
        self._reader: Optional[subprocess.Popen[bytes]] = None
        try:
            self._reader = subprocess.Popen(
                [*own_python("launchcheck.agent.host.nvml"), str(timeout_s)],
                env=dict(env),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            self._problem = f"cannot start a process: {error}"

    def answer(self) -> Dict[str, Any]:
        if self._reader is None:
            return {"nvml_error": self._problem}
        try:
            printed, _ = self._reader.communicate(timeout=max(0.1, self._give_up - time.monotonic()))
            return dict(json.loads(printed.splitlines()[-1]))
        except subprocess.TimeoutExpired:
            has_reached_the_driver = "libnvidia-ml" in read_text(f"/proc/{self._reader.pid}/maps")
            return {"nvml_error": "timeout" if has_reached_the_driver else "slow-start"}
        except (ValueError, IndexError):
            return {"nvml_error": "it crashed"}
        finally:
            self.close()

    def close(self) -> None:
        if self._reader is not None and self._reader.returncode is None:
            self._reader.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the driver, where no signal reaches
                self._reader.communicate(timeout=min(1, self._timeout_s / 10))
