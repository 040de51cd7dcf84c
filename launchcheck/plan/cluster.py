"""The plan of `launchcheck cluster`: which hosts, how to reach them, and one rank for each of their GPUs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from launchcheck.model.errors import InputError
from launchcheck.model.plan import VISIBLE, Plan, Rank, RemoteLaunch, Traits
from launchcheck.model.program import Import, Program, ProgramKind, TorchGroup
from launchcheck.plan.command import variables_that_matter
from launchcheck.plan.context import Context
from launchcheck.plan.hosts import host_name, scheduler_slots
from launchcheck.plan.refusals import Refused
from launchcheck.plan.remote import by_srun, by_ssh
from launchcheck.plan.slurm.allocation import allocation, expand_hosts

MOST_HOSTS = 65_536
_PLACE = "launchcheck cluster"
_AFTER_THE_HOST = re.compile(r"#|\s[\w-]{1,30} ?=|\s[0-9]+(?:\s|$)")  # a comment, slots=8, or Grid Engine's 8
# The other hosts get all variables but these, which describe this host or this login.
_OF_THIS_HOST = (
    "HOME", "HOSTNAME", "TMPDIR", "XDG_RUNTIME_DIR", "DISPLAY", "SSH_AUTH_SOCK", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY",
)  # fmt: skip


def hosts_in_list(text: str, where: str) -> list[str]:
    """`node[1-4],login`. A number of slots, as in `a:8`, is passed over: each GPU gets a rank."""
    if not re.fullmatch(r"(\[\])*", re.sub(r"[^\[\]]", "", text)) or not all(
        map(_is_a_range, re.findall(r"\[([^\]]*)\]", text))
    ):
        raise InputError(f"{where}: {text!r:.80} is not a host list such as node[01-04,07],gpu9")
    try:
        names = [host_name(re.sub(r":[0-9]+$", "", name), where) for name in expand_hosts(text)]
    except InputError as error:
        raise _too_many(where) from error
    except Refused as error:
        raise InputError(str(error)[:300]) from error
    if len(names) > MOST_HOSTS:
        raise _too_many(where)
    return names


def _is_a_range(text: str) -> bool:
    runs = [re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", run) for run in text.split(",")]
    return all(run and int(run[1]) <= int(run[2] or run[1]) for run in runs)


def hosts_in_file(text: str, path: str) -> list[str]:
    """A host or a list on each line. What MPI, DeepSpeed and Grid Engine write after it is passed over."""
    names: dict[str, None] = {}  # PBS repeats a host for each core
    for number, line in enumerate(text.splitlines(), 1):
        hosts = _AFTER_THE_HOST.split(line, maxsplit=1)[0]
        names |= dict.fromkeys(hosts_in_list(hosts, f"{path}, line {number}"))
        if len(names) > MOST_HOSTS:
            raise _too_many(path)
    return list(names)


def _too_many(where: str) -> InputError:
    return InputError(f"{where} names more than {MOST_HOSTS:,} hosts")


def allocated_hosts(context: Context) -> list[str]:
    return [slots.host for slots in allocation(context) or scheduler_slots(context)]


def plan_for_hosts(argv: Sequence[str], names: Iterable[str], context: Context) -> Plan:
    """With one rank on each, until their GPUs are known."""
    hosts = tuple({host.lower(): host for host in map(context.host, names)}.values())
    plan = Plan(
        tuple(argv),
        "python",
        program=_program(context),
        env=variables_that_matter(context.env),
        remote=_way_to(hosts, context) if hosts != (context.node.host,) else None,
        traits=Traits(forks_its_ranks=True, implies_torch=True),
        cluster_hosts=hosts,
    )
    return with_ranks(plan, dict.fromkeys(hosts, 1))


def _program(context: Context) -> Program:
    """It stands for any job that makes a torch.distributed group with a GPU for each rank."""
    word = "python3" if context.which("python3") and not context.which("python") else "python"
    return Program(
        ProgramKind.CODE,
        _PLACE,
        interpreter=(context.which(word) or word,),
        python_word=word,
        imports=tuple(Import(name, certain=True, place=_PLACE) for name in ("torch", "torch.distributed")),
        source_read=True,
        needs_a_gpu_a_rank=True,
        group=TorchGroup("default", _PLACE),
    )


def _way_to(hosts: Sequence[str], context: Context) -> RemoteLaunch:
    if {context.node.host, *(slots.host for slots in allocation(context))}.issuperset(hosts):
        return by_srun(context)
    names_own_gpus = re.search("GPU-|MIG-", context.env.get(VISIBLE, ""))
    return replace(by_ssh(context, ()), withholds=(*_OF_THIS_HOST, *([VISIBLE] if names_own_gpus else [])))


def with_ranks(plan: Plan, counts: Mapping[str, int]) -> Plan:
    """`counts` is by host."""
    places = [(host, local_rank) for host, count in counts.items() for local_rank in range(count)]
    ranks = tuple(
        Rank(number, local_rank, host, {"RANK": str(number), "LOCAL_RANK": str(local_rank)})
        for number, (host, local_rank) in enumerate(places)
    )
    return replace(plan, ranks=ranks, world_size=len(ranks))
