"""Starts programs so that nothing of them is left, however launchcheck ends."""

import contextlib
import json
import os
import resource
import selectors
import socket
import subprocess
import time
from typing import Any, Dict, Mapping, Optional, Sequence, Tuple

from launchcheck.agent.bundle import own_python
from launchcheck.model.redaction import end_of

_LONGEST_MESSAGE_BYTES = 64 * 2**20


class ProcessError(Exception):
    """A helper process of launchcheck's did not start, ended or did not answer. Never the job's fault."""


def current_limits() -> Dict[str, Tuple[int, ...]]:
    names = ("RLIMIT_NOFILE", "RLIMIT_NPROC", "RLIMIT_MEMLOCK", "RLIMIT_STACK", "RLIMIT_AS")
    return {name: resource.getrlimit(getattr(resource, name)) for name in names}


class Line:
    """JSON messages over a socket, with a deadline on every wait."""

    def __init__(self, connected: Optional[socket.socket] = None) -> None:
        """With no socket given it makes a pair, whose far end is for a child process."""
        self._socket, self.far_end = (connected, connected) if connected else socket.socketpair()
        self._received = b""

    def send(self, message: Any) -> None:
        try:
            self._socket.settimeout(10)
            self._socket.sendall(json.dumps(message).encode() + b"\n")
        except OSError as error:
            raise ProcessError("it stopped listening") from error

    def receive(self, timeout_s: float) -> Any:
        """None when nothing came in time."""
        deadline = time.monotonic() + timeout_s
        with selectors.PollSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            while b"\n" not in self._received:
                if not selector.select(max(0, deadline - time.monotonic())):
                    return None
                try:
                    chunk = self._socket.recv(2**20)
                except OSError:
                    chunk = b""
                if not chunk or len(self._received) > _LONGEST_MESSAGE_BYTES:
                    raise ProcessError("it ended")
                self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        try:
            return json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ProcessError("it sent no JSON") from error

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # also reaches past a copy held by a fork
        self._socket.close()
        self.far_end.close()


class Supervised:
    """One program and a scratch folder, under a supervisor (see supervisor.py)."""

    def __init__(self, talk_on: Optional[Line] = None, scratch_name: Optional[str] = None) -> None:
        """With `talk_on`, the program's stdin and stdout are the far end of that line."""
        self._line = Line()
        self._talks = talk_on is not None
        self._exit_status: Optional[int] = None
        self._supervisor: Optional[subprocess.Popen[bytes]] = None
        try:
            self.scratch = self._start_supervisor(
                talk_on.far_end.fileno() if talk_on else subprocess.DEVNULL, scratch_name
            )
        except BaseException:
            self.close()
            raise
        finally:
            if talk_on:
                talk_on.far_end.close()
        self.output_path = os.path.join(self.scratch, "output")

    def _start_supervisor(self, stdio: int, scratch_name: Optional[str]) -> str:
        descriptor = self._line.far_end.fileno()
        try:
            self._supervisor = subprocess.Popen(
                [*own_python("launchcheck.agent.process.supervisor"), str(descriptor), scratch_name or ""],
                stdin=stdio,
                stdout=stdio,
                stderr=subprocess.DEVNULL,
                pass_fds=[descriptor],
                start_new_session=True,  # out of reach of Ctrl-C: it ends things in order when we let go
            )
        except OSError as error:
            raise ProcessError(f"cannot start a process: {error}") from error
        self._line.far_end.close()
        greeting = self._line.receive(20) or {"error": "no answer"}
        if "error" in greeting:
            raise ProcessError(f"cannot make a temporary folder: {greeting['error']}")
        return str(greeting["scratch"])

    def start(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, limits: Mapping[str, Tuple[int, ...]]
    ) -> None:
        order = {"argv": list(argv), "env": dict(env), "cwd": cwd, "limits": dict(limits)}
        self._line.send(dict(order, output=self.output_path, redirect=[2] if self._talks else [1, 2]))

    def exit_status(self, wait_s: float) -> Optional[int]:
        if self._exit_status is None:
            self._exit_status = (self._line.receive(wait_s) or {}).get("exit_status")
        return self._exit_status

    def close(self) -> None:
        """Returns once every process is gone, and with it its ports and its GPU memory."""
        self._line.close()
        if self._supervisor is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._supervisor.wait(15)


def read_tail(path: str, most_bytes: int = 6000) -> str:
    """A little more is read than is kept, so that no secret is parted from its name."""
    read_bytes = most_bytes + 4096
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - read_bytes))
            return end_of(file.read(read_bytes).decode(errors="replace"), most_bytes)
    except OSError:
        return ""
