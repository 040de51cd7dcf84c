"""Command → plan → facts → trials → report."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from launchcheck.model.evidence import Evidence, Request
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import Plan
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.node.facts import read_facts
from launchcheck.node.network import busy_port
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context
from launchcheck.program.reader import read_program
from launchcheck.rules.verdict import judge
from launchcheck.rules.visibility import VARIABLE, visible_gpus
from launchcheck.run.agents import Agents
from launchcheck.run.next_trials import next_trials
from launchcheck.run.secrets import without_secrets


def check_launch(
    argv: Sequence[str], env: Mapping[str, str], cwd: str, settings: Settings, progress: Callable[[str], None]
) -> Report:
    started = time.monotonic()
    evidence = _static_evidence(argv, env, cwd, settings)
    agents = Agents(settings, env, cwd, started + settings.timeout, progress)
    while specs := next_trials(evidence):
        for spec in specs:
            evidence = agents.add_trial(evidence, spec)
    evidence = replace(evidence, seconds=time.monotonic() - started)
    return judge(without_secrets(evidence, argv, env))


def _static_evidence(argv: Sequence[str], env: Mapping[str, str], cwd: str, settings: Settings) -> Evidence:
    request = Request(
        settings.level, settings.device, settings.gpu_memory, settings.host_memory, settings.min_busbw, settings.ignore
    )
    if settings.inventory:
        from launchcheck.run.inventory import load_inventory, nodes_for

        inventory = load_inventory(settings.inventory)
        plan = _plan(argv, env, cwd, inventory[0])
        request = replace(request, inventory=True, level="plan" if settings.level == "plan" else "static")
        return Evidence(plan, nodes_for(plan.hosts, inventory), request)
    node = read_facts(env, settings.timeout)
    plan = _plan(argv, env, cwd, node)
    if plan.port and settings.level != "plan":
        node = replace(node, busy_ports=tuple(filter(None, [busy_port(plan.port.number)])))
    return Evidence(plan, (node,), request)


def _plan(argv: Sequence[str], env: Mapping[str, str], cwd: str, node: NodeFacts) -> Plan:
    def count_gpus(variables: Mapping[str, str]) -> int | None:
        return len(visible_gpus(node, variables.get(VARIABLE)).gpus) if node.gpus_known else None

    plan = make_plan(argv, Context(env, cwd, node, count_gpus))
    if plan.program is None:
        return plan
    rank_env = {**env, **(plan.ranks[0].env if plan.ranks else {})}
    return replace(plan, program=read_program(plan.program, rank_env, cwd))
