"""The agent at the far end of ssh or srun. It ends, with all that it started, when the pipe closes or falls silent."""

import os
import queue
import signal
import sys
import threading
from typing import Optional

from launchcheck.agent.agent import Agent
from launchcheck.agent.channel import HEARTBEAT_S, LONGEST_SILENCE_S, Channel
from launchcheck.model.errors import ProcessError
from launchcheck.model.messages import Greet, Packed, pack

_LONGEST_SEND_S = 60.0  # the near end may be busy with its own host


def _listen(channel: Channel, requests: "queue.Queue[Optional[Packed]]") -> None:
    """Runs in a thread, so that the heartbeat goes on while the agent works."""
    try:
        while channel.silent_s < LONGEST_SILENCE_S:
            request = channel.receive(HEARTBEAT_S)
            channel.send_heartbeat()
            if request is not None:
                requests.put(request)
        os.kill(os.getpid(), signal.SIGTERM)
    except ProcessError:
        requests.put(None)


def _exit(*_: object) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # a second one must not cut the clean-up short
    sys.exit()


def main() -> None:
    channel, agent = Channel.standard_streams(), Agent()
    requests: queue.Queue[Optional[Packed]] = queue.Queue()
    signal.alarm(0)  # set by the code that unpacked this
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _exit)
    try:
        threading.Thread(target=_listen, args=(channel, requests), daemon=True).start()
        channel.send(pack(agent.handle(Greet())))
        for request in iter(requests.get, None):
            channel.send(agent.handle_packed(request), _LONGEST_SEND_S)
    except Exception as error:
        print(f"the agent failed: {error!r}", file=sys.stderr, flush=True)
    finally:
        agent.close()
        os._exit(0)
