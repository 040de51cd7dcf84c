"""`launchcheck --watch COMMAND`: starts the job with a watcher beside it, and becomes the keeper of both."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from launchcheck.agent.bundle import own_python
from launchcheck.agent.watch import keeper
from launchcheck.agent.watch.folder import make_folder
from launchcheck.agent.watch.variables import hook_variables
from launchcheck.cli.handover import become, original_environment
from launchcheck.cli.streams import prepare_streams, say
from launchcheck.model.codec import decode
from launchcheck.model.watch import Door


def run_watched(argv: Sequence[str], brief: Any, env: Mapping[str, str], reports: int | None = None) -> int:
    """Returns only where `become` would. `env` is the job's, and `reports` a descriptor to use in place of stderr."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, keeper.EVERY_SIGNAL)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it ignored, the job's status would be lost
    added, job, watcher, folder = {}, 0, 0, ""
    try:
        door = decode(Door, brief["door"])
        folder = make_folder(door, brief["shared_folder"])
        watcher = _start_watcher(brief, reports or 2) if door.is_own else 0
        job = os.fork()
        added = hook_variables(folder, env)
    except OSError as error:
        say(f"the job is not watched: {error}")
        if watcher:
            os.kill(watcher, signal.SIGKILL)
    if job:
        with contextlib.suppress(OSError):  # a new interpreter holds far less memory than this one
            os.execv(sys.executable, [*own_python(keeper.__name__), str(job), str(watcher), folder])
        keeper.keep(job, watcher, folder)
    signal.signal(signal.SIGCHLD, on_child)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return become(argv, added, env)


def _start_watcher(brief: object, reports: int) -> int:
    """It keeps every signal blocked, and of the job's streams only stderr."""
    with open(os.memfd_create("launchcheck"), "w+") as file:
        json.dump(brief, file)
        file.seek(0)
        streams: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, file.fileno(), 0)]
        streams += [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        streams += [(os.POSIX_SPAWN_DUP2, reports, 2)] * (reports != 2)
        return os.posix_spawn(sys.executable, own_python("launchcheck.cli.watcher"), os.environ, file_actions=streams, setsid=True)  # fmt: skip


def main() -> None:
    """A script's gate starts this in place of a launch that it has checked, and that is to be watched."""
    from launchcheck.hook.files import FOR_LAUNCHCHECKS_PYTHON, HookFile, open_reports

    file, argv = HookFile(int(sys.argv[1])), sys.argv[2:]
    noted = [json.loads(note) for note in file.notes(f"watch-{os.getpid()}")][-1]
    env = {name: value for name, value in original_environment().items() if name not in FOR_LAUNCHCHECKS_PYTHON}
    prepare_streams()
    origin = file.origin
    reports = open_reports(origin)
    for descriptor in (file.descriptor, origin.reports):
        with contextlib.suppress(OSError):
            os.set_inheritable(descriptor, False)
    sys.exit(run_watched(argv, noted["brief"], env | noted["loader"], reports))
