"""The connections between the copies: one leads, and the others call it."""

import contextlib
import os
import resource
import socket
import time
from collections.abc import Generator, Iterator, Mapping, Sequence

from launchcheck.agent.host.files import read_text
from launchcheck.agent.process.supervised import Line, ProcessError
from launchcheck.engines.in_job.peers import Place


def _note_path(place: Place, env: Mapping[str, str]) -> str:
    """In the home folder, which the hosts are likely to share."""
    return os.path.join(env.get("HOME", "/"), f".launchcheck-{place.digest('note')[:16]}")


def lead_or_call(place: Place, env: Mapping[str, str], deadline: float) -> socket.socket | tuple[Line, str] | None:
    """A listening socket to lead with, or the line to the leader and its address; None at the deadline."""
    while time.monotonic() < deadline:
        addresses = list(dict.fromkeys([*read_text(_note_path(place, env)).split()[:16], *place.addresses]))
        for port in place.ports:
            refused = False
            for address in ["127.0.0.1"] if place.leads else addresses:
                answer = _call(place, address, port)
                if isinstance(answer, Line):
                    return answer, address
                refused = refused or answer
            if place.leads and refused:
                with contextlib.suppress(OSError):
                    return _listen(place, port)
                if isinstance(answer := _call(place, "127.0.0.1", port), Line):  # another copy here was quicker
                    return answer, "127.0.0.1"
        time.sleep(0.05)
    return None


def _listen(place: Place, port: int) -> socket.socket:
    if place.one_host or not socket.has_dualstack_ipv6():
        return socket.create_server(("127.0.0.1" if place.one_host else "", port), backlog=4096)
    return socket.create_server(("", port), family=socket.AF_INET6, backlog=4096, dualstack_ipv6=True)


def _call(place: Place, address: str, port: int) -> Line | bool:
    """The line, or whether nobody listens there. The leader speaks first, so a stranger's service is sent nothing."""
    try:
        line = Line(socket.create_connection((address, port), timeout=1))
    except (OSError, UnicodeError):
        return True
    with contextlib.suppress(ProcessError):
        if line.receive(2) == place.digest("leader"):
            return line
    line.close()
    return False


@contextlib.contextmanager
def leading(server: socket.socket, place: Place, names: Sequence[str], env: Mapping[str, str]) -> Iterator[None]:
    """Leaves a note of where the leader is, and allows a file for each caller. The job gets neither."""
    limit, path = resource.getrlimit(resource.RLIMIT_NOFILE), _note_path(place, env)
    try:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(limit[0], min(limit[1], place.size + 256)), limit[1]))
        if place.index is not None and place.starter != "the user" and not place.one_host:
            with (
                contextlib.suppress(OSError),
                open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as note,
            ):
                note.write(" ".join(names))
        yield
    finally:
        server.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)
        with contextlib.suppress(OSError):
            os.unlink(path)


def callers(
    server: socket.socket, place: Place, deadline: float
) -> Generator[tuple[Line, dict[str, object]], None, None]:
    """Each copy that calls, with its first message, until the deadline."""
    pending: list[Line] = []
    server.settimeout(0.02)
    try:
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError, ProcessError):
                while True:
                    pending.append(Line(server.accept()[0]))
                    pending[-1].send(place.digest("leader"))
            for line in list(pending):
                try:
                    message = line.receive(0)
                except ProcessError:
                    message = False
                if message is not None:
                    pending.remove(line)
                    if isinstance(message, dict) and message.get("pass") == place.digest("caller"):
                        yield line, message
                    else:
                        line.close()
    finally:
        for line in pending:
            line.close()
