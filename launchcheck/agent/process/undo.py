"""Commands that a supervisor runs last, for what its processes have started and it cannot kill, such as a container."""

import contextlib
import json
import os
import time
from typing import Mapping, Sequence

_PREFIX = "undo-"
_LONGEST_S = 10.0


def register_undo(argv: Sequence[str], env: Mapping[str, str], cwd: str) -> str:
    """Call it in the supervisor's scratch folder. Removing the file at the returned path takes it back."""
    path = os.path.abspath(_PREFIX + os.urandom(8).hex())
    with open(path, "w", encoding="utf-8") as file:
        json.dump({"args": list(argv), "env": dict(env), "cwd": cwd}, file)
    return path


def run_undo(scratch: str) -> bool:
    """All at once. Returns whether there were any."""
    paths = [os.path.join(scratch, name) for name in os.listdir(scratch) if name.startswith(_PREFIX)]
    if not paths:
        return False
    import subprocess

    running = []
    for path in paths:
        with contextlib.suppress(OSError, ValueError), open(path, encoding="utf-8") as file:
            running.append(subprocess.Popen(stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **json.load(file)))
    give_up = time.monotonic() + _LONGEST_S
    for process in running:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(0.0, give_up - time.monotonic()))
    return True
