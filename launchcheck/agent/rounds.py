"""A round of messages or replies, by agent, on the channel to a relay.

Each takes a line of its own, so no line grows with the number of hosts. One that is for several agents is sent once.
"""

import math
import time
from typing import Any, Dict, List, Mapping, NamedTuple, Optional

from launchcheck.agent.channel import Channel
from launchcheck.model.messages import Packed

_END = "end"


class Request(NamedTuple):
    messages: Dict[str, Packed]
    timeout_s: float
    # Otherwise the relay may answer at once with what has come, from this request or earlier ones, and keep waiting for the rest.
    waits_for_all: bool = True


def send_request(channel: Channel, request: Request) -> None:
    channel.send([request.timeout_s, request.waits_for_all])
    send_by_agent(channel, request.messages)


def receive_request(channel: Channel) -> Request:
    timeout_s, waits_for_all = channel.receive(math.inf)
    return Request(receive_by_agent(channel, math.inf) or {}, timeout_s, waits_for_all)


def send_by_agent(channel: Channel, values: Mapping[str, Packed]) -> None:
    sharers: Dict[int, List[str]] = {}
    for agent, value in values.items():
        sharers.setdefault(id(value), []).append(agent)
    for agents in sharers.values():
        channel.send([agents, values[agents[0]]])
    channel.send(_END)


def receive_by_agent(channel: Channel, timeout_s: float) -> Optional[Dict[str, Packed]]:
    """None when they did not all come in time."""
    deadline = time.monotonic() + timeout_s
    values: Dict[str, Packed] = {}
    while True:
        line: Any = channel.receive(deadline - time.monotonic())
        if line is None:
            return None
        if line == _END:
            return values
        values.update(dict.fromkeys(*line))
