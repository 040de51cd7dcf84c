"""The hosts that `cluster` and `snapshot` are asked about: finds their names, and reads their facts."""

import re
import socket
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from launchcheck.agent.host.facts import read_facts
from launchcheck.agent.host.nvml_reading import NvmlReading, nvml_share_s
from launchcheck.agent.process.supervised import current_limits
from launchcheck.engines.engine import Engine, Job
from launchcheck.engines.fallback import WithFallback, choose_engine
from launchcheck.engines.ray.joined import hosts_of
from launchcheck.engines.sites.srun import Srun
from launchcheck.model.activity import ShowActivity
from launchcheck.model.errors import InputError, ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import VISIBLE
from launchcheck.model.settings import Settings
from launchcheck.model.trial import RankEnvironment
from launchcheck.plan.cluster import allocated_hosts, hosts_in_file, hosts_in_list, plan_for_hosts
from launchcheck.plan.context import Context
from launchcheck.plan.slurm.allocation import expand_hosts
from launchcheck.plan.tasks import own_task
from launchcheck.store.files import read_user_file
from launchcheck.workflows.steps.ask_launcher import ask_launcher
from launchcheck.workflows.steps.static import request_of, the_date
from launchcheck.workflows.steps.survey import with_the_other_hosts_facts

_LARGEST_FILE_BYTES = 16 * 2**20
_JOIN_S = 30.0


class HostOptions(NamedTuple):
    hosts: str | None = None
    hostfile: str | None = None


def first_evidence(
    command: str, options: HostOptions, env: Mapping[str, str], cwd: str, settings: Settings
) -> Evidence:
    """This host's facts, and a plan that names the others."""
    date, named = the_date(), _named_hosts(options)
    if (task := own_task(env)) and task.size > 1:
        raise InputError(
            f"run `launchcheck {command}` once, and not under {task.launcher}: it reaches the hosts by itself"
        )
    node = read_facts(env, NvmlReading(env, nvml_share_s(settings.timeout_s())))
    context = Context(env, cwd, node, count_gpus=lambda _: None)
    names = named or allocated_hosts(context) or _hosts_of_ray(settings) or [node.host]
    words = [word for name, value in options._asdict().items() if value for word in (f"--{name}", value)]
    plan = plan_for_hosts(["launchcheck", command, *words], names, context)
    return Evidence(plan, (node,), request_of(settings), cwd=cwd, date=date)


def _named_hosts(options: HostOptions) -> list[str]:
    if options.hosts is not None and options.hostfile is not None:
        raise InputError("give --hosts or --hostfile, and not both")
    if options.hostfile is not None:
        where, names = (
            options.hostfile,
            hosts_in_file(read_user_file(options.hostfile, _LARGEST_FILE_BYTES), options.hostfile),
        )
    elif options.hosts is not None:
        where, names = "--hosts", hosts_in_list(options.hosts, "--hosts")
    else:
        return []
    if not names:
        raise InputError(f"{where} names no host")
    return names


def _hosts_of_ray(settings: Settings) -> Sequence[str]:
    if not settings.ray_address:
        return ()
    try:
        names = hosts_of(settings.ray_address, min(_JOIN_S, settings.timeout_s()))
    except ProcessError as error:
        raise InputError(f"the hosts of the Ray cluster are not known: {error}") from error
    return sorted(names, key=lambda name: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name))


def with_the_allocations_gpus(env: Mapping[str, str], cwd: str) -> Mapping[str, str]:
    """The shell of salloc is no step. On a node of the allocation it sees other jobs' GPUs too, so a step is asked."""
    here = socket.gethostname()
    nodes = [name for name in expand_hosts(env.get("SLURM_JOB_NODELIST", "")) if name in (here, here.partition(".")[0])]
    if not nodes or VISIBLE in env or "SLURMD_NODENAME" in env:
        return env
    step = Srun(["srun"], nodes[0])
    status, output = ask_launcher(step.command(["printenv", VISIBLE]), step.environment(env), cwd, _JOIN_S) or (1, "")
    return {**env, VISIBLE: output.split()[-1]} if status == 0 and output.strip() else env


def engine_for(
    evidence: Evidence, env: Mapping[str, str], settings: Settings, timeout_s: float, show: ShowActivity
) -> Engine:
    environment = RankEnvironment(dict(env), evidence.cwd, current_limits())
    job = Job(evidence.plan, evidence.nodes[0].host, environment, time.monotonic() + timeout_s, show)
    return choose_engine(settings, job)


def read_the_hosts(engines: WithFallback, evidence: Evidence) -> Evidence:
    """Those that do not answer are in `absences`."""
    if evidence.plan.remote is None:
        return evidence
    evidence = engines.attempt(lambda engine, known: engine.reach_other_hosts(known), evidence)
    if evidence.interrupted:
        return evidence
    return engines.attempt(
        lambda engine, known: engine.with_losses(with_the_other_hosts_facts(engine, known)), evidence
    )
