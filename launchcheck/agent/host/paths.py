"""Whether the job's files are on this host."""

import glob
import os
import stat
import threading
import time
import zlib
from typing import Callable, Dict, Iterable, Mapping, TypeVar

from launchcheck.model.files import LONGEST_LOOK_S
from launchcheck.model.node import PathInfo, PathState

T = TypeVar("T")


def path_states(paths: Mapping[str, bool]) -> Dict[str, PathInfo]:
    """`paths` says of each whether its digest is wanted."""
    return for_each_in_time(paths, lambda path: _state(path, paths[path]), PathInfo(PathState.HANGS))


def for_each_in_time(paths: Iterable[str], look: Callable[[str], T], hung: T) -> Dict[str, T]:
    """No signal ends a call to a file system that hangs, so each path gets a thread that can be left behind."""
    found: Dict[str, T] = {}

    def look_at(path: str) -> None:
        found[path] = look(path)

    threads = {path: threading.Thread(target=look_at, args=(path,), daemon=True) for path in paths}
    for thread in threads.values():
        thread.start()
    give_up = time.monotonic() + LONGEST_LOOK_S
    for thread in threads.values():
        thread.join(give_up - time.monotonic())
    return {path: found.get(path, hung) for path, thread in threads.items() if path in found or thread.is_alive()}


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
