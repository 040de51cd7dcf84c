"""The `sitecustomize` of a job that is rehearsed or watched: starts that, then imports the job's own `sitecustomize`, which it hides."""

import contextlib
import importlib
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    scratch = os.path.dirname(folder)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    sys.path.append(scratch)
    try:
        name = "watched" if os.path.exists(os.path.join(scratch, "door.json")) else "rehearse"
        with contextlib.suppress(OSError, ImportError):  # it is over, and the folder is going
            importlib.import_module("launchcheck_probe." + name).begin(scratch)
    finally:
        sys.path.remove(scratch)
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
