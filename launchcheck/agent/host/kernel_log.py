"""Recent Xid errors, where the kernel's log is readable."""

import contextlib
import os
import re
import time
from typing import List, Optional, Tuple

from launchcheck.model.node import Xid

_RECENT_S = 24 * 3600
_RECORD = re.compile(r"^\d+,\d+,(\d+),[^;]*;NVRM: Xid \((?:PCI:)?([0-9a-fA-F:]+)[^)]*\): (\d+),", re.MULTILINE)


def recent_xids(path: str = "/dev/kmsg") -> Optional[Tuple[Xid, ...]]:
    try:
        log = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    records: List[bytes] = []
    with contextlib.suppress(OSError):  # it ends with "would block"
        while len(records) < 200_000 and (not records or records[-1]):
            records.append(os.read(log, 8192))
    os.close(log)
    newest = {
        (pci.lower() + ".0", int(number)): time.monotonic() - int(microseconds) / 1e6
        for microseconds, pci, number in _RECORD.findall(b"".join(records).decode(errors="replace"))
    }
    return tuple(Xid(number, pci, age_s) for (pci, number), age_s in newest.items() if age_s < _RECENT_S)
