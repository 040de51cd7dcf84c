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
from typing import List, Optional, Sequence, Tuple

from launchcheck.model.messages import Call, Called, Peer
from launchcheck.model.network import STALLED, STRANGER, TIMED_OUT, FailedConnection

_AT_ONCE = 64
_CALL_S = 3.5  # time for a lost SYN to be sent twice more
_LARGE = bytes(20_000)  # more than two jumbo frames, each way
_STREAM = bytes(2**20)
_PULL_S = 0.1
_ECHO, _PULL = b"e", b"p"


def _sign(token: str, text: str) -> bytes:
    return hashlib.sha256(os.fsencode(f"{token} {text}")).digest()


def _receive(connection: socket.socket, size_bytes: int) -> bytes:
    received = b""
    while len(received) < size_bytes:
        chunk = connection.recv(size_bytes - len(received))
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
            with contextlib.suppress(OSError), self._server.accept()[0] as connection:
                connection.settimeout(_CALL_S)
                connection.sendall(_sign(self._token, self._host))
                if not hmac.compare_digest(_receive(connection, 32), _sign(self._token, "")):
                    continue
                if _receive(connection, 1) == _ECHO:
                    connection.sendall(_receive(connection, len(_LARGE)) and _LARGE)
                    connection.recv(1)
                    continue
                until = time.monotonic() + 10 * _PULL_S
                while time.monotonic() < until:
                    connection.sendall(_STREAM)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)  # wakes the threads
        self._server.close()


def _open(token: str, host: str, address: str, port: int, request: bytes) -> socket.socket:
    connection = socket.create_connection((address, port), timeout=_CALL_S)
    try:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # leaves no TIME_WAIT
        if _receive(connection, 32) != _sign(token, host):
            raise OSError(0, STRANGER)
        connection.sendall(_sign(token, "") + request)
    except OSError:
        connection.close()
        raise
    return connection


def call(token: str, host: str, address: str, port: int) -> Optional[str]:
    """What went wrong; None when the host's agent answered."""
    silence = TIMED_OUT
    try:
        with _open(token, host, address, port, _ECHO) as connection:
            silence = STALLED
            connection.sendall(_LARGE)
            return None if _receive(connection, len(_LARGE)) == _LARGE else STALLED
    except socket.timeout:
        return silence
    except OSError as error:
        return error.strerror or silence


def call_all(request: Call) -> Called:
    """Peers whose turn comes too late for the deadline are left out."""
    last_start = time.monotonic() + max(0.5, request.timeout_s - 2 * _CALL_S)
    failures: List[FailedConnection] = []

    def try_peer(peer: Peer) -> bool:
        if time.monotonic() > last_start:
            return False
        address = peer.routes[0].address
        error = call(request.token, peer.host, address, peer.port)
        if error:
            failures.append(
                FailedConnection(request.caller, peer.host, address, error, _other_way(request.token, peer))
            )
        return True

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        tried = sum(pool.map(try_peer, request.peers))
    return Called(tried, tuple(failures))


def _other_way(token: str, peer: Peer) -> Optional[str]:
    """An interface of the peer's, besides the job's, on which it answers."""
    others = peer.routes[1:]
    with ThreadPoolExecutor(len(peer.routes)) as pool:
        errors = pool.map(lambda route: call(token, peer.host, route.address, peer.port), others)
        return next((route.interface for route, error in zip(others, errors) if not error), None)


def stream_gbps(token: str, source: Peer) -> Optional[float]:
    """GB/s. The first half of the time is left out: TCP starts slowly, and a shaper starts with a burst."""
    buffer = bytearray(len(_STREAM))

    def received_in(connection: socket.socket, seconds: float) -> Tuple[int, float]:
        began, total = time.monotonic(), 0
        while time.monotonic() < began + seconds:
            total += connection.recv_into(buffer)
        return total, time.monotonic() - began

    try:
        with _open(token, source.host, source.routes[0].address, source.port, _PULL) as connection:
            connection.recv(1)
            received_in(connection, _PULL_S / 2)
            total, seconds = received_in(connection, _PULL_S / 2)
    except OSError:
        return None
    return total / seconds / 1e9


def hosts_up(names: Sequence[str]) -> Tuple[str, ...]:
    """Those that are up, as seen from here."""
    with ThreadPoolExecutor(len(names)) as pool:
        return tuple(name for name, is_up in zip(names, pool.map(_is_up, names)) if is_up)


def _is_up(name: str) -> bool:
    """Its ssh port is tried. A refusal is an answer too."""
    try:
        socket.create_connection((name, 22), timeout=_CALL_S).close()
    except (OSError, UnicodeError) as error:
        return isinstance(error, ConnectionRefusedError)
    return True
