"""How the copies connect: one leads and listens, and the others call it."""

import contextlib
import os
import resource
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from launchcheck.agent.channel import Channel
from launchcheck.agent.host.files import read_text
from launchcheck.engines.in_job.peers import Peers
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


def lead_or_call(peers: Peers, env: Mapping[str, str], deadline: float) -> socket.socket | Leader | None:
    """A listening socket to lead with, or the leader; None at the deadline."""
    while time.monotonic() < deadline:
        noted = read_text(_note_path(peers, env)).split()[:16]
        addresses = [LOOPBACK] if peers.leads else list(dict.fromkeys([*noted, *peers.addresses]))
        for port in peers.ports:
            # One that would lead calls first too: several copies on the master's host may think that they lead.
            for address in addresses:
                if leader := _call(peers, address, port):
                    return leader
            if peers.leads:
                with contextlib.suppress(OSError):
                    return _listen(peers, port)
                if leader := _call(peers, LOOPBACK, port):  # another copy here was quicker
                    return leader
        time.sleep(0.05)
    return None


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


def wait_for_followers(server: socket.socket, peers: Peers, deadline: float) -> list[Follower]:
    """All of them, or those that have come by the deadline. Then nobody else is let in."""
    followers: list[Follower] = []
    silent: list[Channel] = []  # they have connected, and have yet to say who they are
    server.settimeout(0.02)
    while len(followers) < peers.size - 1 and time.monotonic() < deadline:
        with contextlib.suppress(OSError, ProcessError):
            while True:
                silent.append(Channel.over(server.accept()[0]))
                silent[-1].send(peers.digest("leader"))
        for channel in list(silent):
            try:
                hello = _hello(channel, peers)
            except (ProcessError, InputError):
                silent.remove(channel)
                channel.close()
                continue
            if hello and len(followers) < peers.size - 1:
                silent.remove(channel)
                followers.append(Follower(channel, hello))
    server.close()
    for channel in silent:
        channel.close()
    return followers


def _hello(channel: Channel, peers: Peers) -> Hello | None:
    """None while nothing has come."""
    packed = channel.receive(0)
    if packed is None:
        return None
    hello = unpack(packed)
    if not isinstance(hello, Hello) or hello.password != peers.digest("caller") or not hello.evidence.nodes:
        raise ProcessError("it is no copy of this job's")
    return hello
