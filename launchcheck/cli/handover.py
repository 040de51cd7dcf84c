"""Becomes the job, as if launchcheck had not been there."""

import errno
import os
import shutil
import signal
from collections.abc import Mapping, Sequence

from launchcheck.cli.streams import say

_OTHER_SHELLS = ("dash", "zsh", "fish", "tcsh")


def original_environment(pid: int | str = "self") -> dict[str, str]:
    """As the kernel passed it. Python may have added LC_CTYPE since, and a start-up hook anything."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environ)
    return {name: value for name, equals, value in entries if name and equals}


def _names_launchcheck(env: Mapping[str, str]) -> bool:
    """bash and zsh put the command that they run in `_`."""
    return os.path.basename(env.get("_", "")) == "launchcheck"


def _is_started_by_bash(env: Mapping[str, str]) -> bool:
    """bash starts a command otherwise than execvp does, by which env, nohup and srun go."""
    try:
        parent = os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe"))
    except OSError:  # it is another user's, as slurmstepd is
        parent = ""
    return (_names_launchcheck(env) or "_" not in env) and parent not in _OTHER_SHELLS  # bash's exec sets no `_`


def _find(word: str, env: Mapping[str, str]) -> str | None:
    folders = os.get_exec_path(env)
    if _is_started_by_bash(env):
        folders = [os.path.expanduser(folder) for folder in folders]
    return shutil.which(word, path=os.pathsep.join(folders))


def command_exists(word: str) -> bool:
    return bool(word) and _find(word, os.environ) is not None


def become(argv: Sequence[str], added: Mapping[str, str] | None = None, env: Mapping[str, str] | None = None) -> int:
    """Returns only when the command cannot be run, with the status that a shell gives."""
    env = {**(original_environment() if env is None else env), **(added or {})}
    path, is_bash = _find(argv[0], env) or argv[0], _is_started_by_bash(env)
    if _names_launchcheck(env):
        env["_"] = path
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these two, and that would outlive exec
        signal.signal(number, signal.SIG_DFL)
    try:
        try:
            os.execvpe((path if is_bash else argv[0]) or "/", list(argv), env)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script with no #! line: bash runs that itself, and all others give it to sh.
            shell = "/bin/bash" if is_bash and os.path.exists("/bin/bash") else "/bin/sh"
            os.execve(shell, [os.path.basename(shell), path, *argv[1:]], env)
    except FileNotFoundError:
        say(
            f"{argv[0]}: "
            + ("the interpreter on its #! line is missing" if command_exists(argv[0]) else "command not found")
        )
        return 127
    except OSError as error:
        say(f"{argv[0]}: {error.strerror}")
        return 126
