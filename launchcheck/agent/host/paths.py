"""Whether the job's files are on this host."""

import glob
import os
import stat
import threading
import zlib
from typing import Dict, Mapping

from launchcheck.model.node import PathInfo, PathState

_LONGEST_S = 3.0


def path_states(paths: Mapping[str, bool]) -> Dict[str, PathInfo]:
    """`paths` says of each whether its digest is wanted. One on a file system that hangs is left out."""
    states: Dict[str, PathInfo] = {}

    def look() -> None:
        for path, wants_digest in paths.items():
            states[path] = _state(path, wants_digest)

    looking = threading.Thread(target=look, daemon=True)
    looking.start()
    looking.join(_LONGEST_S)
    return dict(states)


def _state(path: str, wants_digest: bool) -> PathInfo:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            with os.scandir(path) as entries:
                return PathInfo(PathState.FOLDER if next(entries, None) else PathState.EMPTY)
        if not stat.S_ISREG(status.st_mode):
            return PathInfo(PathState.FILE)
        with open(path, "rb") as file:
            if wants_digest:
                return PathInfo(PathState.FILE, f"{zlib.crc32(file.read(2**22)):08x}")
            return PathInfo(PathState.FILE if file.read(1) else PathState.EMPTY)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        longer_names = glob.iglob(glob.escape(path.replace("\0", "")) + "[._-]*")
        return PathInfo(PathState.PREFIX if next(longer_names, None) else PathState.MISSING)
    except OSError:
        return PathInfo(PathState.FORBIDDEN)
