"""The agent: the same object whether an engine holds it in a Ray actor or behind a pipe."""

import json
import os
import sys
from typing import Any, Callable, Dict, Optional

from launchcheck.model.codec import decode, encode
from launchcheck.model.trial import Setting, TrialSpec
from launchcheck.node.processes import ProcessError
from launchcheck.node.trial import RunningTrial

Message = Dict[str, Any]


class Agent:
    """Answers each message within a moment, so that whoever asks keeps control of the clock."""

    def __init__(self) -> None:
        self._trial: Optional[RunningTrial] = None

    def handle(self, message: Message) -> Message:
        try:
            if message["do"] == "start":
                self._trial = RunningTrial(decode(TrialSpec, message["spec"]), decode(Setting, message["setting"]))
            if self._trial is None:
                return {}
            if message["do"] == "stop":
                self._trial.stop()
            result = self._trial.poll(0.1)
            return {"stage": self._trial.stage, "trial": encode(result)}
        except (OSError, ProcessError) as error:
            self.close()
            return {"error": str(error)}

    def close(self) -> None:
        if self._trial is not None:
            self._trial.close()


def serve(connect: Callable[[], Callable[[Message], Message]]) -> None:
    """Answers JSON lines on stdin until it closes. Whatever else prints goes to stderr."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    handle = connect()
    for line in sys.stdin:
        print(json.dumps(handle(json.loads(line))), file=answers, flush=True)


def main() -> None:
    serve(lambda: Agent().handle)
