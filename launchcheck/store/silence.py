"""Remembers between node checks that the driver did not answer. A reboot forgets it, and nothing here raises."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path


class SilenceMark:
    def __init__(self, env: Mapping[str, str], node: str) -> None:
        folder = "/run" if os.geteuid() == 0 else env.get("XDG_RUNTIME_DIR")
        self._path = Path(folder, "launchcheck", "silent-" + node.replace("/", "_")) if folder else None

    def is_there(self) -> bool:
        return self._path is not None and os.path.exists(self._path)

    def update(self, is_silent: bool) -> None:
        if self._path is None:
            return
        with contextlib.suppress(OSError):
            if is_silent:
                self._path.parent.mkdir(exist_ok=True)
                self._path.touch()
            else:
                self._path.unlink()
