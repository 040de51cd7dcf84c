"""The evidence that needs no trial: the plan, the program's source and the hosts' facts."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.agent.host.facts import read_facts
from launchcheck.agent.host.network import busy_port
from launchcheck.agent.host.nvml_reading import NvmlReading
from launchcheck.agent.host.paths import path_states
from launchcheck.model.container import Runtime
from launchcheck.model.enums import Level
from launchcheck.model.evidence import Evidence, Request
from launchcheck.model.node import Gpu, NodeFacts
from launchcheck.model.plan import Plan, ScriptRun
from launchcheck.model.settings import Settings
from launchcheck.workflows.steps.answers import ask_about_the_libraries, without_questions
from launchcheck.workflows.steps.planner import Planner

_PORT_PATIENCE_S = 5  # about as long as a launcher takes to import torch and come to its port


def request_of(settings: Settings) -> Request:
    return Request(
        settings.level,
        settings.device,
        settings.gpu_memory,
        settings.host_memory,
        settings.min_busbw,
        settings.ignore,
        rehearse_steps=settings.rehearse_steps if settings.rehearse else 0,
        stop_on=settings.stop_on,
        burn_s=settings.burn or 0.0,
    )


def the_date() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %z")


def static_evidence(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    settings: Settings,
    nvml: NvmlReading | None,
    deadline: float,
    script: ScriptRun | None,
) -> tuple[Evidence, Planner]:
    """`nvml` is None with an inventory."""
    request, date = request_of(settings), the_date()
    if nvml is None:
        from launchcheck.workflows.steps.inventory import load_inventory, nodes_for

        inventory = load_inventory(settings.inventory or "")
        planner = Planner(argv, env, cwd, inventory[0], None, deadline, script)
        request = replace(request, inventory=True, level=Level.PLAN if settings.level == Level.PLAN else Level.STATIC)
        plan = planner.plan()
        nodes = tuple(_with_containers_gpus(node, plan) for node in nodes_for(plan, inventory))
    else:
        node = read_facts(env, nvml)
        planner = Planner(
            argv, env, cwd, node, None if settings.level == Level.PLAN else settings.timeout_s(), deadline, script
        )
        plan = planner.plan()
        if settings.level != Level.PLAN and not plan.container:
            node = with_busy_port(node, plan, deadline)
        nodes = (_with_containers_gpus(node, plan), *_hosts_to_come(plan, node.host))
    evidence = Evidence(plan, nodes, request, cwd=cwd, date=date)
    answers = ask_about_the_libraries(evidence, env, deadline)
    if answers and answers.values:
        plan = planner.with_composed(answers.values)
    return _with_the_jobs_files(replace(evidence, plan=without_questions(plan), answers=answers)), planner


def with_files_as_they_are_now(evidence: Evidence, planner: Planner) -> Evidence:
    """After a wait for other hosts, which may have made them."""
    if evidence.plan.container:
        return evidence
    if any(mistake.code == "program-not-found" and mistake.path for mistake in evidence.plan.mistakes):
        evidence = replace(evidence, plan=without_questions(planner.plan()))
    return _with_the_jobs_files(evidence)


def _with_the_jobs_files(evidence: Evidence) -> Evidence:
    """An inventory has no files, so this host's stand for those of all."""
    program, request = evidence.plan.program, evidence.request
    if program is None or not (program.paths or program.outputs):
        return evidence
    paths, outputs = path_states(dict.fromkeys(program.paths, False)), {}
    if program.outputs:
        from launchcheck.agent.host.storage import output_states

        outputs = output_states([each.path for each in program.outputs], may_write=request.level != Level.PLAN)
    number = len(evidence.nodes) if request.inventory else 1
    looked_at = [replace(node, paths=paths, outputs=outputs) for node in evidence.nodes[:number]]
    return replace(evidence, nodes=(*looked_at, *evidence.nodes[number:]))


def with_busy_port(node: NodeFacts, plan: Plan, deadline: float) -> NodeFacts:
    if plan.port is None:
        return node
    # Only a port that could stop the job is worth waiting for.
    patience_s = min(_PORT_PATIENCE_S, (deadline - time.monotonic()) / 2) if plan.port.certain else 0
    busy = busy_port(plan.port, patience_s)
    return replace(node, busy_ports=(busy,) if busy else ())


def _with_containers_gpus(node: NodeFacts, plan: Plan) -> NodeFacts:
    """For a container that has not been entered."""
    container = plan.container_run
    if container and container.runtime == Runtime.DOCKER and not container.gpu_option:  # the daemon may give it some
        return NodeFacts(node.host, nvml_error="the job runs in a container")
    named = container.gpus if container else None
    if named is None:
        return node
    return replace(node, gpus=tuple(gpu for gpu in node.gpus if str(gpu.index) in named or gpu.uuid in named))


def _hosts_to_come(plan: Plan, here: str) -> list[NodeFacts]:
    """Of a host that Slurm has yet to choose, all that is known is how many GPUs the job gets there."""
    if not (plan.gpus_per_host and plan.static_because):
        return []
    granted = tuple(Gpu(index) for index in range(plan.gpus_per_host))
    return [NodeFacts(host, gpus=granted) for host in plan.hosts if host != here]
