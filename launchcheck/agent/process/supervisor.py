"""A process that owns a scratch folder and a tree of processes, and removes both when its owner lets go or dies.

Its arguments are a socket's descriptor and the folder's name, if that matters. protocol.py has what it is told.
"""

import contextlib
import ctypes
import os
import resource
import signal
import socket
import stat
import sys
import time
from typing import Dict, List, NoReturn, Optional

from launchcheck.agent.channel import Channel
from launchcheck.agent.process.leftovers import SHM, Leftovers, descendants, registered_processes
from launchcheck.agent.process.protocol import Command, News
from launchcheck.agent.process.undo import run_undo
from launchcheck.model.errors import ProcessError

_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_BASE = 26  # Ray and Open MPI put Unix sockets in the folder, and those paths end at 107 bytes


def _make_named_scratch(name: str) -> str:
    """The same path on every host. Where hosts share /tmp, those that come later get a folder beside it."""
    path = os.path.join("/tmp", name)
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if os.lstat(path).st_uid != os.getuid():
            raise
        path += "-" + os.urandom(4).hex()
        os.mkdir(path, 0o700)
    return path


def _make_scratch() -> str:
    wanted = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
    is_a_supervisors = os.path.basename(wanted).startswith("lc-")
    bases = [wanted, "/tmp", SHM] if len(wanted) <= _LONGEST_BASE or is_a_supervisors else ["/tmp", SHM, wanted]
    problem = OSError("no folder for temporary files has room")
    for base in bases:
        path = os.path.join(base, "lc-" + os.urandom(4).hex())
        try:
            space = os.statvfs(base)
            if space.f_bavail * space.f_frsize >= 4 * 2**20:
                os.mkdir(path, 0o700)
                return path
        except OSError as error:
            problem = error
    raise problem


def _become(command: Command) -> NoReturn:
    try:
        output = os.open(command.output_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        for stream in command.redirected_streams:
            os.dup2(output, stream)
        for name, (soft, hard) in dict(command.limits, RLIMIT_CORE=(0, 0)).items():
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(getattr(resource, name), (soft, hard))
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        os.setpgid(0, 0)  # launchers signal their whole group
        os.chdir(command.cwd)
        os.execvpe(command.argv[0], command.argv, command.env)
    except OSError as error:
        os.write(2, f"{command.argv[0]}: {error.strerror}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def _reap(leftovers: Leftovers) -> Dict[int, int]:
    ended = {}
    with contextlib.suppress(ChildProcessError):
        for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
            ended[pid] = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    if ended:
        leftovers.claim(list(ended))
    return ended


def _signal_all(pids: List[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _is_traced() -> bool:
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        return b"TracerPid:\t0" not in status.read()
    return False


def _kill_descendants(leftovers: Leftovers) -> None:
    """Orphans come to us, so nothing escapes by `setsid`. A process stuck in a driver is given up after 10 s."""
    give_up = time.monotonic() + 10
    while time.monotonic() < give_up:
        alive = descendants()
        if not alive:
            break
        if not _is_traced():  # strace gives up on a stop that a kill overtakes
            _signal_all(alive, signal.SIGSTOP)
        leftovers.claim(alive)
        _signal_all(alive, signal.SIGKILL)
        time.sleep(0.005)
        _reap(leftovers)


def _clean_up(scratch: str, leftovers: Leftovers) -> None:
    leftovers.claim(registered_processes())
    _kill_descendants(leftovers)
    with contextlib.suppress(OSError):
        if run_undo(scratch):
            _kill_descendants(leftovers)
    leftovers.claim(registered_processes())  # again, for those that were forked meanwhile
    give_up = time.monotonic() + 1
    for path in (*leftovers.paths, scratch):
        _remove(path)
        while (
            os.path.isdir(path) and time.monotonic() < give_up
        ):  # a rank that is no child of ours wrote its last record meanwhile
            _remove(path)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        for name in os.listdir(path):
            _remove(os.path.join(path, name))
        os.rmdir(path)


def _serve(owner: Channel, scratch: str, stop: List[int], leftovers: Leftovers) -> None:
    """Until a signal comes, or the owner lets go, which raises ProcessError."""
    owner.send(News(scratch))
    child: Optional[int] = None
    while not stop:
        command = owner.receive(0.01)
        if command and child is None:
            child = os.fork()
            if child == 0:
                _become(Command(*command))
            for stream in (0, 1):  # the program's end of a pipe must be the only one
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        leftovers.watch()
        ended = _reap(leftovers)
        if child in ended:
            owner.send(News(exit_status=ended[child]))


def _fork_once_more() -> None:
    """A Ray worker that is ending kills its children. So the supervisor makes itself a grandchild."""
    with contextlib.suppress(OSError):
        if os.fork():
            os.closerange(0, int(sys.argv[1]) + 1)
            with contextlib.suppress(ChildProcessError):
                os.wait()
            os._exit(0)
        os.setsid()


def main() -> None:
    _fork_once_more()
    inherited = int(sys.argv[1])
    owner = Channel.over(socket.socket(fileno=os.dup(inherited)))  # the copy is closed on exec
    os.close(inherited)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    stop: List[int] = []
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: stop.append(received))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    leftovers = Leftovers()
    try:
        scratch = _make_named_scratch(sys.argv[2]) if sys.argv[2] else _make_scratch()
        os.chdir(scratch)  # where a supervisor above this one looks for it
    except OSError as error:
        owner.send(News(error=str(error)))
        return
    try:
        with contextlib.suppress(OSError, ProcessError):
            _serve(owner, scratch, stop, leftovers)
    finally:
        _clean_up(scratch, leftovers)
