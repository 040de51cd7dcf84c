"""The relay of the direct engine. It holds this host's agent, and the pipes to the others."""

import functools
import os
from typing import TYPE_CHECKING

from launchcheck.agent.agent import Agent
from launchcheck.engines.connection import Messages, serve

if TYPE_CHECKING:
    from launchcheck.engines.direct.pipes import Pipes


@functools.cache
def _pipes() -> "Pipes":
    from launchcheck.engines.direct.pipes import Pipes

    return Pipes()


def main() -> None:
    os.environ["TMPDIR"] = os.getcwd()
    agent = Agent()
    far: set[str] = set()

    def ask(messages: Messages, timeout_s: float) -> Messages:
        far.update(host for host, message in messages.items() if message["do"] == "connect")
        abroad = {host: message for host, message in messages.items() if host in far}
        pending = _pipes().ask(abroad, timeout_s) if abroad else None
        answers = {host: agent.handle(message) for host, message in messages.items() if host not in far}
        return answers | (pending.result() if pending else {})

    serve(lambda: ({}, ask))
