"""What a command would start."""

from dataclasses import dataclass, field
from typing import Dict, Optional, Sequence, Tuple

from launchcheck.model.compat import StrEnum, cached_property
from launchcheck.model.container import Container
from launchcheck.model.program import JAX_USERS, TORCH_USERS, Program, ProgramKind
from launchcheck.model.ray_job import RayJob
from launchcheck.model.server import Server

PROBE = "<probe>"
VISIBLE = "CUDA_VISIBLE_DEVICES"
UNKNOWN = "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"  # opens a value that only running a script would tell


def in_place_of_probe(argv: Sequence[str], words: Sequence[str]) -> Tuple[str, ...]:
    return tuple(part for word in argv for part in (words if word == PROBE else (word,)))


@dataclass(frozen=True)
class Rank:
    rank: int
    local_rank: int
    host: str
    env: Dict[str, str] = field(default_factory=dict)  # what the launcher adds or changes


@dataclass(frozen=True)
class Mistake:
    """Something wrong that the command shows by itself."""

    code: str
    message: str
    fix: str
    certain: bool = True
    ranks: Tuple[int, ...] = ()
    path: Optional[str] = None  # the file that is missing
    needs_a_meeting: bool = False  # it holds only if the program's ranks meet where the launcher tells them to


@dataclass(frozen=True)
class Group:
    """How a torchrun finds those on the other hosts."""

    least_hosts: int
    most_hosts: int
    static: bool
    node_rank: int
    master: str
    port: str
    run_id: str = ""
    timeout_s: Optional[int] = None  # after which it gives up on the others. None where only the ranks meet
    hosts_allocated: int = 0  # to the Slurm job that it runs in
    has_unchecked_peers: bool = False  # its script starts the others with no launchcheck in front

    @property
    def only_the_ranks_meet(self) -> bool:
        """As under deepspeed, and torch.distributed.launch before torch 1.9."""
        return self.timeout_s is None

    @property
    def meets_on_loopback(self) -> bool:
        return self.master in ("localhost", "::1", "0.0.0.0", "") or self.master.startswith("127.")


@dataclass(frozen=True)
class Port:
    """A TCP port that the job will listen on."""

    number: int
    origin: str  # in the user's words: "--master-port 29500"
    option: str  # what to add or change to get another, with {} for the number
    certain: bool = True
    address: str = ""  # the IPv4 address that it binds; empty for every address
    is_shared: bool = False  # it sets SO_REUSEPORT, and so gets along with a holder that does too
    only_passed_on: bool = False  # by this form of a launcher that otherwise listens itself


@dataclass(frozen=True)
class RankCount:
    """Where the command says how many ranks it wants, so that a fix can rewrite it."""

    words: str  # "-np 4"
    index: int  # of the argv word that holds the number
    prefix: str = ""  # the rest of that word, as in "--nproc-per-node="
    per_host: bool = False


class SiteKind(StrEnum):
    SSH = "ssh"
    SRUN = "srun"


@dataclass(frozen=True)
class RemoteLaunch:
    """How the launcher gets to other hosts."""

    origin: str  # the host that it runs on
    kind: SiteKind
    argv: Tuple[str, ...]  # that program and the launcher's options for it
    certain: bool = True  # the launcher has no other way
    forwards: Tuple[str, ...] = ("*",)  # the variables that it takes along; a * ends a prefix
    withholds: Tuple[str, ...] = ()
    adds: Dict[str, str] = field(default_factory=dict)
    forward_option: str = ""  # what forwards one more, with {} for its name
    # The command for fewer hosts, with <ranks>, <hosts>, <slots> and <excluded> to fill in.
    relaunch: Tuple[str, ...] = ()
    has_reached_them: bool = False  # the launcher has just run a command on every host

    def passes(self, name: str) -> bool:
        return name not in self.withholds and any(
            name.startswith(each[:-1]) if each.endswith("*") else name == each for each in self.forwards
        )


@dataclass(frozen=True)
class Master:
    """Where the ranks of several hosts are to meet."""

    address: str  # empty for the first host's first address
    port: int
    certain: bool = True
    exclusive: bool = True  # False where a store that is already there will do
    only_passed_on: bool = False  # the launchers themselves do not meet there


@dataclass(frozen=True)
class ScriptLaunch:
    """A command of a shell script that starts the job, or a part of it."""

    script: str  # its name for messages: job.sh, bash -c
    line: int
    command: str  # the first word, as the shell will look it up: torchrun, nohup, venv/bin/python
    # Why bash's table of commands plays no part in starting it: "it is named by its path", "sh runs that script".
    out_of_reach: Optional[str] = None
    handled: bool = False  # the script goes by its status (||, &&, if, &), or sets launchcheck's options for it
    conditional: bool = False  # it may not be reached
    repeated: bool = False  # it may run more than once
    piped: bool = False


@dataclass(frozen=True)
class ScriptRun:
    """The shell script that the command runs on this host, by itself or behind wrappers such as env and nohup."""

    name: str
    reads_bash_env: bool  # bash runs it, in a mode in which it first reads the file that BASH_ENV names
    launches: Tuple[ScriptLaunch, ...] = ()  # in sourced and nested scripts too; the one that is planned comes first
    may_launch_more: bool = False  # it was not read, or has another command that could be the job
    looks_at_status: bool = False  # it has $?, PIPESTATUS, `set +e` or a trap on ERR somewhere
    is_plain: bool = False  # a list of commands, with no branch, loop, function, $(…), `cd` or `source`
    traps_exit: bool = False
    starts_peers: bool = False  # it runs a launcher on another host too, as ssh does, with no launchcheck there
    background_writer: Optional[str] = None  # a line that may still be making files when a launch starts
    unknown_commands: Tuple[str, ...] = ()  # where, unless a launcher shows that none of them is the job
    planned_argv: Tuple[str, ...] = ()
    nested_by_path: Tuple[str, ...] = ()  # the names of the bash scripts that it runs by their paths
    mistakes: Tuple[Mistake, ...] = ()  # of its own text
    was_read: bool = True  # False for a pipe, which only the shell may read
    reads_stdin: bool = False
    other_shell: Optional[str] = None  # zsh or ksh, whose script was read by bash's rules

    @property
    def ends_with_its_launch(self) -> bool:
        """Whether it has one launch, once, and does nothing about a failure of it."""
        if len(self.launches) != 1 or self.looks_at_status or self.may_launch_more:
            return False
        return not (self.launches[0].handled or self.launches[0].repeated)


@dataclass(frozen=True)
class Traits:
    """What the rest of launchcheck may know of a launcher. Each declares its own in plan/launchers/table.py."""

    is_plain_python: bool = False  # there is no launcher
    forks_its_ranks: bool = False  # it only sets variables, so the probe can fork the ranks in its place
    implies_torch: bool = False  # it imports torch, whatever the program does
    implies_horovod: bool = False
    implies_mpi: bool = False
    serves_horovod: bool = False  # hvd.init() finds its rank under it
    sets_visibility: bool = False  # it sets CUDA_VISIBLE_DEVICES, even for a job on the CPU
    finds_own_interface: bool = False  # it tries the network interfaces, and tells NCCL and Gloo which to use
    is_scheduler: bool = False  # it decides on which hosts the ranks run
    only_passes_port_on: bool = False  # the program, and not the launcher, may listen on the master's port
    free_port_flag: Optional[str] = None  # has it take any free port, on one host
    local_rank_code: str = 'int(os.environ["LOCAL_RANK"])'  # how a program reads its local rank, for a fix


@dataclass(frozen=True)
class Plan:
    argv: Tuple[str, ...]
    launcher: Optional[str] = None  # None when it is unknown
    world_size: Optional[int] = None
    ranks: Tuple[Rank, ...] = ()
    program: Optional[Program] = None
    env: Dict[str, str] = field(default_factory=dict)  # the inherited variables that matter to a launch
    # The command with PROBE for its program, less its side effects. Empty where forking the ranks is as good.
    launcher_argv: Tuple[str, ...] = ()
    wrappers: Tuple[str, ...] = ()  # the words that give a process the job's environment, when put in front of it
    controller: Optional[str] = None  # horovodrun's: mpi or gloo
    port: Optional[Port] = None
    rank_count: Optional[RankCount] = None
    gpu_flag: Optional[str] = None  # a flag that asks for GPUs
    task_of: Optional[str] = None  # the launcher that started launchcheck itself, as one of several tasks
    group: Optional[Group] = None
    gpus_per_host: Optional[int] = None  # as asked of Slurm
    binds_gpus: bool = False  # each task gets GPUs of its own, whatever their numbers
    layout_guessed: bool = False  # which rank goes to which host is Slurm's or MPI's choice, and it was not asked
    container: Optional[str] = None  # what starts it, for messages
    container_run: Optional[Container] = None  # None also for one that launchcheck has no way into
    script_line: Optional[str] = None  # "the launch on line 7 of job.sh"
    copies_files: bool = False  # a launcher is told to send files to the other hosts
    other_launches: Tuple[int, ...] = ()  # lines of that script that were not checked
    left_out: Optional[str] = None  # what the job would do first and the probe does not
    written: Tuple[str, ...] = ()  # the paths that earlier lines of a script write
    task_variables: Tuple[str, ...] = ()  # those of the ranks' variables that each task's own script sets
    script_because: Optional[str] = None  # why the launch's surroundings cannot be had without running its script
    static_because: Optional[str] = None  # why no rank can be started from here
    mistakes: Tuple[Mistake, ...] = ()
    not_understood: Tuple[str, ...] = ()
    rehearsal_argv: Tuple[str, ...] = ()  # the real command, with PROBE where a hook can be put in front of the rest
    remote: Optional[RemoteLaunch] = field(default=None, metadata={"json_key": "reach"})
    master: Optional[Master] = None
    interfaces: Tuple[str, ...] = ()  # named by an option of the launcher's
    script: Optional[ScriptRun] = None
    host_env: Dict[str, Dict[str, str]] = field(default_factory=dict)  # `env` on the other hosts that were asked
    traits: Traits = Traits()  # the launcher's
    server: Optional[Server] = None
    ray: Optional[RayJob] = None  # where its workers are to start on a cluster
    unnamed_hosts: Tuple[str, ...] = ()  # placeholders, such as (node 1), for hosts that the command does not name
    assumptions: Tuple[str, ...] = ()  # what was taken for granted, where the command could not be read without
    hung_path: Optional[str] = None  # at which planning was given up
    cluster_hosts: Tuple[str, ...] = ()  # of `launchcheck cluster`: all that it is to check, those that are down too

    @cached_property
    def hosts(self) -> Tuple[str, ...]:
        return tuple(dict.fromkeys(rank.host for rank in self.ranks))

    def variable(self, rank: Rank, name: str) -> Optional[str]:
        """As the job's libraries will find it. CUDA_VISIBLE_DEVICES is as the program finds it."""
        if self.program and name in self.program.variables and name != VISIBLE:
            return self.program.variables[name]
        if name in rank.env:
            return rank.env[name]
        if rank.host in self.host_env:
            return self.host_env[rank.host].get(name)
        left_behind = (
            name in self.env and self.remote and rank.host != self.remote.origin and not self.remote.passes(name)
        )
        return None if left_behind else self.env.get(name)

    @cached_property
    def other_hosts(self) -> Tuple[str, ...]:
        """Those that the launcher would reach from here."""
        return tuple(host for host in self.hosts if host != self.remote.origin) if self.remote else ()

    @property
    def is_inside_a_container(self) -> bool:
        """Whether the job has one, and was planned from within it."""
        return self.container_run is not None and self.container_run.is_entered

    @property
    def forks_in_place_of_launcher(self) -> bool:
        """Whether the launcher does more than set variables, and yet cannot be run for the probe."""
        return self.is_inside_a_container and not (self.launcher_argv or self.traits.forks_its_ranks)

    def uses(self, package: str) -> bool:
        """Whether the job is sure to load torch, horovod, mpi4py or jax. Only then can that package stop it."""
        if self.program is None or self.program.kind == ProgramKind.OTHER:
            return False
        if package == "torch" and self.traits.implies_torch:
            return True
        users = {"torch": tuple(TORCH_USERS), "jax": JAX_USERS}.get(package, (package,))
        return self.program.imports_any(users, certainly=True)
