"""The agent: the same object whether an engine holds it in a Ray actor or behind a pipe."""

import os
import socket
from contextlib import ExitStack, closing
from typing import Any, Dict, Optional

from launchcheck.agent.process.supervised import ProcessError, Supervised, current_limits, read_tail
from launchcheck.agent.trial.rehearsal import RunningRehearsal
from launchcheck.agent.trial.running import RunningTrial
from launchcheck.model.codec import decode, encode
from launchcheck.model.trial import RankEnvironment, TrialSpec

Message = Dict[str, Any]


class Agent:
    """The method `do_x` answers the message {"do": "x", …}. Each returns soon, so that whoever asks keeps the clock."""

    def __init__(self) -> None:
        self._trial: Optional[RunningTrial] = None
        self._listeners = ExitStack()
        self._helper: Optional[Supervised] = None

    def handle(self, message: Message) -> Message:
        arguments = dict(message)
        try:
            return getattr(self, "do_" + arguments.pop("do"))(**arguments) or {}
        except (OSError, ProcessError) as error:
            self.do_end()
            return {"error": str(error)}

    def close(self) -> None:
        self.do_end()
        self.do_hang_up()
        self.do_dismiss()

    def do_greet(self) -> Message:
        """What a process that is started this way inherits."""
        return {"env": dict(os.environ), "limits": current_limits()}

    def do_facts(self, env: Dict[str, str], timeout_s: float) -> Message:
        from launchcheck.agent.host.facts import read_facts
        from launchcheck.agent.host.nvml_reading import NvmlReading, nvml_share_s

        return {"facts": encode(read_facts(NvmlReading(env, nvml_share_s(timeout_s))))}

    def do_look_up(self, paths: Dict[str, bool], master: str) -> Message:
        """`paths` says of each whether its digest is wanted."""
        from launchcheck.agent.host.network import resolve
        from launchcheck.agent.host.paths import path_states

        return {
            "paths": encode(path_states(paths)),
            "own": resolve(socket.gethostname()),
            "master": master and resolve(master),
        }

    def do_listen(self, token: str, host: str, port: int = 0) -> Message:
        from launchcheck.agent.host.connectivity import Listener

        try:
            return {"port": self._listeners.enter_context(closing(Listener(token, host, port))).port}
        except OSError:
            return {"port": None}

    def do_call(self, **arguments: Any) -> Message:
        from launchcheck.agent.host.connectivity import call_all

        return call_all(**arguments)

    def do_pull(self, **arguments: Any) -> Message:
        from launchcheck.agent.host.connectivity import pull

        return {"gbps": pull(**arguments)}

    def do_knock(self, names: Any) -> Message:
        from concurrent.futures import ThreadPoolExecutor

        from launchcheck.agent.host.connectivity import knock

        with ThreadPoolExecutor(len(names)) as pool:
            return {"answered": list(pool.map(knock, names))}

    def do_hang_up(self) -> None:
        self._listeners.close()

    def do_free_port(self) -> Message:
        with socket.socket() as spare:
            spare.bind(("", 0))
            return {"port": spare.getsockname()[1]}

    def do_employ(self, argv: Any, env: Dict[str, str]) -> None:
        """Starts a helper, such as a node of Ray's, that lives no longer than the agent."""
        self._helper = Supervised()
        self._helper.start(argv, env, self._helper.scratch, {})

    def do_look_at_helper(self) -> Message:
        if self._helper is None or self._helper.exit_status(0) is None:
            return {}
        return {"error": "".join(read_tail(self._helper.output_path).strip().splitlines()[-1:]) or "it ended"}

    def do_dismiss(self) -> None:
        if self._helper is not None:
            self._helper.close()
        self._helper = None

    def do_prepare(self, spec: Message, setting: Message, scratch_name: Optional[str]) -> None:
        kind = RunningRehearsal if spec["purpose"] == "rehearsal" else RunningTrial
        self._trial = kind(decode(TrialSpec, spec), decode(RankEnvironment, setting), scratch_name)

    def do_start(self) -> None:
        self._running().start()

    def do_poll(self) -> Message:
        return {"progress": encode(self._running().poll(0.1))}

    def do_result(self, timed_out: bool) -> Message:
        return {"trial": encode(self._running().result(timed_out))}

    def do_end(self) -> None:
        if self._trial is not None:
            self._trial.close()
        self._trial = None

    def _running(self) -> RunningTrial:
        if self._trial is None:
            raise ProcessError("the agent lost the trial")
        return self._trial
