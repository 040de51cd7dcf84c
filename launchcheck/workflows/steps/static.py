"""The evidence that needs no trial: the plan, the program's source and the hosts' facts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.agent.host.facts import read_facts
from launchcheck.agent.host.network import busy_port
from launchcheck.agent.host.nvml_reading import NvmlReading
from launchcheck.agent.host.paths import path_states
from launchcheck.analysis.gpu_expectation import has_only_other_gpus
from launchcheck.analysis.visibility import visible_gpus
from launchcheck.model.enums import Level
from launchcheck.model.evidence import Evidence, Request
from launchcheck.model.node import Gpu, NodeFacts, PathInfo
from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan
from launchcheck.model.settings import Settings
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context
from launchcheck.program.reader import read_program


def static_evidence(
    argv: Sequence[str], env: Mapping[str, str], cwd: str, settings: Settings, nvml: NvmlReading | None, deadline: float
) -> Evidence:
    """`nvml` is None with an inventory."""
    request = Request(
        settings.level,
        settings.device,
        settings.gpu_memory,
        settings.host_memory,
        settings.min_busbw,
        settings.ignore,
        rehearse_steps=settings.rehearse_steps if settings.rehearse else 0,
        stop_on=settings.stop_on,
    )
    if nvml is None:
        from launchcheck.workflows.steps.inventory import load_inventory, nodes_for

        inventory = load_inventory(settings.inventory or "")
        plan = _plan(argv, env, cwd, inventory[0], None, deadline)
        request = replace(request, inventory=True, level=Level.PLAN if settings.level == Level.PLAN else Level.STATIC)
        paths = _paths(plan)
        return Evidence(
            plan, tuple(replace(node, paths=paths) for node in nodes_for(plan, inventory)), request, cwd=cwd
        )
    node = read_facts(env, nvml)
    plan = _plan(argv, env, cwd, node, None if settings.level == Level.PLAN else settings.timeout_s(), deadline)
    if plan.port and settings.level != Level.PLAN and not plan.container:
        node = replace(node, busy_ports=tuple(filter(None, [busy_port(plan.port.number)])))
    if plan.container in ("docker", "podman"):  # it has GPUs, memory and ports of its own
        node = NodeFacts(node.host, nvml_error="the job runs in a container")
    return Evidence(plan, (replace(node, paths=_paths(plan)), *_hosts_to_come(plan, node.host)), request, cwd=cwd)


def _hosts_to_come(plan: Plan, here: str) -> list[NodeFacts]:
    """Of a host that Slurm has yet to choose, all that is known is how many GPUs the job gets there."""
    if not (plan.gpus_per_host and plan.static_because):
        return []
    granted = tuple(Gpu(index) for index in range(plan.gpus_per_host))
    return [NodeFacts(host, gpus=granted) for host in plan.hosts if host != here]


def _paths(plan: Plan) -> dict[str, PathInfo]:
    return path_states(dict.fromkeys(plan.program.paths, False)) if plan.program and plan.program.paths else {}


def _plan(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    node: NodeFacts,
    ask_timeout_s: float | None,
    deadline: float,
) -> Plan:
    def count_gpus(variables: Mapping[str, str]) -> int | None:
        if has_only_other_gpus(node):
            return None
        listed = variables.get(VISIBLE)
        if listed and "SLURM_PROCID" in variables and listed != env.get(VISIBLE):
            return len(listed.split(","))  # as Slurm would set it, perhaps on another host
        return len(visible_gpus(node, listed).gpus) if node.gpus_known else None

    def ask(words: Sequence[str], launchers_env: Mapping[str, str], folder: str) -> tuple[int, str] | None:
        from launchcheck.workflows.steps.ask_launcher import ask_launcher

        # What a script sets to a value that is not known keeps the value that it has now.
        known = {name: env.get(name, "") if UNKNOWN in value else value for name, value in launchers_env.items()}
        return ask_launcher(words, known, folder if os.path.isdir(folder) else cwd, ask_timeout_s or 0)

    plan = make_plan(argv, Context(env, cwd, node, count_gpus, ask if ask_timeout_s else None, deadline=deadline))
    # What a script may write is a guess from its commands' words, which could hold a secret.
    return replace(plan, program=read_program(plan, env, cwd, deadline), written=())
