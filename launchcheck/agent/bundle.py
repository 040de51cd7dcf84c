"""launchcheck's own source, for a host or an interpreter that lacks it."""

import os
import sys
from typing import Dict, List, Optional, Sequence

# The folder that holds the package; or the zip, for an agent that has travelled.
HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

# Run where `bundle` is what `pack_sources` made. The file has no name, so that nothing can be left behind.
UNPACK = """
import base64, os, sys, tempfile
archive = tempfile.TemporaryFile(dir=next(filter(lambda path: os.access(path, os.W_OK), ["/dev/shm", "/tmp"]), None))
archive.write(base64.b64decode(bundle))
archive.flush()
sys.path.insert(0, "/proc/%d/fd/%d" % (os.getpid(), archive.fileno()))
"""


def sources(folder: str) -> Dict[str, bytes]:
    """The Python files of a folder of the package and of the folders below it, by their paths from there."""
    if not os.path.isdir(HOME):
        import zipfile

        prefix = f"launchcheck/{folder}/"
        with zipfile.ZipFile(HOME) as archive:
            return {path[len(prefix) :]: archive.read(path) for path in archive.namelist() if path.startswith(prefix)}
    top = os.path.join(HOME, "launchcheck", folder)
    paths = [os.path.join(below, name) for below, _, names in os.walk(top) for name in names if name.endswith(".py")]
    return {os.path.relpath(path, top): _read(path) for path in paths}


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def pack_sources() -> str:
    """All that an agent needs, as one line."""
    import base64
    import io
    import zipfile

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("launchcheck/__init__.py", _read(os.path.join(HOME, "launchcheck", "__init__.py")))
        for folder in ("model", "agent", "probe"):
            for name, source in sources(folder).items():
                archive.writestr(os.path.join("launchcheck", folder, name), source)
        pynvml = _nvml_module()
        if pynvml:
            archive.writestr("pynvml.py", _read(pynvml))
    return base64.b64encode(content.getvalue()).decode()


def _nvml_module() -> Optional[str]:
    """nvidia-ml-py's one file. The package of the same name, which many environments hold too, hides it from `import`."""
    paths = [os.path.join(folder, "pynvml.py") for folder in sys.path if folder]
    return next(filter(os.path.isfile, paths), None)


def own_python(module: str) -> List[str]:
    """A command that calls `module.main()` with this process's import path, whatever the environment says."""
    this_copy = (
        f"import sys; sys.path.append({HOME!r}); import launchcheck; sys.path[:] = {list(filter(None, sys.path))!r}"
    )
    return [sys.executable, "-I", "-S", "-c", f"{this_copy}; import {module} as m; m.main()"]


def in_python(python: Sequence[str], module: str, function: str = "main") -> List[str]:
    """A command that calls a function of the agent's in another Python, which keeps its own packages."""
    # -c puts the working folder first on the path, and a file there is the user's to run.
    this_copy = f"import sys; sys.path[:] = [{HOME!r}, *filter(None, sys.path)]; import launchcheck; del sys.path[0]"
    return [*python, "-B", "-c", f"{this_copy}; import {module} as m; m.{function}()"]
