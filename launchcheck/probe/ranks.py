"""Starts the probe's ranks. Each is the child of a process that records its exit status."""

import contextlib
import glob
import json
import os
import signal
import sys
import time
from typing import Any, Dict, List, NoReturn, Optional, Tuple

from .journal import SHARED, Journal, flush_output, register_process
from .stages import Probe, import_torch

RANK_VARIABLES = ("HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "SLURM_PROCID")
_SIZE_VARIABLES = {
    "HOROVOD_RANK": "HOROVOD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
}


def main(arguments: List[str], scratch: str, adds_script_folder: bool) -> NoReturn:
    """`task` is one task of a real launcher, `rank N` is one rank, and any other mode forks all of this host's ranks."""
    config = _read_config(scratch)
    if arguments[0] == "task":
        _run_task(config, scratch)
    if adds_script_folder and config["search_path"] is not None:
        sys.path.insert(2, config["search_path"])  # after the standard library, which start.py has put first
    if arguments[0] == "rank":
        _run_rank(config, scratch, int(arguments[1]))
    _fork_ranks(config, scratch)


def _read_config(scratch: str) -> Any:
    with open(os.path.join(scratch, "config.json"), encoding="utf-8") as file:
        return json.load(file)


def _end_with_the_trial(scratch: str, children: Dict[int, int]) -> None:
    """The supervisor cannot kill what Slurm or sshd started, so these processes exit when config.json is removed."""

    def exit_if_over(_number: int, _frame: Any) -> None:
        if not os.path.exists(os.path.join(scratch, "config.json")):
            for pid in children:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            os._exit(0)

    signal.signal(signal.SIGALRM, exit_if_over)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)


def _run_rank(config: Dict[str, Any], scratch: str, rank: int) -> NoReturn:
    status = 1
    try:
        journal = Journal(scratch, str(rank))
        journal.adopt_process()
        status = 0 if Probe(config, scratch, rank, journal).run() else 1
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else 1
    finally:
        flush_output()
        os._exit(status)  # a normal exit with torch loaded takes longer than the whole probe


def _exec_rank(config: Dict[str, Any], scratch: str, rank: int) -> NoReturn:
    """Runs the rank in a new interpreter."""
    try:
        journal = Journal(scratch, str(rank))
        journal.adopt_process()
        journal.write("begin", stage="start")
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # until the handler is set, a request for the stack would kill it
        start = os.path.join(scratch, __package__ or "", "start.py")
        os.execv(sys.executable, [sys.executable, *config["python_flags"], start, "rank", str(rank)])
    except OSError as error:
        os.write(2, f"{sys.executable}: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def _fork_ranks(config: Dict[str, Any], scratch: str) -> NoReturn:
    """Imports torch once and forks. Do not call torch here: most calls break CUDA in the children."""
    shared = Journal(scratch, SHARED)
    shared.adopt_process()
    can_fork = not (_hook_reads_the_rank() or _has_loaded_cuda())
    if can_fork and "import" in config["stages"]:
        shared.write("begin", stage="import")
        try:
            import_torch()
        except Exception as error:
            if "torch" in config["required"]:
                shared.fail(error)
                os._exit(1)
            # Forked ranks would inherit a half-imported torch. Forking is safe only if torch is not installed.
            can_fork = getattr(error.__cause__, "name", None) == "torch"
    children = {}
    flush_output()
    for rank in config["ranks"]:
        pid = os.fork()
        if pid == 0:
            os.environ.update(rank["env"])
            if can_fork:
                _run_rank(config, scratch, rank["rank"])
            else:
                _exec_rank(config, scratch, rank["rank"])
        register_process(scratch, pid)
        children[pid] = rank["rank"]
    _record_exits(children, scratch)
    os._exit(0)


def _hook_reads_the_rank() -> bool:
    """A start-up hook that acts on the rank (to pick a GPU, say) has to run again in each one."""
    for name in ("sitecustomize", "usercustomize"):
        path = getattr(sys.modules.get(name), "__file__", None)
        with contextlib.suppress(OSError), open(path or os.devnull, "rb") as source:
            if b"RANK" in source.read():
                return True
    return False


def _has_loaded_cuda() -> bool:
    """A start-up hook or a preloaded library may have started CUDA, which does not survive a fork."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        return b"/libcuda.so" in maps.read()
    return False


def _run_task(config: Dict[str, Any], scratch: str) -> NoReturn:
    """Started by the launcher in place of the program. The rank runs as a child, as it would under a wrapper script."""
    variable = _rank_variable(config["inherited"])
    if variable is None:
        sys.exit("launchcheck's probe found no rank variable")
    rank = int(os.environ[variable])
    scratch, config = _find_scratch(scratch, rank)
    size = os.environ.get(_SIZE_VARIABLES.get(variable, ""), str(config["size"]))
    if size != str(config["size"]):
        _report_misplaced(scratch, f"it starts {size} ranks, and {config['size']} were planned")
    own = next(each["env"] for each in config["ranks"] if each["rank"] == rank)
    os.environ.update({name: own[name] for name in config["task_variables"] if name in own}, TMPDIR=scratch)
    pid = os.fork()
    if pid == 0:
        _exec_rank(config, scratch, rank)
    register_process(scratch, pid)
    _record_exits({pid: rank}, scratch)
    while True:  # until the trial ends: a task that leaves early can make the launcher kill the other ranks
        signal.pause()


def _find_scratch(scratch: str, rank: int) -> Tuple[str, Dict[str, Any]]:
    """The scratch folder whose config lists this rank, and that config.

    Hosts that share /tmp each have a folder, named like the launcher's with a suffix. While Ray is still starting, no
    config lists any rank, and the task waits.
    """
    while True:
        has_ranks = bool(_read_config(scratch)["ranks"])
        for folder in (scratch, *glob.glob(glob.escape(scratch) + "-*")):
            with contextlib.suppress(FileNotFoundError):
                if os.lstat(folder).st_uid != os.getuid():
                    continue
                config = _read_config(folder)
                if any(each["rank"] == rank for each in config["ranks"]):
                    return folder, config
                if config["ranks"]:
                    has_ranks = True
        if has_ranks:
            _report_misplaced(scratch, f"it puts rank {rank} on {os.uname().nodename}, where that was not planned")
        time.sleep(0.02)


def _report_misplaced(scratch: str, how: str) -> NoReturn:
    """The launcher did not do what the plan predicted. The agent ends the trial when it sees this file."""
    with open(os.path.join(scratch, "misplaced"), "a", encoding="utf-8") as file:
        file.write(how + "\n")
    sys.exit(f"launchcheck's probe was started in another layout: {how}")


def _rank_variable(inherited: Dict[str, str]) -> Optional[str]:
    """Prefers a variable that this launcher set to one that an outer launcher left behind."""
    present = [name for name in RANK_VARIABLES if name in os.environ]
    names = [name for name in present if os.environ[name] != inherited.get(name)] or present
    return names[0] if names else None


def _record_exits(children: Dict[int, int], scratch: str) -> None:
    _end_with_the_trial(scratch, children)
    while children:
        pid, status = os.wait()
        if pid in children:
            exit_status = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            Journal(scratch, str(children.pop(pid))).write("exit", status=exit_status)
