"""The near ends of the pipes to the agents on other hosts (agent/remote.py)."""

import contextlib
import os
import resource
import subprocess
import threading
import time
from collections.abc import Mapping

from launchcheck.agent.bundle import pack_sources
from launchcheck.agent.channel import HEARTBEAT_S, LONGEST_SILENCE_S, Channel, ChannelClosed, receive_from_each
from launchcheck.agent.process.supervised import read_tail
from launchcheck.agent.process.undo import register_undo
from launchcheck.engines.direct.boot import READY
from launchcheck.model.errors import ProcessError
from launchcheck.model.messages import ClosePipe, Done, Lost, OpenPipe, Packed, holds, pack, unpack
from launchcheck.model.redaction import shortened

_LOGINS_AT_ONCE = 32


class _Pipe:
    def __init__(self, request: OpenPipe) -> None:
        self.channel, far_end = Channel.pair()
        self.lost: Packed | None = None  # the reply to every message, once the agent has been given up
        self._errors_path = os.path.abspath(f"errors-{os.urandom(8).hex()}")  # in the relay's scratch folder
        self._undo_path = register_undo(request.undo, request.env, request.cwd) if request.undo else None
        with far_end, open(self._errors_path, "wb") as errors:
            self._process = subprocess.Popen(
                request.argv,
                env=request.env,
                cwd=request.cwd,
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=errors,
            )

    def log_in(self, script: str, sources: str, deadline: float) -> Packed | None:
        """The agent's greeting. None if time ran out."""
        if script:
            self.channel.send_line(os.fsencode(script), deadline - time.monotonic())
        while time.monotonic() < deadline:
            if self.channel.receive_line(deadline - time.monotonic()) == READY.encode():
                self.channel.send(sources, deadline - time.monotonic())
                greeting: Packed | None = self.channel.receive(deadline - time.monotonic())
                return greeting
        return None

    def give_up(self, error: ProcessError) -> Packed:
        """Where ssh or srun has ended, its own last words are the reason."""
        reason = str(error)
        if isinstance(error, ChannelClosed):
            reason = "the agent ended"
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        status = self._process.poll()
        if status is not None:
            reason = self._last_words() or reason
        self._process.terminate()
        self.lost = pack(Lost(reason, status, read_tail(self._errors_path, 2000)))
        return self.lost

    def _last_words(self) -> str:
        lines = [line.strip() for line in read_tail(self._errors_path, 4096).splitlines()]
        said = [line for line in lines if line.strip("@ ") and not line.startswith("Warning: Permanently")]
        return shortened(said[-1], 300) if said else ""

    def wait_until_ended(self, deadline: float) -> Packed:
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._process.wait(max(0.0, deadline - time.monotonic())) == 0 and self._undo_path:
                os.unlink(self._undo_path)
        self._process.terminate()
        return pack(Done())


class Pipes:
    """`send` and then `receive` deliver a round of messages, by host."""

    def __init__(self) -> None:
        self._pipes: dict[str, _Pipe] = {}
        self._lost_at_login: dict[str, Packed] = {}
        self._sources = ""

    def carries(self, host: str, message: Packed) -> bool:
        return holds(message, OpenPipe) or host in self._pipes or host in self._lost_at_login

    def _loss(self, host: str) -> Packed | None:
        return self._pipes[host].lost if host in self._pipes else self._lost_at_login[host]

    def send(self, messages: Mapping[str, Packed]) -> None:
        for host, message in messages.items():
            if holds(message, OpenPipe) or self._loss(host):
                continue
            pipe = self._pipes[host]
            try:
                if holds(message, ClosePipe):
                    pipe.channel.stop_sending()
                else:
                    pipe.channel.send(message)
            except ProcessError as error:
                pipe.give_up(error)

    def receive(self, messages: Mapping[str, Packed], timeout_s: float) -> dict[str, Packed]:
        deadline = time.monotonic() + timeout_s
        logins = {host: unpack(message) for host, message in messages.items() if holds(message, OpenPipe)}
        replies = self._log_in(logins, timeout_s) if logins else {}
        awaited = {}
        for host, message in messages.items():
            if host in logins:
                continue
            if loss := self._loss(host):
                replies[host] = loss
            elif holds(message, ClosePipe):
                replies[host] = self._pipes[host].wait_until_ended(deadline)
            else:
                awaited[host] = self._pipes[host].channel
        for host, reply in receive_from_each(awaited, timeout_s, LONGEST_SILENCE_S).items():
            replies[host] = self._pipes[host].give_up(reply) if isinstance(reply, ProcessError) else reply
        return {host: replies[host] for host in messages}

    def _log_in(self, requests: Mapping[str, OpenPipe], timeout_s: float) -> dict[str, Packed]:
        from concurrent.futures import ThreadPoolExecutor

        deadline = time.monotonic() + timeout_s
        too_late = ProcessError(f"no answer in {timeout_s:.0f} s")
        if not self._sources:
            self._prepare_for_logins()

        def log_in(host: str) -> Packed:
            try:
                if time.monotonic() > deadline:
                    raise too_late
                pipe = _Pipe(requests[host])
            except (OSError, ValueError, ProcessError) as error:
                return self._lost_at_login.setdefault(host, pack(Lost(str(error))))
            try:
                reply = pipe.log_in(requests[host].script, self._sources, deadline) or pipe.give_up(too_late)
            except ProcessError as error:
                reply = pipe.give_up(error)
            self._pipes[host] = pipe  # only now, or a heartbeat could get between the lines of the login
            return reply

        with ThreadPoolExecutor(_LOGINS_AT_ONCE) as pool:
            return dict(zip(requests, pool.map(log_in, requests), strict=True))

    def _prepare_for_logins(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # a file for each host
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
        self._sources = pack_sources()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def _send_heartbeats(self) -> None:
        while True:
            for pipe in list(self._pipes.values()):
                if not pipe.lost:
                    pipe.channel.send_heartbeat()
            time.sleep(HEARTBEAT_S)
