"""The agent: the same object whether an engine holds it in a Ray actor, behind a pipe or in its own process."""

import errno
import os
import socket
from contextlib import ExitStack, closing
from typing import Any, Callable, Dict, Optional

from launchcheck.agent.host.network import reserved_port, resolve
from launchcheck.agent.host.paths import path_states
from launchcheck.agent.process.supervised import Supervised, current_limits, read_tail
from launchcheck.agent.trial.burn import RunningBurn
from launchcheck.agent.trial.rehearsal import RunningRehearsal
from launchcheck.agent.trial.running import RunningTrial
from launchcheck.model import messages
from launchcheck.model.enums import Purpose
from launchcheck.model.errors import ProcessError
from launchcheck.model.files import HOST_FILES
from launchcheck.model.messages import Done, Failed, Message, Packed, pack, unpack
from launchcheck.model.node import NodeFacts

_LONGEST_POLL_S = 5.0
_KINDS_OF_TRIAL = {Purpose.REHEARSAL: RunningRehearsal, Purpose.BURN: RunningBurn}


class Agent:
    """It answers each message soon, so that whoever asks keeps the clock. What one host alone never needs is loaded late."""

    def __init__(self) -> None:
        self._trial: Optional[RunningTrial] = None
        self._listeners = ExitStack()
        self._store_port = ExitStack()
        self._helper: Optional[Supervised] = None
        self._handlers: Dict[type, Callable[[Any], object]] = {
            messages.Greet: lambda _: messages.Greeting(
                dict(os.environ), current_limits(), os.path.realpath("/proc/self/cwd")
            ),
            messages.ReadFacts: _read_facts,
            messages.LookUp: _look_up,
            messages.AskPython: _ask_python,
            messages.TryOutputs: _try_outputs,
            messages.LeaveMarks: self._leave_marks,
            messages.StatFile: lambda message: HOST_FILES.info(message.path),
            messages.ReadFile: _read_file,
            messages.ListFolder: lambda message: messages.Names(HOST_FILES.names_in(message.path)),
            messages.MatchFiles: lambda message: messages.Names(HOST_FILES.matching(message.pattern, message.most)),
            messages.ResolvePath: lambda message: messages.Names((HOST_FILES.realpath(message.path),)),
            messages.Listen: self._listen,
            messages.Call: _call,
            messages.MeasureStream: _measure_stream,
            messages.Ping: _ping,
            messages.StopListening: lambda _: self._listeners.close(),
            messages.StartHelper: self._start_helper,
            messages.CheckHelper: lambda _: self._check_helper(),
            messages.StopHelper: lambda _: self._stop_helper(),
            messages.FindFreePort: lambda _: self._reserve_port(),
            messages.Prepare: self._prepare,
            messages.Start: lambda _: self._running().start(),
            messages.Poll: lambda message: self._running().poll(min(message.wait_s, _LONGEST_POLL_S)),
            messages.Collect: lambda message: self._running().result(message.timed_out),
            messages.End: lambda _: self._end_trial_and_free_its_port(),
        }

    def handle(self, message: Message[Any]) -> object:
        try:
            return self._handlers[type(message)](message) or Done()
        except (OSError, ProcessError) as error:
            self._end_trial()
            return Failed(str(error))

    def handle_packed(self, packed: Packed) -> Packed:
        return pack(self.handle(unpack(packed)))

    def close(self) -> None:
        self._end_trial_and_free_its_port()
        self._listeners.close()
        self._stop_helper()

    def _listen(self, message: messages.Listen) -> messages.PortNumber:
        from launchcheck.agent.host.connectivity import Listener

        try:
            listener = Listener(message.token, message.host, message.port)
        except OSError:
            return messages.PortNumber(None)
        self._listeners.enter_context(closing(listener))
        return messages.PortNumber(listener.port)

    def _leave_marks(self, message: messages.LeaveMarks) -> messages.Marks:
        from launchcheck.agent.host.storage import leave_marks

        return messages.Marks(leave_marks(message.paths, self._listeners))

    def _start_helper(self, message: messages.StartHelper) -> None:
        self._helper = Supervised()
        self._helper.start(message.argv, message.env, self._helper.scratch, {})

    def _check_helper(self) -> Optional[Failed]:
        if self._helper is None or self._helper.exit_status(0) is None:
            return None
        lines = read_tail(self._helper.output_path).strip().splitlines()
        return Failed(lines[-1] if lines else "it ended")

    def _stop_helper(self) -> None:
        if self._helper is not None:
            self._helper.close()
        self._helper = None

    def _reserve_port(self) -> messages.PortNumber:
        return messages.PortNumber(self._store_port.enter_context(reserved_port()))

    def _prepare(self, message: messages.Prepare) -> None:
        self._end_trial()
        kind = _KINDS_OF_TRIAL.get(message.spec.purpose, RunningTrial)
        self._trial = kind(message.spec, message.environment, message.scratch_name)

    def _running(self) -> RunningTrial:
        if self._trial is None:
            raise ProcessError("the agent lost the trial")
        return self._trial

    def _end_trial(self) -> None:
        if self._trial is not None:
            self._trial.close()
        self._trial = None

    def _end_trial_and_free_its_port(self) -> None:
        self._end_trial()
        self._store_port.close()


def _read_facts(message: messages.ReadFacts) -> NodeFacts:
    from launchcheck.agent.host.facts import read_facts
    from launchcheck.agent.host.nvml_reading import NvmlReading, nvml_share_s

    return read_facts(message.env, NvmlReading(message.env, nvml_share_s(message.timeout_s)))


def _look_up(message: messages.LookUp) -> messages.LookedUp:
    master_address = resolve(message.master) if message.master else ""
    return messages.LookedUp(path_states(message.paths), resolve(socket.gethostname()), master_address)


def _ask_python(message: messages.AskPython) -> object:
    from launchcheck.agent.process.asking import ask_python

    return ask_python(message)


def _try_outputs(message: messages.TryOutputs) -> messages.Outputs:
    from launchcheck.agent.host.storage import output_states

    return messages.Outputs(output_states(message.paths, may_write=True))


def _read_file(message: messages.ReadFile) -> messages.Content:
    import base64

    try:
        return messages.Content(base64.b64encode(HOST_FILES.read(message.path, message.most_bytes)).decode())
    except OSError as error:
        return messages.Content(errno=error.errno or errno.EIO)


def _call(message: messages.Call) -> messages.Called:
    from launchcheck.agent.host.connectivity import call_all

    return call_all(message)


def _measure_stream(message: messages.MeasureStream) -> messages.Throughput:
    from launchcheck.agent.host.connectivity import stream_gbps

    return messages.Throughput(stream_gbps(message.token, message.source))


def _ping(message: messages.Ping) -> messages.HostsUp:
    from launchcheck.agent.host.connectivity import hosts_up

    return messages.HostsUp(hosts_up(message.names))
