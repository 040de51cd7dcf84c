"""A copy of launchcheck as the agent for its own ranks.

Whoever can guess the job's number could pose as the leader. So a copy runs nothing that it is sent and reads no file for
the leader: it takes numbers and a few names, and starts its own job's Python in its own environment.
"""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from launchcheck.agent.agent import Agent
from launchcheck.engines.engine import Job
from launchcheck.engines.in_job.rendezvous import LOOPBACK, Leader
from launchcheck.model import messages
from launchcheck.model.enums import Purpose
from launchcheck.model.errors import InputError, ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import Conclusion, Done, Failed, Hello, Message, Prepare, PrepareShare, pack, unpack
from launchcheck.model.secrets import secrets_of
from launchcheck.model.trial import Trial, TrialSpec
from launchcheck.plan.groups import own_ranks
from launchcheck.strategy.specs import job_trial

_PATIENCE_S = 20.0  # past a copy's own deadline: the leader may have started later
_LONGEST_WAIT_S = 8 * 24 * 3600.0
_HARMLESS = (
    messages.Call, messages.MeasureStream, messages.StopListening, messages.FindFreePort, messages.Start, messages.Poll,
    messages.Collect, messages.End,
)  # fmt: skip
_VARIABLES = (
    "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_NVLS_ENABLE", "NCCL_IB_DISABLE", "NCCL_IB_GID_INDEX", "NCCL_IB_HCA",
    "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME",
)  # fmt: skip


class CopyAgent:
    def __init__(self, own: Evidence, job: Job, leader_address: str = LOOPBACK) -> None:
        self._own, self._environment, self._leader_address = own, job.environment, leader_address
        self._agent = job.agent or Agent()

    def handle(self, message: object) -> object:
        allowed = self._allowed(message)
        if allowed is None:
            return Failed(f"a copy of launchcheck does not take {type(message).__name__} from another")
        reply = self._agent.handle(allowed)
        if isinstance(reply, Trial | Failed):  # these quote the job
            return secrets_of(self._own, self._environment.env).hide(reply)
        return reply

    def _allowed(self, message: object) -> Message[Any] | None:
        if isinstance(message, PrepareShare):
            spec = self._spec(message)
            return Prepare(spec, self._environment) if spec else None
        if isinstance(message, messages.LookUp):
            return messages.LookUp({}, "")
        if isinstance(message, messages.Listen):
            return replace(message, port=0)
        return message if isinstance(message, _HARMLESS) else None

    def _spec(self, share: PrepareShare) -> TrialSpec | None:
        """Some of this copy's ranks, with its own interpreter and variables, as part of a larger group."""
        plan = self._own.plan
        own = job_trial(replace(self._own, plan=replace(plan, ranks=tuple(own_ranks(plan)))))
        has_those_ranks = all(0 <= position < len(own.config.ranks) for position in share.positions)
        if (
            share.purpose == Purpose.REHEARSAL
            or not has_those_ranks
            or not 0 < len(share.positions) == len(share.numbers)
        ):
            return None
        ranks = [own.config.ranks[position] for position in share.positions]
        store = share.store
        if store and share.store_is_with_leader:  # that address is known to work from here
            store = replace(store, address=self._leader_address)
        config = replace(
            own.config,
            stages=share.stages,
            ranks=tuple(replace(rank, rank=number) for rank, number in zip(ranks, share.numbers, strict=True)),
            size=share.size,
            device=share.device,
            thorough=share.thorough,
            ordinals=share.ordinals,
            store=store,
            variables=_known_variables(share.variables),
        )
        return replace(own, purpose=share.purpose, config=config)

    def close(self) -> None:
        self._agent.close()


def _known_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name in _VARIABLES}


def follow(leader: Leader, hello: Hello, agent: CopyAgent, deadline: float) -> Conclusion | None:
    """Answers the leader until it tells the verdict. None if it went away."""
    with contextlib.closing(leader.channel) as channel, contextlib.suppress(ProcessError, InputError):
        channel.send(pack(hello))
        while packed := channel.receive(max(0, deadline - time.monotonic()) + _PATIENCE_S):
            message = unpack(packed)
            if isinstance(message, Conclusion):
                return message
            if isinstance(message, messages.SetDeadline):
                deadline = time.monotonic() + min(message.seconds, _LONGEST_WAIT_S)
                channel.send(pack(Done()))
            else:
                channel.send(pack(agent.handle(message)))
    return None
