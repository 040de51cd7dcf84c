"""Recent Xid errors, where the kernel's log is readable."""

import contextlib
import os
import re
import time
from typing import Dict, List, Optional, Tuple

from launchcheck.model.node import Xid

_RECENT_S = 24 * 3600
_RECORD = re.compile(r"^\d+,\d+,(\d+),[^;]*;NVRM: Xid \((?:PCI:)?([0-9a-fA-F:]+)[^)]*\): (\d+),(.*)", re.MULTILINE)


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
    newest: Dict[Tuple[str, int], float] = {}
    for microseconds, pci, number, text in _RECORD.findall(b"".join(records).decode(errors="replace")):
        key = (pci.lower() + ".0", int(number))
        if "to 0x0 (None)" in text:  # the driver takes back its call for a recovery action
            newest.pop(key, None)
        elif "Nonfatal" not in text:  # NVLink 5 logs the errors that it has corrected too
            newest[key] = time.monotonic() - int(microseconds) / 1e6
    return tuple(Xid(number, pci, age_s) for (pci, number), age_s in newest.items() if age_s < _RECENT_S)
