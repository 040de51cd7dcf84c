"""The way to a set of agents, wherever they live."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from launchcheck.agent.agent import Agent, Message
from launchcheck.agent.process.supervised import Line, ProcessError, Supervised, read_tail
from launchcheck.model.redaction import shortened

Messages = dict[str, Message]  # by host
_RELAY_S = 20.0  # past the agents' own time: one that lives in the relay cannot be cut short


class Connection(Protocol):
    def ask(self, messages: Messages, timeout_s: float) -> Messages:
        """Every host's answer: {"lost": why} for one that is silent or gone, {"error": why} for one that failed."""

    def close(self) -> None: ...


class InProcess:
    """This host's agent, with no process between."""

    def __init__(self) -> None:
        self._agent = Agent()

    def ask(self, messages: Messages, timeout_s: float) -> Messages:
        return {host: self._agent.handle(message) for host, message in messages.items()}

    def close(self) -> None:
        self._agent.close()


class HeadStart:
    """Runs the launcher from this process while Ray still starts. Its ranks wait for the agent there to take them over."""

    STARTER = "(launcher)"

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect, self._starter = connect, InProcess()
        self._agents: Connection | None = None

    def ask(self, messages: Messages, timeout_s: float) -> Messages:
        others = {host: message for host, message in messages.items() if host != self.STARTER}
        if any(message["do"] == "prepare" for message in others.values()):
            self._agents = self._connect()
        answers = self._agents.ask(others, timeout_s) if self._agents else {}
        return answers | self._starter.ask(
            {host: messages[host] for host in messages.keys() - others.keys()}, timeout_s
        )

    def close(self) -> None:
        self._starter.close()


class Relay:
    """A process tree of its own, which passes messages on to the agents. The message "connect" puts one on a host."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self._line = Line()
        self._greeting: Message | None = None
        self._process = Supervised(talk_on=self._line)
        try:
            self._process.start(argv, env, self._process.scratch, {})
        except BaseException:
            self.close()
            raise

    def wait_until_ready(self, timeout_s: float) -> Message:
        if self._greeting is None:
            self._greeting = self._receive(timeout_s)
        return self._greeting

    def ask(self, messages: Messages, timeout_s: float) -> Messages:
        if not messages:
            return {}
        self.wait_until_ready(_RELAY_S)
        return self._receive(timeout_s + _RELAY_S, {"messages": messages, "timeout_s": timeout_s})

    def _receive(self, timeout_s: float, after: Message | None = None) -> Message:
        try:
            if after:
                self._line.send(after)
            answer: Message | None = self._line.receive(timeout_s)
        except ProcessError as error:
            last_words = read_tail(self._process.output_path).strip().splitlines()
            raise ProcessError(shortened(last_words[-1], 300) if last_words else str(error)) from error
        if answer is None:
            raise ProcessError(f"no answer in {timeout_s:.1f} s")
        return answer

    def close(self) -> None:
        self._process.close()
        self._line.close()


def serve(start: Callable[[], tuple[Message, Callable[[Messages, float], Messages]]]) -> None:
    """A relay's main loop. `start` returns its greeting and its `ask`. Whatever else prints goes to stderr."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    greeting, ask = start()
    print(json.dumps(greeting), file=answers, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(ask(request["messages"], request["timeout_s"])), file=answers, flush=True)
