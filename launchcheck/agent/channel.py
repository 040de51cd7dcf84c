"""The one way that launchcheck's processes talk: a JSON value a line, over a socket or pipes, with a deadline on every wait."""

import contextlib
import json
import math
import os
import select
import socket
import threading
import time
from typing import Any, Dict, Iterable, Mapping, Optional, Set, Tuple

from launchcheck.model.errors import ProcessError

# A link that drops closes nothing. So over ssh and srun both ends send an empty line this often, and give up after so long.
HEARTBEAT_S, LONGEST_SILENCE_S = 1.0, 10.0
_LONGEST_LINE_BYTES = 64 * 2**20


class ChannelClosed(ProcessError):
    pass


class Channel:
    def __init__(self, read_fd: int, write_fd: int, owned: Optional[socket.socket] = None) -> None:
        self.read_fd, self._write_fd, self._socket = read_fd, write_fd, owned
        os.set_blocking(write_fd, False)
        self._received = bytearray()
        self._writing = threading.Lock()
        self._last_heard = time.monotonic()

    @classmethod
    def over(cls, connected: socket.socket) -> "Channel":
        return cls(connected.fileno(), connected.fileno(), connected)

    @classmethod
    def pair(cls) -> Tuple["Channel", socket.socket]:
        """The socket is the far end, for a child process."""
        near, far = socket.socketpair()
        return cls.over(near), far

    @classmethod
    def standard_streams(cls) -> "Channel":
        """Whatever else this process prints goes to stderr from now on."""
        channel = cls(0, os.dup(1))
        os.dup2(2, 1)
        return channel

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._last_heard

    def send(self, value: Any, timeout_s: float = 10.0) -> None:
        self.send_line(json.dumps(value).encode(), timeout_s)

    def send_line(self, line: bytes, timeout_s: float) -> None:
        deadline, left = time.monotonic() + timeout_s, memoryview(line + b"\n")
        with self._writing:
            while left:
                if not _ready([self._write_fd], select.POLLOUT, deadline):
                    raise ProcessError("it stopped listening")
                left = left[self._write(left) :]

    def _write(self, content: memoryview) -> int:
        try:
            return os.write(self._write_fd, content)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise ChannelClosed("it stopped listening") from error

    def send_heartbeat(self) -> None:
        """It never waits, and is left out while a value is being sent."""
        if self._writing.acquire(blocking=False):
            with contextlib.suppress(OSError):
                os.write(self._write_fd, b"\n")
            self._writing.release()

    def receive(self, timeout_s: float) -> Any:
        """None when nothing came in time."""
        line = self.receive_line(timeout_s)
        try:
            return None if line is None else json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ProcessError("it sent no JSON") from error

    def receive_line(self, timeout_s: float) -> Optional[bytes]:
        """The next one that is not empty."""
        deadline, searched = time.monotonic() + timeout_s, 0
        while True:
            end = self._received.find(b"\n", searched)
            if end < 0:
                searched = len(self._received)
                if not _ready([self.read_fd], select.POLLIN, deadline):
                    return None
                self._read()
                continue
            line, searched = bytes(self._received[:end]).strip(), 0
            del self._received[: end + 1]
            if line:
                return line

    def _read(self) -> None:
        try:
            chunk = os.read(self.read_fd, 2**18)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        if not chunk or len(self._received) > _LONGEST_LINE_BYTES:
            raise ChannelClosed("it ended")
        self._received += chunk
        self._last_heard = time.monotonic()

    def stop_sending(self) -> None:
        """The other end reads an end of file, and can still answer."""
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # also reaches past a copy held by a fork
            self._socket.close()


def _ready(descriptors: Iterable[int], event: int, deadline: float) -> Set[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, event)
    left_s = max(0.0, deadline - time.monotonic())
    return {descriptor for descriptor, _ in poll.poll(None if left_s == math.inf else left_s * 1000)}


def receive_from_each(
    channels: Mapping[str, Channel], timeout_s: float, longest_silence_s: float = math.inf
) -> Dict[str, Any]:
    """One value from each, all waited for at once. In place of one that did not come stands a `ProcessError`."""
    deadline, waiting = time.monotonic() + timeout_s, dict(channels)
    values: Dict[str, Any] = {}
    readable = {channel.read_fd for channel in waiting.values()}  # a line may have been read already
    while True:
        for name, channel in list(waiting.items()):
            value = _value_or_error(channel) if channel.read_fd in readable else None
            if value is None and channel.silent_s > longest_silence_s:
                value = ProcessError(f"no sign of life for {longest_silence_s:.0f} s")
            if value is not None:
                values[name] = value
                del waiting[name]
        if not waiting or time.monotonic() > deadline:
            return dict(values, **dict.fromkeys(waiting, ProcessError(f"no answer in {timeout_s:.0f} s")))
        next_look = min(deadline, time.monotonic() + HEARTBEAT_S)
        readable = _ready((channel.read_fd for channel in waiting.values()), select.POLLIN, next_look)


def _value_or_error(channel: Channel) -> Any:
    try:
        return channel.receive(0)
    except ProcessError as error:
        return error
