"""The entry point: shields launchcheck from the job's import path, then runs the command line."""

import gc
import os
import sys


def _whole(path: str) -> str:
    try:
        return os.path.abspath(path)
    except FileNotFoundError:  # the working directory is gone, which is told later
        return "."


def _leave_the_jobs_path() -> None:
    """PYTHONPATH and the working directory are the job's. They may hold another ray, rich or even `json.py`."""
    entries = os.environ.get("PYTHONPATH", "")
    foreign = {_whole(entry) for entry in [".", *(entries.split(os.pathsep) if entries else ())]}
    own = {os.path.dirname(os.__file__), os.path.join(os.path.dirname(os.__file__), "lib-dynload")}
    own.add(os.path.join(sys.prefix, sys.platlibdir, "python{}.{}".format(*sys.version_info), "site-packages"))
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    sys.path[:] = [entry for entry in sys.path if _whole(entry) not in foreign - own]
    if home not in sys.path:
        sys.path.append(home)  # launchcheck may itself come from PYTHONPATH, with its dependencies beside it
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        root = file.rpartition(os.sep + name.partition(".")[0])[0]
        if root in foreign - own - {home} and name not in ("__main__", "sitecustomize", "usercustomize"):
            del sys.modules[name]  # imported by the job's start-up hook


def main() -> int:
    gc.set_threshold(100_000)  # imports and a large plan make many objects and no garbage
    _leave_the_jobs_path()
    from launchcheck.cli.main import run

    status = run(sys.argv[1:])
    gc.freeze()  # or Python would walk them all once more on its way out
    return status


if __name__ == "__main__":
    sys.exit(main())
