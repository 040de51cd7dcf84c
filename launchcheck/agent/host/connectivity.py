"""The agents' calls to each other over plain TCP: does a connection work, and how fast is it?

The listener speaks first, so a stranger's service is sent nothing. It answers only a caller who has the check's token,
and only with zeros.
"""

import contextlib
import hashlib
import hmac
import os
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List, Optional, Sequence, Tuple

from launchcheck.model.network import STALLED, STRANGER, TIMED_OUT

_AT_ONCE = 64
_CALL_S = 3.5  # time for a lost SYN to be sent twice more
_LARGE = bytes(20_000)  # more than two jumbo frames, each way
_STREAM = bytes(2**20)
_PULL_S = 0.1
_ECHO, _PULL = b"e", b"p"


def _sign(token: str, text: str) -> bytes:
    return hashlib.sha256(os.fsencode(f"{token} {text}")).digest()


def _receive(line: socket.socket, size_bytes: int) -> bytes:
    received = b""
    while len(received) < size_bytes:
        chunk = line.recv(size_bytes - len(received))
        if not chunk:
            break
        received += chunk
    return received


class Listener:
    def __init__(self, token: str, host: str, port: int = 0) -> None:
        self._token, self._host = token, host
        try:
            self._server = socket.socket(socket.AF_INET6)
            self._server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        except OSError:
            self._server = socket.socket(socket.AF_INET)
        try:
            self._server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._server.bind(("", port))
            self._server.listen(4096)
        except OSError:
            self._server.close()
            raise
        self.port: int = self._server.getsockname()[1]
        for _ in range(16):
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while self._server.fileno() >= 0:
            with contextlib.suppress(OSError), self._server.accept()[0] as line:
                line.settimeout(_CALL_S)
                line.sendall(_sign(self._token, self._host))
                if not hmac.compare_digest(_receive(line, 32), _sign(self._token, "")):
                    continue
                if _receive(line, 1) == _ECHO:
                    line.sendall(_receive(line, len(_LARGE)) and _LARGE)
                    line.recv(1)
                    continue
                until = time.monotonic() + 10 * _PULL_S
                while time.monotonic() < until:
                    line.sendall(_STREAM)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)  # wakes the threads
        self._server.close()


def _open(token: str, host: str, address: str, port: int, request: bytes) -> socket.socket:
    line = socket.create_connection((address, port), timeout=_CALL_S)
    try:
        line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # leaves no TIME_WAIT
        if _receive(line, 32) != _sign(token, host):
            raise OSError(0, STRANGER)
        line.sendall(_sign(token, "") + request)
    except OSError:
        line.close()
        raise
    return line


def call(token: str, host: str, address: str, port: int) -> Optional[str]:
    """What went wrong; None when the host's agent answered."""
    silence = TIMED_OUT
    try:
        with _open(token, host, address, port, _ECHO) as line:
            silence = STALLED
            line.sendall(_LARGE)
            return None if _receive(line, len(_LARGE)) == _LARGE else STALLED
    except socket.timeout:
        return silence
    except OSError as error:
        return error.strerror or silence


def call_all(token: str, peers: Sequence[Dict[str, Any]], timeout_s: float) -> Dict[str, Any]:
    """A peer's first address is the one that the job would use. The others are tried only if that one fails."""
    last_start = time.monotonic() + max(0.5, timeout_s - 2 * _CALL_S)
    misses: List[Dict[str, Any]] = []

    def try_peer(peer: Dict[str, Any]) -> bool:
        if time.monotonic() > last_start:
            return False
        (_, first), *others = peer["addresses"]
        error = call(token, peer["host"], first, peer["port"])
        if error:
            with ThreadPoolExecutor(len(others) + 1) as pool:
                errors = pool.map(lambda other: call(token, peer["host"], other[1], peer["port"]), others)
                instead = next((name for (name, _), failed in zip(others, errors) if not failed), None)
            misses.append({"target": peer["host"], "address": first, "error": error, "instead": instead})
        return True

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return {"tried": sum(pool.map(try_peer, peers)), "misses": misses}


def pull(token: str, host: str, address: str, port: int) -> Optional[float]:
    """GB/s. The first half of the time is left out: TCP starts slowly, and a shaper starts with a burst."""
    buffer = bytearray(len(_STREAM))

    def received_in(line: socket.socket, seconds: float) -> Tuple[int, float]:
        began, total = time.monotonic(), 0
        while time.monotonic() < began + seconds:
            total += line.recv_into(buffer)
        return total, time.monotonic() - began

    try:
        with _open(token, host, address, port, _PULL) as line:
            line.recv(1)
            received_in(line, _PULL_S / 2)
            total, seconds = received_in(line, _PULL_S / 2)
    except OSError:
        return None
    return total / seconds / 1e9


def knock(name: str) -> bool:
    """Whether that host is up, as seen from here. A refusal is an answer too."""
    try:
        socket.create_connection((name, 22), timeout=_CALL_S).close()
    except (OSError, UnicodeError) as error:
        return isinstance(error, ConnectionRefusedError)
    return True
