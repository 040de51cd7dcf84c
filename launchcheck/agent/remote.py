"""The agent at the far end of ssh or srun. Both ends send an empty line every second, since a dropped link closes nothing."""

import json
import os
import queue
import signal
import sys
import threading
import time

from launchcheck.agent.agent import Agent

BEAT_S = 1.0
SILENCE_S = 10.0


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    lines: queue.Queue[bytes] = queue.Queue()
    writing = threading.Lock()
    heard = [time.monotonic()]

    def say(text: str) -> None:
        with writing:
            print(text, file=answers, flush=True)

    def listen() -> None:
        for line in sys.stdin.buffer:
            heard[0] = time.monotonic()
            lines.put(line)
        lines.put(b"")

    def beat() -> None:
        try:
            while time.monotonic() < heard[0] + SILENCE_S:
                say("")
                time.sleep(BEAT_S)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    def end(*_: object) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        sys.exit()

    agent = Agent()
    signal.alarm(0)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, end)
    try:
        for work in (listen, beat):
            threading.Thread(target=work, daemon=True).start()
        for line in filter(bytes.strip, iter(lines.get, b"")):
            say(json.dumps(agent.handle(json.loads(line))))
    except Exception as error:
        print(f"the agent failed: {error!r}", file=sys.stderr, flush=True)
    finally:
        agent.close()
        os._exit(0)
