"""The direct engine: this host's agent in a relay process, and the others' at the far end of ssh or srun."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from launchcheck.agent.bundle import own_python
from launchcheck.engines.direct.boot import pipe_to
from launchcheck.engines.engine import Engine, Job, Messages
from launchcheck.engines.inheritance import add_hosts
from launchcheck.engines.relay import Relay
from launchcheck.engines.sites.site import Here, Site
from launchcheck.engines.sites.srun import Srun
from launchcheck.engines.sites.ssh import Ssh
from launchcheck.logs.classify import is_unreachable
from launchcheck.model.activity import Activity
from launchcheck.model.enums import EngineName
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import ClosePipe, Greet, Greeting, HostsUp, Lost, OpenPipe, Ping
from launchcheck.model.network import MissingHost
from launchcheck.model.plan import RemoteLaunch, SiteKind
from launchcheck.model.words import count

_HERE = Here()
_SSH_FAILED = 255
_LONGEST_CONNECT_S, _RECONNECT_S, _PING_S, _CLOSE_S = 15.0, 3.0, 8.0, 15.0
_WITNESSES, _MOST_PINGS = 3, 64


class Direct(Engine):
    name = EngineName.DIRECT

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._relay: Relay | None = None
        self._connected: list[str] = []  # the hosts that have a pipe

    def _started_relay(self) -> Relay:
        self._relay = self._relay or Relay(own_python("launchcheck.engines.direct.relay"), os.environ)
        return self._relay

    def warm_up(self) -> None:
        with contextlib.suppress(ProcessError, OSError):
            self._started_relay()

    def deliver(self, messages: Messages, timeout_s: float) -> dict[str, object]:
        return self._started_relay().deliver(messages, timeout_s) if messages else {}

    def close(self, in_order: bool = True) -> None:
        if self._relay is None:
            return
        relay, self._relay = self._relay, None
        with contextlib.closing(relay), contextlib.suppress(ProcessError):
            if in_order:
                relay.deliver(dict.fromkeys(self._connected, ClosePipe()), _CLOSE_S)

    def reach_other_hosts(self, evidence: Evidence) -> Evidence:
        remote, hosts, left_s = evidence.plan.remote, evidence.plan.other_hosts, self.job.left_s()
        if remote is None:
            return evidence
        self.job.show(Activity(f"asking {count(len(hosts), 'other host')}"))
        connect_s = min(_LONGEST_CONNECT_S, left_s / 4)
        replies = self._connect(remote, hosts, connect_s, min(left_s * 0.6, connect_s * (2 + len(hosts) / 32)))
        greetings = {host: reply for host, reply in replies.items() if isinstance(reply, Greeting)}
        self._connected += greetings
        evidence = replace(evidence, absences=tuple(self._missing(remote, _lost_of(replies))))
        return add_hosts(self, evidence, greetings, in_step=remote.kind == SiteKind.SRUN)

    def _connect(
        self, remote: RemoteLaunch, hosts: Sequence[str], connect_s: float, timeout_s: float
    ) -> dict[str, object]:
        program = self.job.plan.program
        pythons = program.interpreter[:1] if program else ()
        requests = {host: self._pipe(remote, host, connect_s, pythons) for host in hosts}
        return self.deliver(requests, timeout_s)

    def _pipe(self, remote: RemoteLaunch, host: str, connect_s: float, pythons: Sequence[str]) -> OpenPipe:
        return pipe_to(self._site(remote, host, connect_s), pythons, self.job.environment)

    def _site(self, remote: RemoteLaunch, host: str, connect_s: float, via: Site = _HERE) -> Site:
        if remote.kind == SiteKind.SRUN:
            return Srun(remote.argv, self._slurm_names.get(host, host), via)
        return Ssh(remote.argv, host, connect_s, via)

    @cached_property
    def _slurm_names(self) -> dict[str, str]:
        return {rank.host: rank.env.get("SLURMD_NODENAME", rank.host) for rank in self.job.plan.ranks}

    def answering(self, hosts: Iterable[str]) -> list[str]:
        replies = self.deliver(dict.fromkeys(hosts, Greet()), 2)
        return [host for host, reply in replies.items() if not isinstance(reply, Lost)]

    def with_losses(self, evidence: Evidence) -> Evidence:
        return replace(evidence, absences=(*evidence.absences, *self.look_for(self.new_losses(evidence))))

    def look_for(self, lost: Mapping[str, Lost]) -> list[MissingHost]:
        """A host that lets us in again has lost only its agent, which may be launchcheck's own fault."""
        remote = self.job.plan.remote
        if not lost:
            return []
        if remote is None or self.job.here in lost:
            raise ProcessError(next(iter(lost.values())).reason)
        gone = _lost_of(self._connect(remote, list(lost), _RECONNECT_S, 2 * _RECONNECT_S))
        back = [MissingHost(host, loss.reason, lost=True) for host, loss in lost.items() if host not in gone]
        self._connected = [host for host in self._connected if host not in gone]
        return back + [replace(each, lost=True) for each in self._missing(remote, gone)]

    def _missing(self, remote: RemoteLaunch, failed: Mapping[str, Lost]) -> list[MissingHost]:
        """Other hosts tell a host that is down from a link that is. A failure of Slurm's counts only if it is one of those."""
        by_ssh = remote.kind == SiteKind.SSH
        pinged = [host for host, loss in failed.items() if not by_ssh or is_unreachable(loss.reason)][:_MOST_PINGS]
        witnesses = self._connected[:_WITNESSES] if self.job.left_s() > _PING_S / 2 else []
        up_for = self._ping(witnesses if by_ssh else [*witnesses, self.job.here], pinged)
        up_for_us = up_for.pop(self.job.here, set(pinged))
        missing = []
        for host, loss in failed.items():
            is_down = host in pinged and host not in up_for_us
            refused = loss.exit_status == _SSH_FAILED if by_ssh else is_down
            answers_others = any(host in up for up in up_for.values()) if up_for and host in pinged else None
            missing.append(MissingHost(host, loss.reason, refused=refused, answers_others=answers_others))
        return missing

    def _ping(self, askers: Sequence[str], hosts: Sequence[str]) -> dict[str, set[str]]:
        """For each asker that replies, those of the hosts that answer it."""
        if not hosts:
            return {}
        names = {host: host.rpartition("@")[2] for host in hosts}
        replies = self.deliver(dict.fromkeys(askers, Ping(tuple(names.values()))), _PING_S)
        return {
            asker: {host for host in hosts if names[host] in reply.names}
            for asker, reply in replies.items()
            if isinstance(reply, HostsUp)
        }


def _lost_of(replies: Mapping[str, object]) -> dict[str, Lost]:
    return {host: reply for host, reply in replies.items() if isinstance(reply, Lost)}
