"""Whether the job could write to a folder here, and whether other hosts see what it writes."""

import contextlib
import ctypes
import errno
import os
import re
import struct
import tempfile
from dataclasses import replace
from typing import Dict, Iterable, Optional

from launchcheck.agent.host.files import read_text
from launchcheck.agent.host.paths import for_each_in_time
from launchcheck.model.storage import OutputState

_QUOTACTL_FD, _GET_USERS_QUOTA = 443, 0x80000700  # the call has this number on every architecture, from Linux 5.14
_QUOTA_BLOCK_BYTES = 1024


def output_states(paths: Iterable[str], may_write: bool) -> Dict[str, OutputState]:
    """With `may_write`, a file is really written, under no name or one that is removed at once."""
    return for_each_in_time(paths, lambda path: _state(path, may_write), OutputState(hangs=True))


def _nearest(path: str) -> str:
    while not os.path.lexists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def _state(path: str, may_write: bool) -> OutputState:
    nearest = _nearest(path)
    state = OutputState(nearest)
    if not os.path.isdir(nearest):
        if not os.path.exists(nearest):  # a link that leads nowhere yet
            return state
        return replace(
            state, errno=errno.ENOTDIR if nearest != path else 0 if os.access(path, os.W_OK) else errno.EACCES
        )
    try:
        room = os.statvfs(nearest)
        # Some file systems, as on object stores, tell no size.
        state = replace(state, free_bytes=room.f_bavail * room.f_frsize if room.f_blocks else None)
        state = replace(state, quota_bytes=_left_of_quota(nearest))
        if not os.access(nearest, os.W_OK | os.X_OK):
            return replace(state, errno=errno.EROFS if room.f_flag & os.ST_RDONLY else errno.EACCES)
        if may_write and not _is_fuse(nearest):
            _write_a_byte(nearest)
    except OSError as error:  # any other refusal may be of such a file alone
        return replace(state, errno=error.errno if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.ESTALE) else 0)
    return state


def _is_fuse(folder: str) -> bool:
    """Nothing is written there: a mounted bucket may let a file be made, and not removed."""
    device = os.stat(folder).st_dev
    mount = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - fuse"
    return bool(re.search(mount, read_text("/proc/self/mountinfo"), re.MULTILINE))


def _write_a_byte(folder: str) -> None:
    with tempfile.TemporaryFile(buffering=0, prefix=".launchcheck-", dir=folder) as file:
        file.write(b"\0")


def _left_of_quota(folder: str) -> Optional[int]:
    """The kernel's struct if_dqblk begins with the hard limit, the soft one, and the bytes in use."""
    record = ctypes.create_string_buffer(72)
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:
        return None
    try:
        if ctypes.CDLL(None).syscall(_QUOTACTL_FD, descriptor, ctypes.c_uint(_GET_USERS_QUOTA), os.getuid(), record):
            return None
    finally:
        os.close(descriptor)
    hard, soft, used = struct.unpack_from("3Q", record.raw)
    return max(0, (hard or soft) * _QUOTA_BLOCK_BYTES - used) if hard or soft else None


def leave_marks(paths: Iterable[str], until_closed: contextlib.ExitStack) -> Dict[str, str]:
    """For each path, an empty file in its nearest folder."""

    def mark(path: str) -> str:
        with contextlib.suppress(OSError):
            if _is_fuse(_nearest(path)):
                return ""
            descriptor, name = tempfile.mkstemp(prefix=".launchcheck-", dir=_nearest(path))
            os.close(descriptor)
            until_closed.callback(_remove, name)
            return name
        return ""

    return {path: name for path, name in for_each_in_time(paths, mark, "").items() if name}


def _remove(name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name)
