"""Catches SIGILL for long enough to note the instruction and the library that it lies in."""

import ctypes
import os
import signal
import traceback
from typing import Any, Callable, List, Optional

_SA_SIGINFO = 4
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_installed: List[Any] = []  # keeps the handlers alive


class _Action(ctypes.Structure):
    """glibc's struct sigaction."""

    _fields_ = [
        ("handler", _Handler),
        ("mask", ctypes.c_char * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    ]


class _Info(ctypes.Structure):
    """The start of siginfo_t."""

    _fields_ = [("signal", ctypes.c_int), ("error", ctypes.c_int), ("code", ctypes.c_int), ("address", ctypes.c_size_t)]


def install(record: Callable[[str, Any], None]) -> None:
    libc = ctypes.CDLL(None)

    def handle(_number: int, info_address: int, _context: int) -> None:
        try:
            info = _Info.from_address(info_address)
            if info.code > 0:  # raised by the CPU, not sent by a process
                length = min(15, 4096 - info.address % 4096)
                record(
                    "trap", {"library": _library_at(info.address), "code": ctypes.string_at(info.address, length).hex()}
                )
            record("stack", "".join(traceback.format_stack()[:-1]))
        finally:
            libc.signal(signal.SIGILL, None)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGILL])
            os.kill(os.getpid(), signal.SIGILL)

    _installed.append(_Action(_Handler(handle), b"", _SA_SIGINFO, None))
    libc.sigaction(signal.SIGILL, ctypes.byref(_installed[-1]), None)


def _library_at(address: int) -> Optional[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        for fields in (line.split(None, 5) for line in maps):
            start, end = (int(edge, 16) for edge in fields[0].split("-"))
            if start <= address < end:
                return fields[5].strip() if len(fields) > 5 else None
    return None
