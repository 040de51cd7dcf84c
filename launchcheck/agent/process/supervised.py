"""Starts programs so that nothing of them is left, however launchcheck ends."""

import contextlib
import os
import resource
import socket
import subprocess
from typing import Dict, Mapping, Optional, Sequence, Tuple

from launchcheck.agent.bundle import own_python
from launchcheck.agent.channel import Channel
from launchcheck.agent.process.protocol import Command, News
from launchcheck.model.errors import ProcessError
from launchcheck.model.redaction import end_of


def current_limits() -> Dict[str, Tuple[int, ...]]:
    names = ("RLIMIT_NOFILE", "RLIMIT_NPROC", "RLIMIT_MEMLOCK", "RLIMIT_STACK", "RLIMIT_AS")
    return {name: resource.getrlimit(getattr(resource, name)) for name in names}


class Supervised:
    """One program and a scratch folder, under a supervisor (see supervisor.py)."""

    def __init__(self, stdio: Optional[socket.socket] = None, scratch_name: Optional[str] = None) -> None:
        """With `stdio`, the program's stdin and stdout are that socket, which is closed here."""
        self._channel, far_end = Channel.pair()
        self._redirected_streams = [2] if stdio else [1, 2]
        self._exit_status: Optional[int] = None
        self._supervisor: Optional[subprocess.Popen[bytes]] = None
        try:
            with far_end, stdio or contextlib.nullcontext():
                self._start_supervisor(far_end.fileno(), stdio.fileno() if stdio else subprocess.DEVNULL, scratch_name)
            self.scratch = self._receive_scratch()
        except BaseException:
            self.close()
            raise
        self.output_path = os.path.join(self.scratch, "output")

    def _start_supervisor(self, far_end: int, stdio: int, scratch_name: Optional[str]) -> None:
        try:
            self._supervisor = subprocess.Popen(
                [*own_python("launchcheck.agent.process.supervisor"), str(far_end), scratch_name or ""],
                stdin=stdio,
                stdout=stdio,
                stderr=subprocess.DEVNULL,
                pass_fds=[far_end],
                start_new_session=True,  # out of reach of Ctrl-C: it ends things in order when we let go
            )
        except OSError as error:
            raise ProcessError(f"cannot start a process: {error}") from error

    def _receive_scratch(self) -> str:
        told = self._channel.receive(20)
        news = News(*told) if told else News(error="no answer")
        if news.scratch is None:
            raise ProcessError(f"cannot make a temporary folder: {news.error}")
        return news.scratch

    def start(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, limits: Mapping[str, Tuple[int, ...]]
    ) -> None:
        self._channel.send(
            Command(list(argv), dict(env), cwd, dict(limits), self.output_path, self._redirected_streams)
        )

    def exit_status(self, wait_s: float) -> Optional[int]:
        if self._exit_status is None:
            told = self._channel.receive(wait_s)
            self._exit_status = News(*told).exit_status if told else None
        return self._exit_status

    def close(self) -> None:
        """Returns once every process is gone, and with it its ports and its GPU memory."""
        self._channel.close()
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
