"""Remembers what was read from a large binary, by its path, size and modification time. No verdict is ever cached."""

import contextlib
import json
import os
import time
import zlib
from typing import Optional

from launchcheck.agent.host.binaries import read_library
from launchcheck.model.codec import decode, encode
from launchcheck.model.measurements import Library

_FORMAT = 1  # raise it when `read_library` learns something new
_WORTH_KEEPING_S = 0.02
_SLOTS = 512  # a file has one slot, so the cache cannot grow past this many


def cached_library(path: str, scan_code: bool) -> Optional[Library]:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    slot = os.path.join(home, "launchcheck", f"library-{zlib.crc32(os.fsencode(path)) % _SLOTS}.json")
    try:
        status = os.stat(path)
    except OSError:
        return None
    key = [_FORMAT, path, status.st_size, status.st_mtime_ns, scan_code]
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError), open(slot, encoding="utf-8") as file:
        kept = json.load(file)  # a slot that another check is writing does not parse, and is read anew
        if kept["key"] == key:
            return decode(Library, kept["library"])
    began = time.monotonic()
    library = read_library(path, scan_code)
    if library and time.monotonic() - began >= _WORTH_KEEPING_S:
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(slot), exist_ok=True)
            with open(slot, "w", encoding="utf-8") as file:
                json.dump({"key": key, "library": encode(library)}, file)
    return library
