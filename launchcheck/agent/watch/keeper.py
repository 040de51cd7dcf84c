"""A watched job's parent. It passes signals on, and ends as the job has ended. It prints nothing and judges nothing."""

import contextlib
import json
import os
import resource
import select
import signal
import socket
import sys
import time
from typing import List, NoReturn, Optional, Tuple

from launchcheck.agent.process.leftovers import descendants
from launchcheck.probe.door import knock, read_door

EVERY_SIGNAL = set(range(1, signal.NSIG)) - {32, 33}  # the C library keeps those two
STOP = b"stop\n"
_STALLED = 124
_FROM_A_TERMINAL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_ASK_TO_END = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_GRACE_S, _LAST_REPORT_S, _MOST_KNOCKS = 10.0, 15.0, 20
_PR_SET_CHILD_SUBREAPER = 36


def _remove(folder: str) -> None:
    for below, _, names in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            for name in names:
                os.unlink(os.path.join(below, name))
            os.rmdir(below)


def _start_witness(folder: str) -> Tuple[int, socket.socket]:
    """A second process in the job's group. A signal that it gets too was sent to all, and has reached the job already."""
    near, far = socket.socketpair()
    pid = os.fork()
    if pid:
        far.close()
        near.settimeout(1)
        return pid, near
    near.close()
    with contextlib.suppress(OSError):
        for number in iter(lambda: far.recv(1), b""):
            far.send(b"y" if signal.sigtimedwait(number, 0.1) else b"n")
    _remove(folder)  # the keeper was killed
    os._exit(0)


class _Keeper:
    def __init__(self, job: int, watcher: int, folder: str) -> None:
        self._job, self._watcher, self._folder = job, watcher, folder
        self._witness_pid, self._witness = _start_witness(folder)
        self._line: Optional[socket.socket] = None
        self._knocks = 0
        self._was_asked_to_end = self._was_asked_to_pause = False

    def keep(self) -> int:
        """The job's exit status, which is negative for a signal."""
        is_paused = False
        while True:
            pid, status = os.waitpid(self._job, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            is_paused = os.WIFSTOPPED(status) if pid else is_paused
            got = signal.sigtimedwait(EVERY_SIGNAL, 0 if pid else 0.5)
            if got and got.si_signo != signal.SIGCHLD:
                self._pass_on(got.si_signo)
            if is_paused and self._was_asked_to_pause:
                self._pause()
            if not got and self._is_told_to_stop():
                self._stop_the_job()
                return _STALLED

    def _pass_on(self, number: int) -> None:
        self._was_asked_to_end |= number in _ASK_TO_END
        if number in (*_FROM_A_TERMINAL, signal.SIGCONT):
            self._was_asked_to_pause = number != signal.SIGCONT
        has_it = False
        with contextlib.suppress(OSError):
            self._witness.send(bytes([number]), socket.MSG_NOSIGNAL)
            has_it = self._witness.recv(1) == b"y" and os.getpgid(self._job) == os.getpgrp()
        if not has_it:
            with contextlib.suppress(OSError):
                os.kill(self._job, number)

    def _pause(self) -> None:
        """After Ctrl-Z, the shell must see its own child stop."""
        self._was_asked_to_pause = False
        os.kill(os.getpid(), signal.SIGSTOP)

    def _connected(self) -> Optional[socket.socket]:
        if self._line is None and self._knocks < _MOST_KNOCKS:
            self._knocks += 1
            with contextlib.suppress(OSError):
                self._line = knock(read_door(self._folder))
                if self._line:
                    self._line.send(b'{"keeper": "here"}\n', socket.MSG_NOSIGNAL)
        return self._line

    def _is_told_to_stop(self) -> bool:
        line = self._connected()
        with contextlib.suppress(OSError):
            return line is not None and line.recv(len(STOP)) == STOP and read_door(self._folder)["may_stop"]
        return False

    def _processes(self) -> List[int]:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                continue
        return [pid for pid in descendants() if pid not in (self._watcher, self._witness_pid)]

    def _signal_all(self, number: int) -> None:
        for pid in self._processes():
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def _stop_the_job(self) -> None:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that a rank whose launcher has gone is still found
        for numbers in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
            for number in numbers:
                self._signal_all(number)
            deadline = time.monotonic() + _GRACE_S
            while self._processes() and time.monotonic() < deadline:
                time.sleep(0.1)

    def close(self, status: int) -> None:
        """Lets the watcher have its last word first. A job that was told to end has not failed by itself."""
        with contextlib.suppress(OSError):
            while not self._connected() and self._watcher and self._knocks < _MOST_KNOCKS:
                time.sleep(0.1)
            if self._line:
                said = {"keeper": "ended", "status": status, "on_request": self._was_asked_to_end}
                self._line.send(json.dumps(said).encode() + b"\n", socket.MSG_NOSIGNAL)
                select.select([self._line], [], [], _LAST_REPORT_S)
        for pid in filter(None, (self._watcher, self._witness_pid)):
            with contextlib.suppress(OSError):
                if not os.waitpid(pid, os.WNOHANG)[0]:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
        _remove(self._folder)


def keep(job: int, watcher: int, folder: str) -> NoReturn:
    """Every signal must be blocked already. `watcher` is 0 where another copy of launchcheck has it."""
    nothing = os.open(os.devnull, os.O_RDWR)  # only the job may hold its pipes open
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor > 2:
                os.close(descriptor)
    keeper = _Keeper(job, watcher, folder)
    status = keeper.keep()
    keeper.close(status)
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    os._exit(status if status >= 0 else 128 - status)


def main() -> None:
    keep(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
