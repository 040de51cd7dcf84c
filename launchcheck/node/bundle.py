"""launchcheck's own source, for a host or an interpreter that lacks it."""

import os
import sys
from typing import Dict, List

# The folder that holds the package; or the zip, for an agent that has travelled.
HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

# Run where `bundle` is what `pack` made. The file has no name, so that nothing can be left behind.
UNPACK = """
import base64, os, sys, tempfile
archive = tempfile.TemporaryFile(dir=next(filter(lambda path: os.access(path, os.W_OK), ["/dev/shm", "/tmp"]), None))
archive.write(base64.b64decode(bundle))
archive.flush()
sys.path.insert(0, "/proc/%d/fd/%d" % (os.getpid(), archive.fileno()))
"""


def sources(folder: str) -> Dict[str, bytes]:
    """The Python files of one folder of the package, by name."""
    if not os.path.isdir(HOME):
        import zipfile

        with zipfile.ZipFile(HOME) as archive:
            paths = [path for path in archive.namelist() if os.path.dirname(path) == f"launchcheck/{folder}"]
            return {os.path.basename(path): archive.read(path) for path in paths}
    path = os.path.join(HOME, "launchcheck", folder)
    return {name: _read(os.path.join(path, name)) for name in os.listdir(path) if name.endswith(".py")}


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def pack() -> str:
    """All that an agent needs, as one line."""
    import base64
    import importlib.util
    import io
    import zipfile

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for folder in ("", "model", "node", "probe"):
            for name, source in sources(folder).items():
                archive.writestr(os.path.join("launchcheck", folder, name), source)
        pynvml = importlib.util.find_spec("pynvml")
        if pynvml and pynvml.origin and not pynvml.submodule_search_locations:
            archive.writestr("pynvml.py", _read(pynvml.origin))
    return base64.b64encode(content.getvalue()).decode()


def own_python(module: str) -> List[str]:
    """A command that calls `module.main()` with this process's import path, whatever the environment says."""
    this_copy = (
        f"import sys; sys.path.append({HOME!r}); import launchcheck; sys.path[:] = {list(filter(None, sys.path))!r}"
    )
    return [sys.executable, "-I", "-S", "-c", f"{this_copy}; import {module} as m; m.main()"]
