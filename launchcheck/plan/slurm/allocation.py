"""What srun and sbatch have in common: their options, the resources those ask for, and the allocation's variables."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.context import Context
from launchcheck.plan.hosts import Slots
from launchcheck.plan.options import Given, Parsed, within_limit

SHARED_OPTIONS = """
    --nodes|-N= --ntasks|-n= --ntasks-per-node|--tasks-per-node= --ntasks-per-gpu= --cpus-per-task|-c= --gres= --gpus|-G=
    --gpus-per-node= --gpus-per-task= --gpus-per-socket= --gpu-bind= --tres-bind= --tres-per-task= --gres-flags=
    --nodelist|-w= --nodefile|-F= --exclude|-x= --partition|-p= --distribution|-m= --chdir|-D= --output|-o= --error|-e=
    --input|-i= --open-mode= --account|-A= --constraint|-C= --hold|-H --job-name|-J= --licenses|-L= --clusters|-M=
    --overcommit|-O --quiet|-Q --core-spec|-S= --begin|-b= --dependency|-d= --no-kill|-k --qos|-q= --oversubscribe|-s
    --time|-t= --verbose|-v --help|-h|--usage|--version|-V --acctg-freq= --bb= --bbf= --cluster-constraint= --comment=
    --contiguous --cores-per-socket= --cpu-freq= --cpus-per-gpu= --deadline= --delay-boot= --exclusive? --export=
    --extra= --extra-node-info|-B= --gpu-freq= --hint= --mail-type= --mail-user= --mcs-label= --mem= --mem-bind=
    --mem-per-cpu= --mem-per-gpu= --mincpus= --network= --nice? --ntasks-per-core= --ntasks-per-socket= --power= --prefer=
    --priority= --profile= --propagate? --reboot --reservation= --resv-ports? --segment= --signal= --sockets-per-node=
    --spread-job --switches= --thread-spec= --threads-per-core= --time-min= --tmp= --use-min-nodes --wckey= --container=
    --container-image= --container-name= --container-mounts= --container-workdir= --container-env= --container-save=
    --container-mount-home --no-container-mount-home --container-remap-root --no-container-remap-root
    --container-writable --container-readonly --container-entrypoint --no-container-entrypoint --environment=
    --container-entrypoint-log --container-unshare=
    --oom-kill-step? --stepmgr --x11? --ntasks-per-tres= --consolidate-segments --spread-segments --resources= --mem-update=
    --cluster= --container-id=
"""


@dataclass(frozen=True)
class Resources:
    """None is what nobody said."""

    hosts: int | None  # the least
    tasks: int | None
    tasks_per_host: int | None
    gpus_per_host: int | None
    gpus_per_task: int | None
    gpus: int | None
    gpu_words: str | None
    host_counts: tuple[int, ...]  # the numbers in --nodes: one, the ends of a range, or a list

    @property
    def hosts_are_exact(self) -> bool:
        return len(set(self.host_counts)) == 1

    @property
    def likely_hosts(self) -> int:
        """The fewest that hold the tasks."""
        needed = math.ceil(self.tasks / self.tasks_per_host) if self.tasks and self.tasks_per_host else 1
        return max(self.hosts or 1, min(needed, max(self.host_counts, default=needed)))

    @property
    def hosts_are_guessed(self) -> bool:
        """Slurm takes as many hosts as the tasks and GPUs need. --nodelist names only the least."""
        if self.host_counts:
            return not self.hosts_are_exact
        if self.tasks and self.tasks_per_host:
            return self.likely_hosts > (self.hosts or self.likely_hosts)
        return (self.tasks or self.gpus or 1) > (self.hosts or 1)

    def gpus_on_each(self, hosts: int) -> int | None:
        """Going by the options that count GPUs by host or by job, not by task."""
        return self.gpus_per_host or (self.gpus and math.ceil(self.gpus / hosts))


def gpu_count(text: str, is_gres: bool = False) -> int | None:
    """`4` or `a100:4`; as a gres, `gpu`, `gpu:4` or `gpu:a100:4` among others."""
    entries = [
        re.sub(r"\(.*", "", entry) for entry in text.split(",") if not is_gres or re.match(r"(gres[/:])?gpu\b", entry)
    ]
    numbers = [re.search(r"(?:^|[:=])([0-9]{1,4})$", entry) for entry in entries]
    return (
        sum(int(number[1]) if number else 1 for number in numbers) if text and entries and UNKNOWN not in text else None
    )


def _gpus_in_gres(options: Parsed) -> int | None:
    """Where a request names one kind twice, the last counts."""
    by_kind = {re.sub(r":[0-9]+$", "", entry): entry for entry in options.text("gres").split(",")}
    return gpu_count(",".join(by_kind.values()), is_gres=True)


def read_resources(options: Parsed) -> Resources:
    def number(name: str) -> int | None:
        option = options.last(name)
        return None if option is None else within_limit(option.number())

    host_counts, tasks = _host_counts(options.last("nodes")), number("ntasks")
    if tasks and tasks < min(host_counts, default=0):  # Slurm warns, and takes a host for each task
        host_counts = (tasks,)
    gres, per_task = _gpus_in_gres(options), gpu_count(options.text("tres-per-task"), True)
    asked = options.last("gpus-per-node", "gpus-per-task", "gpus") or (options.last("gres") if gres else None)
    return Resources(
        hosts=within_limit(min(host_counts, default=0)) or len(set(expand_hosts(options.text("nodelist")))) or None,
        tasks=tasks,
        tasks_per_host=number("ntasks-per-node"),
        gpus_per_host=gpu_count(options.text("gpus-per-node")) or gres,
        gpus_per_task=gpu_count(options.text("gpus-per-task")) or per_task,
        gpus=gpu_count(options.text("gpus")),
        gpu_words=str(asked) if asked else None,
        host_counts=host_counts,
    )


def unread_requests(options: Parsed, env: Mapping[str, str]) -> list[str]:
    """The ways to ask for hosts, tasks and GPUs that `read_resources` does not follow."""
    found = [str(option) for option in options.every("nodefile")]
    found += [str(option) for option in options.every("nodelist") if "/" in option.value]  # a file
    found += [str(option) for option in options.every("distribution") if option.value.startswith("arbitrary")]
    if not options.last("nodes"):
        found += [str(option) for option in options.every("constraint") if "*" in option.value]  # so many of a kind
        found += ["SLURM_HOSTFILE"] if env.get("SLURM_HOSTFILE") else []
    if not options.last("ntasks", "ntasks-per-node"):
        found += [str(option) for option in options.every("ntasks-per-gpu", "ntasks-per-tres")]
    on_a_host = {_gpus_in_gres(options), gpu_count(options.text("gpus-per-node"))} - {None}
    return found + ["whether --gres or --gpus-per-node counts"] * (len(on_a_host) > 1)


def _host_counts(nodes: Given | None) -> tuple[int, ...]:
    """`2`, `1-4`, `1,2,4`, or `2-8:2` with a step."""
    if nodes is None:
        return ()
    several = re.fullmatch(r"([0-9]{1,30}(?:[-,][0-9]{1,30})+)(?::[0-9]+)?", nodes.value)
    return tuple(map(int, re.split("[-,]", several[1]))) if several else (nodes.number(),)


def gpus_per_task(asked: Resources, env: Mapping[str, str]) -> int | None:
    """A step's own request, or else the job's. Slurm 23.11 replaced SLURM_GPUS_PER_TASK with SLURM_TRES_PER_TASK."""
    return (
        asked.gpus_per_task
        or gpu_count(env.get("SLURM_GPUS_PER_TASK", ""))
        or gpu_count(env.get("SLURM_TRES_PER_TASK", ""), is_gres=True)
    )


def gpu_binding(options: Parsed, env: Mapping[str, str]) -> str | None:
    """Such as `closest`, `per_task:1` or `none`, in whichever spelling the options or the job's variables have it."""

    def of_gpus(tres_bind: str) -> str:
        return "".join(re.findall(r"(?:^|\+)(?:gres/)?gpu:([^+]*)", tres_bind)[:1])

    shared = options.text("ntasks-per-gpu") or options.text("ntasks-per-tres") or env.get("SLURM_NTASKS_PER_GPU")
    binding = (
        options.text("gpu-bind")
        or of_gpus(options.text("tres-bind"))
        or env.get("SLURM_GPU_BIND")
        or of_gpus(env.get("SLURM_TRES_BIND", ""))
        or (f"single:{shared}" if shared else "")
    )
    return binding.removeprefix("verbose,") or None


def container_option(options: Parsed) -> Given | None:
    return options.last("container-image", "container-name", "container", "container-id", "environment")


def expand_hosts(hostlist: str) -> list[str]:
    """gpu[01-02,7],login -> gpu01, gpu02, gpu7, login. With unpaired or nested brackets, it names no host."""
    if not re.fullmatch(r"(?:\[\])*", re.sub(r"[^\[\]]+", "", hostlist)):
        return []
    hosts: list[str] = []
    for entry in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", hostlist):
        pieces = [_range(piece) if index % 2 else [piece] for index, piece in enumerate(re.split(r"[\[\]]", entry))]
        size = 1
        for piece in pieces:
            size = within_limit(size * len(piece))
        within_limit(len(hosts) + size)
        hosts += map("".join, itertools.product(*pieces))
    return hosts


def _range(text: str) -> list[str]:
    numbers: list[str] = []
    for first, last in re.findall(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text):
        within_limit(len(numbers) + int(last or first) - int(first))
        numbers += (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))
    return numbers


def in_allocation(env: Mapping[str, str]) -> bool:
    return "SLURM_JOB_ID" in env


def allocation(context: Context) -> list[Slots]:
    """The hosts of the Slurm job that this runs in, with their tasks; empty outside one."""
    env = context.env
    if not in_allocation(env):
        return []
    hosts = expand_hosts(env.get("SLURM_JOB_NODELIST") or env.get("SLURM_NODELIST", ""))
    if not hosts or UNKNOWN in hosts[0]:
        number = env.get("SLURM_JOB_NUM_NODES") or env.get("SLURM_NNODES", "")
        hosts = unnamed_hosts(within_limit(int(number)), context) if re.fullmatch("[0-9]{1,18}", number) else []
    runs = re.findall(r"([0-9]{1,9})(?:\(x([0-9]{1,6})\))?", env.get("SLURM_TASKS_PER_NODE", ""))
    tasks = itertools.chain((int(each) for each, times in runs for _ in range(int(times or 1))), itertools.repeat(1))
    return [Slots(context.host(host), number) for host, number in zip(hosts, tasks, strict=False)]


def hosts_in_the_job(context: Context) -> int:
    """With those of a heterogeneous job's later parts."""
    later = (
        value for name, value in context.env.items() if re.fullmatch("SLURM_JOB_NUM_NODES_HET_GROUP_[1-9].*", name)
    )
    return len(allocation(context)) + sum(int(each) for each in later if re.fullmatch("[0-9]{1,9}", each))


def unnamed_hosts(number: int, context: Context) -> list[str]:
    return [context.placeholder(f"node {index}") for index in range(number)]


def spread(tasks: int, hosts: int) -> list[int]:
    return [tasks // hosts + (index < tasks % hosts) for index in range(hosts)]


def exported_values(export: str) -> dict[str, str]:
    """The variables to which `--export=ALL,NAME=VALUE` gives a value. Quotes keep a value's commas in it."""
    entries = re.findall(r"""(?:[^,'"]|'[^']*'|"[^"]*")+""", export)
    return {name: value.strip("'\"") for name, equals, value in (each.partition("=") for each in entries) if equals}
