"""Runs trials on an agent, wherever it lives."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from launchcheck.model.codec import decode, encode
from launchcheck.model.trial import Setting, Trial, TrialSpec
from launchcheck.node.agent import Message
from launchcheck.node.processes import Kept, Line, ProcessError, read_tail

_ANSWER_S = 20.0  # an agent's longest silence is while it waits for killed ranks to go


class Connection(Protocol):
    def handle(self, message: Message) -> Message: ...

    def close(self) -> None: ...


class Piped:
    """An agent, or a relay to one, in a process tree of its own."""

    def __init__(self, argv: Sequence[str], env_for: Callable[[str], Mapping[str, str]], start_s: float) -> None:
        """`env_for` takes the scratch folder. Returns when the agent has answered, which it has `start_s` to do."""
        self._line = Line()
        self._kept = Kept(talk_on=self._line)
        try:
            self._kept.start(argv, env_for(self._kept.scratch), self._kept.scratch, {})
            self._ask({"do": "greet"}, start_s)
        except BaseException:
            self.close()
            raise

    def handle(self, message: Message) -> Message:
        return self._ask(message, _ANSWER_S)

    def _ask(self, message: Message, timeout_s: float) -> Message:
        try:
            self._line.send(message)
            answer: Message | None = self._line.receive(timeout_s)
        except ProcessError as error:
            last_words = read_tail(self._kept.output_path).strip().splitlines()
            raise ProcessError(last_words[-1][:300] if last_words else str(error)) from error
        if answer is None:
            raise ProcessError(f"no answer in {timeout_s:.1f} s")
        return answer

    def close(self) -> None:
        self._kept.close()
        self._line.close()


def run_trial(
    agent: Connection,
    spec: TrialSpec,
    setting: Setting,
    on_stage: Callable[[str], None],
    should_stop: Callable[[], bool],
) -> Trial:
    give_up = time.monotonic() + setting.timeout_s + _ANSWER_S
    answer = agent.handle({"do": "start", "spec": encode(spec), "setting": encode(setting)})
    while not answer.get("trial"):
        if "stage" not in answer or time.monotonic() > give_up:
            raise ProcessError(answer.get("error", "the agent lost the trial"))
        on_stage(answer["stage"])
        answer = agent.handle({"do": "stop" if should_stop() else "poll"})
    return decode(Trial, answer["trial"])
