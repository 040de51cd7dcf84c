"""The direct agents on the job's hosts: how they get there, what they inherit, and why one is missing."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from launchcheck.agent.agent import Message
from launchcheck.agent.process.supervised import ProcessError
from launchcheck.engines.connection import Messages, Relay
from launchcheck.engines.direct import boot as direct
from launchcheck.logs.classify import is_unreachable
from launchcheck.model.network import MissingHost
from launchcheck.model.plan import VISIBLE, Plan, RemoteLaunch, SiteKind
from launchcheck.model.trial import RankEnvironment
from launchcheck.plan.command import variables_that_matter

_SSH_FAILED = 255
_LONGEST_CONNECT_S, _RECONNECT_S, _KNOCK_S = 15.0, 3.0, 8.0
_WITNESSES, _MOST_KNOCKS = 3, 64


class Fleet:
    def __init__(self, plan: Plan, here: str, setting: RankEnvironment, left_s: Callable[[], float]) -> None:
        self._plan, self._here, self._setting, self._left_s = plan, here, setting, left_s
        self._slurm_names = {rank.host: rank.env.get("SLURMD_NODENAME", rank.host) for rank in plan.ranks}
        self._present: list[str] = []
        self.relay: Relay = direct.start()

    def _connect(self, remote: RemoteLaunch, hosts: Sequence[str], connect_s: float, timeout_s: float) -> Messages:
        pythons = self._plan.program.interpreter[:1] if self._plan.program else ()
        env, cwd = self._setting.env, self._setting.cwd
        names = self._slurm_names if remote.kind == SiteKind.SRUN else {}
        return self.relay.ask(
            {host: direct.connect(remote, names.get(host, host), pythons, env, cwd, connect_s) for host in hosts},
            timeout_s,
        )

    def reach_out(self, remote: RemoteLaunch) -> tuple[Messages, list[MissingHost]]:
        """The greetings of the hosts that answer, and the others."""
        hosts, left_s = self._plan.other_hosts, self._left_s()
        connect_s = min(_LONGEST_CONNECT_S, left_s / 4)
        answers = self._connect(remote, hosts, connect_s, min(left_s * 0.6, connect_s * (2 + len(hosts) / 32)))
        greetings = {host: answer for host, answer in answers.items() if "lost" not in answer}
        self._present = list(greetings)
        return greetings, self._absences(remote, {host: answers[host] for host in hosts if host not in greetings})

    def all_answer(self, hosts: Iterable[str]) -> bool:
        return all("lost" not in each for each in self.relay.ask(dict.fromkeys(hosts, {"do": "greet"}), 2).values())

    def look_for(self, remote: RemoteLaunch, lost: Mapping[str, str]) -> list[MissingHost]:
        """A host that lets us in again has lost only its agent, which may be launchcheck's own fault."""
        answers = self._connect(remote, list(lost), _RECONNECT_S, 2 * _RECONNECT_S)
        back = [MissingHost(host, lost[host], lost=True) for host, answer in answers.items() if "lost" not in answer]
        gone = {host: answer for host, answer in answers.items() if "lost" in answer}
        self._present = [host for host in self._present if host not in gone]
        return back + [replace(each, lost=True) for each in self._absences(remote, gone)]

    def _absences(self, remote: RemoteLaunch, failed: Messages) -> list[MissingHost]:
        """The other hosts tell a host that is down from a link that is. Of Slurm's failures only those count."""
        by_ssh = remote.kind == SiteKind.SSH
        doubtful = [host for host, answer in failed.items() if not by_ssh or is_unreachable(answer["lost"])][
            :_MOST_KNOCKS
        ]
        knock = {"do": "knock", "names": [host.rpartition("@")[2] for host in doubtful]}
        witnesses = self._present[: _WITNESSES if self._left_s() > _KNOCK_S / 2 else 0]
        askers = [*witnesses, *[self._here] * (not by_ssh)] if doubtful else []
        heard = {
            asker: dict(zip(doubtful, answer["answered"], strict=True))
            for asker, answer in self.relay.ask(dict.fromkeys(askers, knock), _KNOCK_S).items()
            if "answered" in answer
        }
        from_here = heard.pop(self._here, {})
        return [
            MissingHost(
                host,
                answer["lost"],
                refused=answer.get("status") == _SSH_FAILED if by_ssh else from_here.get(host) is False,
                answers_others=any(each[host] for each in heard.values()) if heard and host in doubtful else None,
            )
            for host, answer in failed.items()
        ]

    def close(self, in_order: bool) -> None:
        """In order, it returns when the other hosts are clean too. Otherwise their agents see to it by themselves."""
        try:
            with contextlib.suppress(ProcessError):
                self.relay.ask(dict.fromkeys(self._present if in_order else (), {"do": "leave"}), 15)
        finally:
            self.relay.close()


def inherited(
    plan: Plan, remote: RemoteLaunch, own: RankEnvironment, greeting: Message, by_slurm: bool
) -> tuple[RankEnvironment, dict[str, str]]:
    """Where a rank would start on a host whose agent greeted so, and the variables there that bear on the launch."""
    there: dict[str, str] = greeting["env"]
    limits = {name: tuple(pair) for name, pair in greeting["limits"].items()}
    if by_slurm:  # the step has the job's variables already, and that host's GPUs
        matter = {name: value for name, value in plan.env.items() if name != VISIBLE}
        return RankEnvironment(there, own.cwd, limits), matter | {
            name: there[name] for name in (VISIBLE,) if name in there
        }

    def forwarded(env: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in env.items() if remote.passes(name)} | remote.adds

    return RankEnvironment(there | forwarded(own.env), own.cwd, limits), variables_that_matter(
        there | forwarded(plan.env)
    )
