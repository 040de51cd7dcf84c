"""Takes the stacks of a running job's ranks on this host from outside, with py-spy. It pauses no process."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Dict, List, Optional, Sequence

from launchcheck.agent.host.files import read_text
from launchcheck.agent.watch.ras import ask_ras
from launchcheck.model.codec import decode, encode
from launchcheck.model.errors import InputError
from launchcheck.model.watch import Beat, HostLook, RankState, Spot
from launchcheck.probe.spots import spot_of

_RANK_VARIABLES = ("RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|horovodrun|/(accelerate|deepspeed|launchcheck)\0|deepspeed\.launcher|launchcheck\.|resource_tracker")  # fmt: skip
_GROUP_VARIABLES = ("MASTER_PORT", "HOROVOD_GLOO_RENDEZVOUS_PORT", "PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID")
_SIZE_VARIABLES = ("WORLD_SIZE", "HOROVOD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
LOOKING_S, _LOOKS = 5.0, 11
PIECE_MARK, _PIECE = "launchcheck-look", 800


def _status(pid: int) -> List[str]:
    """The state, the parent and so on."""
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split() or ["", "0"]


def is_stopped(pid: int) -> bool:
    return _status(pid)[0] in ("T", "t")


def _variables(pid: int) -> Dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in read_text(f"/proc/{pid}/environ").split("\0"))


def _rank(pid: int) -> Optional[int]:
    variables = _variables(pid)
    return next((int(variables[name]) for name in _RANK_VARIABLES if variables.get(name, "").isdecimal()), None)


def _parents() -> Dict[int, int]:
    return {int(name): int(_status(int(name))[1]) for name in os.listdir("/proc") if name.isdecimal()}


def _below(top: int, parents: Dict[int, int]) -> List[int]:
    found = [top]
    for pid in found:
        found.extend(child for child, parent in parents.items() if parent == pid)
    return found


def _ranks_among(pids: Sequence[int], parents: Dict[int, int]) -> Dict[int, int]:
    """By process. A data loader's worker has its parent's number. Ranks that a program spawns have none, and are counted."""
    programs = [
        pid
        for pid in sorted(pids)
        if re.search("libtorch|libmpi", read_text(f"/proc/{pid}/maps"))
        and not _LAUNCHER.search(read_text(f"/proc/{pid}/cmdline"))
        and re.search("python", read_text(f"/proc/{pid}/maps"))
    ]
    numbers = {pid: _rank(pid) for pid in programs}
    tops = [pid for pid in programs if parents[pid] not in numbers or numbers[parents[pid]] != numbers[pid]]
    if len(tops) == 1:
        spawned = [pid for pid in programs if parents[pid] == tops[0] and "spawn_main" in read_text(f"/proc/{pid}/cmdline")]  # fmt: skip
        return {pid: number for number, pid in enumerate(spawned)} if spawned else {tops[0]: numbers[tops[0]] or 0}
    return {pid: numbers[pid] or 0 for pid in tops}


def _group_of(pid: int) -> List[str]:
    """What its launcher has given to all the ranks of this job, and to no other's."""
    variables = _variables(pid)
    return [f"{name}={variables[name]}" for name in _GROUP_VARIABLES if name in variables]


def ranks_beside(pid: int) -> Dict[int, int]:
    """Those that it has started, or if it is a rank itself, those that the same launcher has."""
    parents = _parents()
    if pid not in parents:
        raise InputError(f"there is no process {pid} on this host")
    if not os.access(f"/proc/{pid}/environ", os.R_OK):
        raise InputError(f"process {pid} is another user's; run this as that user, or as root")
    found, own = _ranks_among(_below(pid, parents), parents), _rank(pid)
    group = _group_of(*found) if len(found) == 1 else None
    if group:
        return _ranks_among([each for each in parents if _group_of(each) == group], parents)
    while len(found) == 1 and own is not None and parents.get(pid, 0) > 1 and _rank(pid) == own:
        pid = parents[pid]
        found = _ranks_among(_below(pid, parents), parents)
    return found


def _is_on_this_node(job: str, pid: int) -> bool:
    """One machine can be several of Slurm's nodes. Only a task's own node name counts: launchers copy it to other hosts."""
    variables = _variables(pid)
    is_a_task = variables.get("SLURM_TASK_PID") == str(pid)
    if is_a_task and variables.get("SLURMD_NODENAME") != os.environ.get("SLURMD_NODENAME"):
        return False
    return variables.get("SLURM_JOB_ID") == job


def ranks_of_slurm_job(job: str) -> Dict[int, int]:
    parents = _parents()
    return _ranks_among([pid for pid in parents if _is_on_this_node(job, pid)], parents)


def find_py_spy() -> Optional[str]:
    return shutil.which("py-spy", path=os.path.dirname(sys.executable)) or shutil.which("py-spy")


def _path(pid: int, file: str) -> str:
    return file if file.startswith("<") else os.path.join(f"/proc/{pid}/cwd", file)


def spot_from_outside(py_spy: str, pid: int) -> Optional[Spot]:
    """None where the stack changed as it was read. Raises InputError where it cannot be read at all."""
    command = [py_spy, "dump", "--nonblocking", "--json", "--pid", str(pid)]
    with contextlib.suppress(subprocess.TimeoutExpired, ValueError, IndexError):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
        if re.search(rb"(?i)permission denied|operation not permitted", done.stderr):
            raise InputError(
                f"the kernel does not let py-spy read process {pid}. Run this with sudo, or have the administrator set "
                "kernel.yama.ptrace_scope=0; a container needs --cap-add SYS_PTRACE. launchcheck --watch needs neither"
            )
        threads = json.loads(done.stdout)
        main = next((each for each in threads if each.get("thread_name") == "MainThread"), threads[-1])
        frames = [
            (_path(pid, each["filename"]), each["line"], each["name"].rpartition(".")[2]) for each in main["frames"]
        ]
        return decode(Spot, spot_of(frames))
    return None


def look_at(ranks: Dict[int, int]) -> HostLook:
    py_spy, host = find_py_spy(), os.uname().nodename
    if py_spy is None:
        raise InputError(f"diagnose needs py-spy: {sys.executable} -m pip install py-spy")
    beats = []
    with ThreadPoolExecutor(8) as pool:
        for look in range(_LOOKS if ranks else 0):
            time.sleep(LOOKING_S / (_LOOKS - 1) if look else 0)
            for pid, spot in zip(ranks, pool.map(lambda pid: spot_from_outside(str(py_spy), pid), ranks)):
                state = RankState.STOPPED if is_stopped(pid) else RankState.LIVE
                size = next((value for name, value in _variables(pid).items() if name in _SIZE_VARIABLES), "")
                if spot:
                    beats.append(Beat(host, pid, ranks[pid], int(size) if size.isdecimal() else 0, True, spot, state=state))  # fmt: skip
    return HostLook(host, tuple(beats), ask_ras(list(ranks)))


def main() -> None:
    """One task on each host of a Slurm job."""
    try:
        look = look_at(ranks_of_slurm_job(sys.argv[1]))
    except InputError as error:
        look = HostLook(os.uname().nodename, refusal=str(error))
    # srun mixes the tasks' lines where they are longer than 1,024 bytes, so the answer goes in marked pieces.
    answer = json.dumps(encode(look))
    for start in range(0, len(answer), _PIECE):
        print(PIECE_MARK, os.environ["SLURM_PROCID"], answer[start : start + _PIECE], flush=True)
