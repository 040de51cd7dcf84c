"""Whether the job's files are on this host."""

import glob
import os
import stat
import threading
import zlib
from typing import Dict, Mapping

_LONGEST_S = 3.0


def path_states(paths: Mapping[str, bool]) -> Dict[str, str]:
    """`paths` says of each whether its digest is wanted. One on a file system that hangs is left out."""
    states: Dict[str, str] = {}

    def look() -> None:
        for path, wants_digest in paths.items():
            states[path] = _state(path, wants_digest)

    looking = threading.Thread(target=look, daemon=True)
    looking.start()
    looking.join(_LONGEST_S)
    return dict(states)


def _state(path: str, wants_digest: bool) -> str:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            with os.scandir(path) as entries:
                return "folder" if next(entries, None) else "empty"
        if not stat.S_ISREG(status.st_mode):
            return "file"
        with open(path, "rb") as file:
            content = file.read(2**22 if wants_digest else 1)
        return f"crc32 {zlib.crc32(content):08x}" if wants_digest else "file" if content else "empty"
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return "prefix" if next(glob.iglob(glob.escape(path.replace("\0", "")) + "[._-]*"), None) else "missing"
    except OSError:
        return "forbidden"
