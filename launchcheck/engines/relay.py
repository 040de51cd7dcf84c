"""A relay: a supervised process that passes messages on to agents.

It keeps Ray and the ssh connections out of launchcheck's own process, which later becomes the job.
"""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from launchcheck.agent.channel import Channel, ChannelClosed
from launchcheck.agent.process.supervised import Supervised, read_tail
from launchcheck.agent.rounds import Request, receive_by_agent, receive_request, send_by_agent, send_request
from launchcheck.engines.engine import Messages
from launchcheck.model.errors import InputError, ProcessError
from launchcheck.model.messages import Packed, pack, unpack
from launchcheck.model.redaction import shortened

Deliver = Callable[[Request], dict[str, Packed]]
_NATIVE_STACK = re.compile(r"\[0x[0-9a-f]+\]|^\s*(@ |\*\*\* |$)")  # what a crash in Ray prints after its reason
_RELAY_S = 20.0  # past the agents' own time: one that lives in the relay cannot be cut short


class Relay:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str], extra_s: float = _RELAY_S, cwd: str = "") -> None:
        self._extra_s = extra_s
        self._channel, far_end = Channel.pair()
        self._address: str | None = None
        self._process = Supervised(stdio=far_end)
        try:
            self._process.start(argv, env, cwd or self._process.scratch, {})
        except BaseException:
            self.close()
            raise

    def wait_until_ready(self, timeout_s: float) -> str:
        """Returns the address of its Ray, which is empty where it has none."""
        if self._address is None:
            self._address = str(self._answer(lambda: self._channel.receive(timeout_s), timeout_s))
        return self._address

    def deliver(self, messages: Messages, timeout_s: float, waits_for_all: bool = True) -> dict[str, object]:
        if not messages and waits_for_all:
            return {}
        self.wait_until_ready(_RELAY_S)
        packed = {key: pack(message) for key, message in {id(each): each for each in messages.values()}.items()}
        request = Request({agent: packed[id(message)] for agent, message in messages.items()}, timeout_s, waits_for_all)

        def exchange() -> dict[str, Packed] | None:
            send_request(self._channel, request)
            return receive_by_agent(self._channel, timeout_s + self._extra_s)

        replies = self._answer(exchange, timeout_s + self._extra_s)
        try:
            return {agent: unpack(reply) for agent, reply in replies.items()}
        except InputError as error:  # no fault of the user's, so it must not keep the job from starting
            raise ProcessError(f"an answer could not be read: {error}") from error

    def _answer(self, exchange: Callable[[], Any], timeout_s: float) -> Any:
        try:
            reply = exchange()
        except ProcessError as error:
            lines = read_tail(self._process.output_path).splitlines()
            printed = [line for line in lines if not _NATIVE_STACK.search(line)]
            raise ProcessError(shortened(printed[-1], 300) if printed else str(error)) from error
        if reply is None:
            raise ProcessError(f"no answer in {timeout_s:.1f} s")
        return reply

    def close(self) -> None:
        self._process.close()
        self._channel.close()


def serve(start: Callable[[], tuple[str, Deliver]]) -> None:
    """The relay's own main loop. `start` returns the address for `wait_until_ready`, and what delivers the messages."""
    channel = Channel.standard_streams()
    address, deliver = start()
    with contextlib.suppress(ChannelClosed):
        channel.send(address)
        while True:
            send_by_agent(channel, deliver(receive_request(channel)))
