"""How the copies connect: one leads and listens, and the others call it.

They meet before they inspect their hosts, which takes one much longer than another. A caller knocks with the job's
password, and sends its evidence when it has it.
"""

import contextlib
import os
import resource
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from launchcheck.agent.channel import Channel, receive_from_each
from launchcheck.agent.host.files import read_text
from launchcheck.engines.in_job.peers import Peers
from launchcheck.model.activity import Activity, ShowActivity
from launchcheck.model.errors import InputError, ProcessError
from launchcheck.model.messages import Hello, unpack

LOOPBACK = "127.0.0.1"


class Leader(NamedTuple):
    """As a follower has found it."""

    channel: Channel
    address: str


class Follower(NamedTuple):
    channel: Channel
    hello: Hello


def _note_path(peers: Peers, env: Mapping[str, str]) -> str:
    """A file with the leader's addresses. It lies in the home folder, which the hosts are likely to share."""
    return os.path.join(env.get("HOME", "/"), f".launchcheck-{peers.digest('note')[:16]}")


def lead_or_call(
    peers: Peers, env: Mapping[str, str], deadline: float, show: ShowActivity
) -> socket.socket | Leader | None:
    """A listening socket to lead with, or the leader; None at the deadline."""
    may_lead_from = time.monotonic() + peers.yields_s
    while time.monotonic() < deadline:
        leads = time.monotonic() >= may_lead_from and peers.may_lead()
        noted = read_text(_note_path(peers, env)).split()[:16]
        addresses = list(dict.fromkeys([*noted, LOOPBACK] if leads else [*noted, *peers.addresses]))
        for port in peers.ports:
            # One that would lead calls first too: several copies may think that they lead.
            for address in addresses:
                if leader := _call(peers, address, port):
                    return leader
            if leads:
                with contextlib.suppress(OSError):
                    return _listen(peers, port)
                if leader := _call(peers, LOOPBACK, port):  # another copy here was quicker
                    return leader
        _show_the_wait(peers, show)
        time.sleep(0.05)
    return None


def _show_the_wait(peers: Peers, show: ShowActivity) -> None:
    """Copies that the user starts may wait for minutes. A launcher's are many, and come together."""
    if peers.launcher is None:
        show(Activity("waiting for launchcheck on the job's other hosts"))


def _listen(peers: Peers, port: int) -> socket.socket:
    if peers.one_host or not socket.has_dualstack_ipv6():
        return socket.create_server((LOOPBACK if peers.one_host else "", port), backlog=4096)
    return socket.create_server(("", port), family=socket.AF_INET6, backlog=4096, dualstack_ipv6=True)


def _call(peers: Peers, address: str, port: int) -> Leader | None:
    """The leader speaks first, so a stranger's service is sent nothing."""
    try:
        channel = Channel.over(socket.create_connection((address, port), timeout=1))
    except (OSError, UnicodeError):
        return None
    with contextlib.suppress(ProcessError):
        if channel.receive(2) == peers.digest("leader"):
            channel.send(peers.digest("caller"))
            return Leader(channel, address)
    channel.close()
    return None


@contextlib.contextmanager
def leading(server: socket.socket, peers: Peers, names: Sequence[str], env: Mapping[str, str]) -> Iterator[None]:
    """Leaves a note of where the leader is, and allows a file for each caller. The job gets neither."""
    limit, path = resource.getrlimit(resource.RLIMIT_NOFILE), _note_path(peers, env)
    try:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(limit[0], min(limit[1], peers.size + 256)), limit[1]))
        if peers.launcher and not peers.one_host:  # a user who starts the copies has named the master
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


def let_in(
    server: socket.socket, peers: Peers, patience_s: float, deadline: float, show: ShowActivity
) -> list[Channel]:
    """All of them, or those that have come when nobody more has for `patience_s`. Then nobody else is let in."""
    callers: list[Channel] = []
    silent: list[Channel] = []  # they have connected, and have yet to say who they are
    server.settimeout(0.02)
    last_arrival = time.monotonic()
    while len(callers) < peers.size - 1 and time.monotonic() < min(deadline, last_arrival + patience_s):
        _show_the_wait(peers, show)
        with contextlib.suppress(OSError, ProcessError):
            while True:
                silent.append(Channel.over(server.accept()[0]))
                silent[-1].send(peers.digest("leader"))
        for channel in list(silent):
            try:
                has_knocked = _has_knocked(channel, peers)
            except ProcessError:
                silent.remove(channel)
                channel.close()
                continue
            if has_knocked and len(callers) < peers.size - 1:
                silent.remove(channel)
                callers.append(channel)
                last_arrival = time.monotonic()
    server.close()
    for channel in silent:
        channel.close()
    return callers


def _has_knocked(channel: Channel, peers: Peers) -> bool:
    said = channel.receive(0)
    if said not in (None, peers.digest("caller")):
        raise ProcessError("it is no copy of this job's")
    return said is not None


def hear_from(callers: Sequence[Channel], deadline: float) -> list[Follower]:
    """Those that have sent their evidence by the deadline."""
    channels = {str(number): channel for number, channel in enumerate(callers)}
    followers = []
    for number, packed in receive_from_each(channels, max(0.0, deadline - time.monotonic())).items():
        with contextlib.suppress(InputError):
            hello = None if isinstance(packed, ProcessError) else unpack(packed)
            if isinstance(hello, Hello) and hello.evidence.nodes:
                followers.append(Follower(channels[number], hello))
    return followers
