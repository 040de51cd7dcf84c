"""Where a command is read, and what a launcher's reader returns."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from launchcheck.model.files import HOST_FILES, Files
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import UNKNOWN, Group, Master, Mistake, Port, Rank, RankCount, RemoteLaunch
from launchcheck.model.program import Program
from launchcheck.model.ray_job import RayJob
from launchcheck.model.server import Server

if TYPE_CHECKING:
    from launchcheck.plan.containers.command import ContainerCommand

_PLAIN, _END = r"[\w@./-]", "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
UNKNOWN_VALUE = re.compile(f"{UNKNOWN}{_PLAIN}*{_END}")  # finds what `unknown` makes


def unknown(text: str) -> str:
    """A placeholder for a value that is not known. It keeps one plain word of `text`, so no secret or shell syntax."""
    plain = "".join(re.findall(f"{_PLAIN}+", text[:200])[:1])
    return f"{UNKNOWN}{plain}{_END}"


def output_of_hostname(host: str) -> str:
    """A placeholder for `$(hostname)`, which may be the short or the long name, but differs from host to host."""
    return unknown("hostname@" + re.sub(r"\W", "_", host))


@dataclass(frozen=True)
class Inside:
    """What an agent has found in the job's container."""

    env: Mapping[str, str]
    env_outside: Mapping[str, str]  # of launchcheck, which started it
    cwd: str
    files: Files
    cpus: int | None
    count_gpus: Callable[[Mapping[str, str]], int | None]
    entry_point: tuple[str, ...] = ()  # the image's
    default_command: tuple[str, ...] = ()


@dataclass(frozen=True)
class Context:
    env: Mapping[str, str]
    cwd: str
    node: NodeFacts  # the host that the command would be typed on
    count_gpus: Callable[[Mapping[str, str]], int | None]  # how many an environment shows there
    # Runs a command with these variables in this folder. None where nobody may be contacted.
    run: Callable[[Sequence[str], Mapping[str, str], str], tuple[int, str] | None] | None = None
    opaque: bool = False  # something like `module load` came first: PATH and unset variables are unknown
    unknown_env: str | None = None  # the line of a script that changed the environment in an unknown way
    left_out: str | None = None  # an earlier line of a script, which may have made files or installed packages
    written: Set[str] = frozenset()  # the files that earlier lines write
    files: Files = HOST_FILES
    container: str | None = None  # files here say nothing about the job's
    inside: Inside | None = None
    stops_at_containers: bool = False  # only the way into one is wanted, and not what it runs
    in_batch_script: bool = False  # one that has not been submitted yet
    in_task: bool = False  # a launcher runs the command, and may set variables of its own
    waits_for_its_host: bool = False  # the command names it, and Slurm has yet to grant it
    own_ranks_only: bool = False  # the other hosts' ranks come from the plans of their own tasks
    may_assume: bool = False  # that the job's host is like this one, where a script tests its files or its name
    depth: int = 0
    deadline: float = float("inf")  # on time.monotonic(), for reading and planning
    files_read: list[str] | None = None  # collects those that the command names and its launcher reads
    placeholders: set[str] = field(default_factory=set)  # all that `placeholder` has made, here and in any copy

    def placeholder(self, label: str) -> str:
        """A name for a host that is not known, or that cannot be asked from here."""
        self.placeholders.add(name := f"({label})")
        return name

    def ask(self, words: Sequence[str]) -> tuple[int, str]:
        """The status and output of srun, sinfo or mpirun. A failure without output, if it may not run or is too slow."""
        return (self.run and self.run(words, self.env, self.cwd)) or (1, "")

    def path(self, name: str) -> str:
        path = os.path.join(self.cwd, name)
        before, goes_up, _ = path.partition("/../")
        if goes_up and self.written and "\0" not in path and not self.files.isdir(before):
            folder = os.path.join(os.path.normpath(before), "")
            if any((each + "/").startswith(folder) for each in self.written):  # an earlier line makes it
                return self.files.realpath(path)
        return path

    def is_written(self, name: str) -> bool:
        """By an earlier line of the script, under this name or through a link."""
        path = self.path(name)
        if os.path.normpath(path) in self.written:
            return True
        return bool(self.written) and "\0" not in path and self.files.realpath(path) in self.written

    @property
    def is_on_a_host_to_come(self) -> bool:
        return self.waits_for_its_host or self.node.host in self.placeholders

    def may_be_only_on_the_jobs_hosts(self, path: str) -> bool:
        """Before Slurm has granted them. They may have disks of their own, which the host that submits does not see."""
        if not self.is_on_a_host_to_come:
            return False
        if path.startswith(os.path.join(self.cwd, "")) and self.files.isdir(self.cwd):
            return False
        return path.startswith(("/tmp/", "/var/tmp/", "/dev/shm/")) or not self.files.isdir(os.path.dirname(path))

    def is_a_descriptor(self, name: str) -> bool:
        """A redirection may give the job another file at this path than launchcheck has."""
        return self.path(name).startswith(("/dev/fd/", "/dev/stdin", "/proc/self/fd/"))

    def which(self, word: str) -> str | None:
        if self.container:
            return None
        if "/" in word:
            path = self.path(word)
            return path if self.files.is_a_command(path) else None
        return self._search(word, map(self._with_home, self._search_path))

    def finds_two(self, word: str) -> bool:
        """bash expands a literal ~ in PATH, and execvp does not. Which file runs then depends on who starts it."""
        if "/" in word or not any(folder.startswith("~") for folder in self._search_path):
            return False
        found = self.which(word)
        return found is not None and self._search(word, self._search_path) not in (None, found)

    @property
    def _search_path(self) -> list[str]:
        return self.env.get("PATH", os.defpath).split(os.pathsep)

    def _search(self, word: str, folders: Iterable[str]) -> str | None:
        paths = (os.path.join(self.path(folder), word) for folder in folders)
        return None if self.opaque else next(filter(self.files.is_a_command, paths), None)

    def _with_home(self, folder: str) -> str:
        if folder.partition("/")[0] == "~" and self.env.get("HOME"):
            return self.env["HOME"] + folder[1:]
        return folder if "\0" in folder else os.path.expanduser(folder)

    def host(self, name: str) -> str:
        """This host's own name for any of its aliases; another host's name as it is."""
        local = name.lower() in (*self.node.names, "localhost", self.node.host.lower()) or name.startswith("127.")
        return self.node.host if local or name == self.env.get("SLURMD_NODENAME") else name


@dataclass
class Launch:
    launcher: str
    program_at: int  # index of the program's first word
    program_end: int | None = None  # index after its last word, where a second program follows
    ranks: list[Rank] = field(default_factory=list)
    world_size: int | None = None
    # Set by a launcher that is given a script or a module, and supplies the interpreter itself.
    python: tuple[str, ...] | None = None
    program_is_module: bool = False
    program: Program | None = None  # where the launcher decides it, and not the words at `program_at`
    arguments: tuple[str, ...] | None = None  # the program's, where the launcher changes those that are typed
    server: Server | None = None
    ray: RayJob | None = None
    own_python: tuple[str, ...] = ()  # the launcher's interpreter, for a program that is not Python
    launcher_argv: list[str] = field(default_factory=list)
    program_cwd: str | None = None
    program_path: str | None = None  # folders where the launcher looks for the program before PATH
    left_out: str | None = None  # what the launcher does for the job, and is not let do for the probe
    controller: str | None = None
    port: Port | None = None
    group: Group | None = None
    rank_count: RankCount | None = None
    gpu_flag: str | None = None
    gpus_per_host: int | None = None
    binds_gpus: bool = False
    container: str | None = None
    tasks_container: "ContainerCommand | None" = None  # where the launcher itself starts one for each task
    static_because: str | None = None
    layout_guessed: bool = False
    rank_flags: tuple[str, ...] = ()
    remote: RemoteLaunch | None = None
    master: Master | None = None
    interfaces: tuple[str, ...] = ()
    own_options: tuple[str, ...] = ()  # those that mean nothing after the program's name
    assumptions: list[str] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)
    not_understood: list[str] = field(default_factory=list)
