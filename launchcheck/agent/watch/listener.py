"""The watcher's side of its door. It takes JSON from those who know the token, and runs nothing."""

import contextlib
import hmac
import json
import resource
import selectors
import socket
import time
from typing import Any, Dict, Iterator, Optional, Tuple

from launchcheck.model.watch import Door
from launchcheck.probe.door import parts_of

_LONGEST_LINE_BYTES, _MOST_STRANGERS, _LONGEST_KNOCK_S = 2**16, 4096, 5.0


def _listen(door: Door) -> socket.socket:
    if not door.port:
        server = socket.socket(socket.AF_UNIX)
        server.bind(parts_of(door.token)[0])
        server.listen(4096)
        return server
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", door.port), family=socket.AF_INET6, backlog=4096, dualstack_ipv6=True)
    return socket.create_server(("", door.port), backlog=4096)


class Listener:
    def __init__(self, door: Door) -> None:
        """Raises OSError."""
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        _, self._greeting, self._answer = parts_of(door.token)
        self._server, self._selector = _listen(door), selectors.DefaultSelector()
        self._server.setblocking(False)
        self._selector.register(self._server, selectors.EVENT_READ)
        self._strangers: Dict[socket.socket, float] = {}  # with when they came
        self._received: Dict[socket.socket, bytes] = {}

    def hear(self, timeout_s: float) -> Iterator[Tuple[socket.socket, Optional[Dict[str, Any]]]]:
        """Each caller with what it has said, or with None when it has gone."""
        for caller, came in list(self._strangers.items()):
            if time.monotonic() - came > _LONGEST_KNOCK_S:
                self.hang_up(caller)
        for key, _ in self._selector.select(timeout_s):
            ready: Any = key.fileobj
            if ready is self._server:
                self._accept()
            elif ready in self._received:
                yield from ((ready, said) for said in self._read(ready))

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            caller = self._server.accept()[0]
            caller.setblocking(False)
            if len(self._strangers) >= _MOST_STRANGERS:
                self.hang_up(next(iter(self._strangers)))
            self._selector.register(caller, selectors.EVENT_READ)
            self._strangers[caller], self._received[caller] = time.monotonic(), b""
            caller.send(self._greeting)

    def _read(self, caller: socket.socket) -> Iterator[Optional[Dict[str, Any]]]:
        chunk = b""
        with contextlib.suppress(OSError):
            chunk = caller.recv(_LONGEST_LINE_BYTES)
        *lines, rest = (self._received[caller] + chunk).split(b"\n")
        if caller in self._strangers and lines and hmac.compare_digest(lines[0] + b"\n", self._answer):
            del self._strangers[caller], lines[0]
        if caller in self._strangers and (lines or not chunk or len(rest) > len(self._answer)):
            self.hang_up(caller)
            return
        self._received[caller] = rest
        for line in lines:
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                yield dict(json.loads(line))
        if not chunk or len(rest) > _LONGEST_LINE_BYTES:
            self.hang_up(caller)
            yield None

    def hang_up(self, caller: socket.socket) -> None:
        if self._received.pop(caller, None) is not None:
            self._strangers.pop(caller, None)
            self._selector.unregister(caller)
            caller.close()
