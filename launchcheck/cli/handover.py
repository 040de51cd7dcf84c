"""Becomes the job, as if launchcheck had not been there."""

import errno
import os
import shutil
import signal
from collections.abc import Mapping, Sequence

from launchcheck.cli.streams import say


def original_environment(pid: int | str = "self") -> dict[str, str]:
    """As the kernel passed it. Python may have added LC_CTYPE since, and a start-up hook anything."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environ)
    return {name: value for name, equals, value in entries if name and equals}


def command_exists(word: str) -> bool:
    return bool(word) and shutil.which(word) is not None


def become(argv: Sequence[str], added: Mapping[str, str] | None = None, env: Mapping[str, str] | None = None) -> int:
    """Returns only when the command cannot be run, with the status that a shell gives."""
    env = {**(original_environment() if env is None else env), **(added or {})}
    if os.path.basename(env.get("_", "")) == "launchcheck":  # a shell puts the command that it runs there
        env["_"] = shutil.which(argv[0]) or argv[0]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these two, and that would outlive exec
        signal.signal(number, signal.SIG_DFL)
    try:
        try:
            os.execvpe(argv[0] or "/", list(argv), env)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["sh", shutil.which(argv[0]) or argv[0], *argv[1:]], env)  # a script with no #! line
    except FileNotFoundError:
        say(
            f"{argv[0]}: "
            + ("the interpreter on its #! line is missing" if command_exists(argv[0]) else "command not found")
        )
        return 127
    except OSError as error:
        say(f"{argv[0]}: {error.strerror}")
        return 126
