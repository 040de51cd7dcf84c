"""The relay of the direct engine. It holds this host's agent, and the pipes to the others."""

import os

from launchcheck.agent.agent import Agent
from launchcheck.agent.rounds import Request
from launchcheck.engines.direct.pipes import Pipes
from launchcheck.engines.relay import serve
from launchcheck.model.messages import Packed


def main() -> None:
    os.environ["TMPDIR"] = os.getcwd()
    agent, pipes = Agent(), Pipes()

    def deliver(request: Request) -> dict[str, Packed]:
        messages = request.messages
        far = {host: message for host, message in messages.items() if pipes.carries(host, message)}
        pipes.send(far)  # first, so that the other hosts work while this one does
        replies = {host: agent.handle_packed(message) for host, message in messages.items() if host not in far}
        return replies | pipes.receive(far, request.timeout_s)

    serve(lambda: ("", deliver))
