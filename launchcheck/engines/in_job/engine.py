"""The leader's engine: its agents are the copies of launchcheck in the job, itself included."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from launchcheck.agent.channel import Channel, receive_from_each
from launchcheck.engines.engine import Engine, Job, Messages
from launchcheck.engines.in_job.copy import CopyAgent
from launchcheck.model.enums import EngineName, Purpose
from launchcheck.model.errors import InputError, ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import Failed, Lost, Message, Prepare, PrepareShare, SetDeadline, pack, unpack
from launchcheck.model.trial import Trial
from launchcheck.model.words import numbered

_ANSWER_S = 10.0


class Copy(NamedTuple):
    host: str
    ranks: list[int]  # its own, as the job numbers them
    channel: Channel | None  # None for the leader


class InJob(Engine):
    """The first copy on a host goes by the host's name, and answers for the host in the network survey."""

    name = EngineName.DIRECT

    def __init__(self, job: Job, copies: Sequence[Copy], own_agent: CopyAgent) -> None:
        super().__init__(job)
        self._own_agent = own_agent
        self._copies: dict[str, Copy] = {}
        for index, copy in enumerate(copies):
            self._copies[f"{copy.host}, copy {index}" if copy.host in self._copies else copy.host] = copy
        self._agent_of_rank = {rank: agent for agent, copy in self._copies.items() for rank in copy.ranks}
        self._leader = next(agent for agent, copy in self._copies.items() if copy.channel is None)
        self.environments = dict.fromkeys(self._copies, job.environment)  # never sent: each copy uses its own

    def agent_for(self, host: str, job_rank: int) -> str:
        return self._agent_of_rank[job_rank]

    def reach_other_hosts(self, evidence: Evidence) -> Evidence:
        """The copies are there already. They are told how long to wait, since each began at another time."""
        followers = [agent for agent in self._copies if agent != self._leader]
        self.ask(dict.fromkeys(followers, SetDeadline(self.job.left_s())), _ANSWER_S)
        return self.with_losses(evidence)

    def deliver(self, messages: Messages, timeout_s: float) -> dict[str, object]:
        told = self._with_shares(messages)
        replies: dict[str, object] = {}
        awaited = {}
        for agent, message in told.items():
            if channel := self._copies[agent].channel:
                try:
                    channel.send(pack(message))
                    awaited[agent] = channel
                except ProcessError as error:
                    replies[agent] = Lost(str(error))
        if self._leader in told:
            replies[self._leader] = self._own_agent.handle(told[self._leader])
        for agent, packed in receive_from_each(awaited, timeout_s).items():
            replies[agent] = _checked_reply(told[agent], packed)
        return {agent: replies[agent] for agent in messages}

    def _with_shares(self, messages: Messages) -> Messages:
        """Turns each `Prepare`, which says what to run, into what a copy takes."""
        specs = {agent: each.spec for agent, each in messages.items() if isinstance(each, Prepare)}
        jobs_ranks = {agent: spec.members or [rank.rank for rank in spec.config.ranks] for agent, spec in specs.items()}
        own = specs.get(self._leader)
        serves_store = own and own.config.store and own.config.ranks[0].rank == own.config.store.server_rank
        leaders_store = own.config.store if own and serves_store else None
        shares = {}
        for agent, spec in specs.items():
            config = spec.config
            shares[agent] = PrepareShare(
                spec.purpose,
                config.stages,
                config.device,
                config.thorough,
                config.size,
                positions=tuple(map(self._copies[agent].ranks.index, jobs_ranks[agent])),
                numbers=tuple(rank.rank for rank in config.ranks),
                ordinals=config.ordinals,
                variables=config.variables,
                store=config.store,
                store_is_with_leader=config.store is not None and config.store is leaders_store,
            )
        return {**messages, **shares}

    def with_losses(self, evidence: Evidence) -> Evidence:
        """The others failed for want of the lost copy's ranks, so the trials that it was in say nothing."""
        if not self.lost:
            return evidence
        ranks = {rank for agent in self.lost for rank in self._copies[agent].ranks}
        heard = tuple(trial for trial in evidence.trials if not _lacks_word_of(trial, ranks))
        return replace(
            evidence, trials=heard, absent=f"the copy with {numbered('rank', ranks)} went away during the check"
        )

    def close(self, in_order: bool = True) -> None:
        """The channels stay open, for the verdict."""
        self._own_agent.close()


def _lacks_word_of(trial: Trial, job_ranks: set[int]) -> bool:
    if trial.purpose == Purpose.INSPECT:
        return False
    unheard = [rank.rank for rank in trial.ranks if rank.stage is None]
    return any((trial.members[rank] if trial.members else rank) in job_ranks for rank in unheard)


def _checked_reply(message: Message[Any], packed: object) -> object:
    """Unlike an agent that launchcheck has started, another copy may be of another release, and say anything."""
    if isinstance(packed, ProcessError):
        return Lost(str(packed))
    with contextlib.suppress(InputError):
        reply = unpack(packed)
        if isinstance(reply, (message.reply_type(), Failed)):
            return reply
    return Lost("it sent something else")
