"""Finds a supervisor's processes, and the files that they would leave outside its folder."""

import contextlib
import os
from typing import Dict, List, Set

SHM = "/dev/shm"


def descendants() -> List[int]:
    children: Dict[int, List[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def registered_processes(scratch: str = ".") -> List[int]:
    """Ranks that sshd or Slurm started, and forks that may come and go between two looks. They leave files too."""
    with contextlib.suppress(OSError), open(os.path.join(scratch, "pids"), "rb") as file:
        return [int(word) for word in file.read().split()]
    return []


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _inode(path: str) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return -1


def _mapped_inodes(pid: int) -> List[int]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", errors="replace") as maps:
        return [int(line.split()[4]) for line in maps if f" {SHM}/" in line]
    return []


def _open_files(pid: int) -> List[str]:
    with contextlib.suppress(OSError):
        return [_link(f"/proc/{pid}/fd/{name}") for name in os.listdir(f"/proc/{pid}/fd")]
    return []


def _is_a_supervisor(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return b"import launchcheck.agent.process.supervisor as" in file.read() and os.getsid(pid) == pid
    return False


class Leftovers:
    """Files that our processes make outside the scratch folder, and would remove only on a clean exit."""

    def __init__(self) -> None:
        self._before = self._looked_at = self._shared_memory()
        self.paths: Set[str] = set()

    @staticmethod
    def _shared_memory() -> Set[str]:
        try:
            return set(os.listdir(SHM))
        except OSError:
            return set()

    def watch(self) -> None:
        """Unless a file is named for its process, whose it is can be told only while that lives."""
        now = self._shared_memory()
        if now - self._looked_at:
            self.claim(descendants() + registered_processes())
        self._looked_at = now

    def claim(self, pids: List[int]) -> None:
        new = self._shared_memory() - self._before
        by_inode = {_inode(os.path.join(SHM, name)): os.path.join(SHM, name) for name in new}
        folders = _scratch_folders(pids)
        self.paths.update(folders)
        for pid in (*pids, *(rank for folder in folders for rank in registered_processes(folder))):
            self.paths.update(_files_made_by(pid, new, by_inode))


def _scratch_folders(pids: List[int]) -> List[str]:
    """Of the supervisors among these processes."""
    folders = [_link(f"/proc/{pid}/cwd") for pid in pids if _is_a_supervisor(pid)]
    return [folder for folder in folders if os.path.basename(folder).startswith("lc-")]


def _files_made_by(pid: int, new_in_shm: Set[str], by_inode: Dict[int, str]) -> List[str]:
    # A semaphore is mapped under a name that it has since lost.
    used = [by_inode[inode] for inode in _mapped_inodes(pid) if inode in by_inode] + _open_files(pid)
    made = [path for path in used if os.path.dirname(path) == SHM and os.path.basename(path) in new_in_shm]
    # MPICH writes the topology to /tmp, whatever TMPDIR says, and OpenMP names a file for its process.
    if os.path.basename(_link(f"/proc/{pid}/exe")) == "hydra_pmi_proxy":
        made += [path for path in used if path.startswith("/tmp/hydra_hwloc_xmlfile_")]
    return made + [os.path.join(SHM, name) for name in new_in_shm if name.startswith(f"__KMP_REGISTERED_LIB_{pid}_")]
