"""What NCCL's files of settings say about network interfaces. Source: its src/misc/param.cc."""

import contextlib
import os
from typing import Dict, Mapping

_NAMES = ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID")


def read_nccl_files(env: Mapping[str, str]) -> Dict[str, Dict[str, str]]:
    """A file that NCCL_CONF_FILE names is listed even if it says nothing, to show that it was read."""
    named = env.get("NCCL_CONF_FILE")
    paths = (named or os.path.join(env.get("HOME") or os.path.expanduser("~"), ".nccl.conf"), "/etc/nccl.conf")
    files = {path: _settings(path) for path in paths}
    return {path: settings for path, settings in files.items() if settings or path == named}


def _settings(path: str) -> Dict[str, str]:
    """NCCL takes no space or quote off, and the first line for a name counts."""
    found: Dict[str, str] = {}
    if not os.path.isfile(path):
        return found
    with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        for line in file:
            name, equals, value = line.rstrip("\n").partition("=")
            if equals and name in _NAMES:
                found.setdefault(name, value)
    return found
