"""The two descriptors that a script's shell inherits: the hook's file, and the way back to launchcheck's stderr.

The file lives in memory and has no name. So it lasts as long as any part of the script does, and nothing is left of it.
After its shell text come launchcheck's notes, each a comment line.
"""

import fcntl
import json
import os
import re
import shlex
import shutil
import stat
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from launchcheck.agent.bundle import own_python
from launchcheck.model.codec import decode, encode
from launchcheck.model.plan import ScriptRun
from launchcheck.plan import wrappers
from launchcheck.plan.launchers import table as launchers

# How the check tells the gate what to do. Any other status starts the launch.
STOP, HOOK, WATCH, HELPER = 71, 72, 73, 74
_PYTHONS = ("python", "python3", *(f"python3.{minor}" for minor in range(6, 17)))
_NAMES = (*_PYTHONS, *sorted(launchers.COMMAND_NAMES), *sorted(wrappers.COMMAND_NAMES), "bash")
_FIRST_DESCRIPTOR = 831  # far from those that scripts pick for themselves
FOR_LAUNCHCHECKS_PYTHON = ("LD_LIBRARY_PATH", "LD_PRELOAD")


@dataclass(frozen=True)
class Origin:
    """What each launch's check needs to know of the launchcheck in front of the script."""

    flags: dict[str, str]
    cwd: str
    pid: int  # the script's shell has the same
    script: ScriptRun
    reports: int = 0  # the descriptor


class HookFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.path = f"/proc/self/fd/{descriptor}"

    def note(self, kind: str, text: str = "") -> None:
        os.write(self.descriptor, f"#{kind} {text}\n".encode())

    def notes(self, kind: str) -> list[str]:
        with open(self.path, encoding="utf-8", errors="replace") as file:
            return [line.partition(" ")[2].rstrip("\n") for line in file if line.startswith(f"#{kind} ")]

    @property
    def origin(self) -> Origin:
        return decode(Origin, json.loads(self.notes("origin")[0]))


def _inheritable(descriptor: int) -> int:
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD, _FIRST_DESCRIPTOR)
    finally:
        os.close(descriptor)


def _way_to_stderr() -> int:
    """A daemon that the script starts inherits it. Were it a pipe's end, whoever reads that would wait for the daemon."""
    is_a_file = stat.S_ISREG(os.fstat(2).st_mode)
    return _inheritable(os.dup(2) if is_a_file else os.open("/proc/self/fd/2", os.O_PATH))


def open_reports(origin: Origin) -> int | None:
    """launchcheck's own stderr, so that no report lands in a log of the job's. None where it is out of reach."""
    try:
        if stat.S_ISREG(os.fstat(origin.reports).st_mode):
            return origin.reports
        descriptor = os.open(f"/proc/self/fd/{origin.reports}", os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError:
        return None
    os.set_blocking(descriptor, True)
    return descriptor


def install(flags: Mapping[str, str], script: ScriptRun, env: Mapping[str, str]) -> HookFile | None:
    """None where the gate cannot run, as under a low `ulimit -n` or a kernel that executes no file in memory."""
    bash = shutil.which("bash", path="/bin:/usr/bin:" + env.get("PATH", ""))
    if bash is None or "PATH" not in env or re.search("[$`]", env.get("BASH_ENV", "")):  # bash would expand that
        return None
    opened = []
    try:
        opened.append(reports := _way_to_stderr())
        opened.append(descriptor := _inheritable(os.memfd_create("launchcheck")))
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
        file = HookFile(descriptor)
        os.write(descriptor, os.fsencode(f"#!{bash} -p\n" + _text(file, reports, script, env)))
        file.note("origin", json.dumps(encode(Origin(dict(flags), os.getcwd(), os.getpid(), script, reports))))
        trial = [file.path, "--launchcheck-gate-works"]
        subprocess.run(trial, pass_fds=[descriptor], stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)  # fmt: skip
    except (OSError, subprocess.SubprocessError):
        for each in opened:
            os.close(each)
        return None
    return file


def needs_a_signal(script: ScriptRun) -> bool:
    """To end with its launch. A pipe hides the status, and the hook cannot tell an EXIT trap's commands from others."""
    return script.ends_with_its_launch and (script.launches[0].piped or script.traps_exit)


def _text(file: HookFile, reports: int, script: ScriptRun, env: Mapping[str, str]) -> str:
    def hashed(name: str) -> str:
        gate = f"/proc/self/fd/{'./' * _NAMES.index(name)}{file.descriptor}"
        return f"if builtin type -P {name}; then builtin hash -p {gate} {name} || builtin :; fi"

    own = env.get("BASH_ENV")
    quoted = shlex.quote(own or "")
    loader = [f"{name}={shlex.quote(env.get(name, ''))}" for name in FOR_LAUNCHCHECKS_PYTHON]
    launch_words = ["*python*", "*.py\\ *", "*.sh\\ *", "*\\ bash\\ *", *(f"*[\\ /]{name}\\ *" for name in launchers.COMMAND_NAMES)]  # fmt: skip
    words = {
        "FILE": str(file.descriptor),
        "REPORTS": str(reports),
        "NAMES": " ".join(_NAMES),
        "HASH_LAUNCHERS": "; ".join(map(hashed, _NAMES)),
        "NESTED_BY_PATH": " | ".join(f"*/{shlex.quote(name)}*" for name in script.nested_by_path) or "''",
        "RESTORE_BASH_ENV": "builtin unset BASH_ENV" if own is None else f"BASH_ENV={quoted}",
        "SOURCE_BASH_ENV": f"[[ ! -e {quoted} ]] || builtin . {quoted}" if own else "",
        "OWN_BASH_ENV": quoted,
        "OWN_BASH_ENV_ENTRY": "" if own is None else f"BASH_ENV={quoted}",
        # Any trap keeps `bash -c` from becoming its last command, so this one is set only where it is needed.
        "TRAP_FOR_THE_SIGNAL": "builtin trap __launchcheck_stop URG" if needs_a_signal(script) else "",
        "WRAPPERS": " | ".join(sorted(wrappers.COMMAND_NAMES)),
        "WORDS_OF_A_LAUNCH": " | ".join(launch_words),
        "CHECK": " ".join([*loader, shlex.join([*own_python("launchcheck.cli.gate"), str(file.descriptor)])]),
        "STOP": str(STOP),
        "HOOK": str(HOOK),
        "WATCH": str(WATCH),
        "HELPER": str(HELPER),
        "KEEP": " ".join([*loader, shlex.join([*own_python("launchcheck.cli.watch"), str(file.descriptor)])]),
    }
    with open(os.path.join(os.path.dirname(__file__), "hook.bash"), encoding="utf-8") as template:
        return re.sub(r"@([A-Z_]+)@", lambda match: words[match[1]], template.read())
