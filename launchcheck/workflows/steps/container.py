"""Enters the job's container, and gathers there what a job outside one gets from its host."""

import functools
import os
from collections.abc import Iterator
from dataclasses import replace

from launchcheck.analysis.visibility import visible_gpus
from launchcheck.engines.containers.engine import InContainers
from launchcheck.engines.containers.files import ContainerFiles
from launchcheck.model.container import ContainerVisit, FailedStart, Unmounted
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.files import HOST_FILES
from launchcheck.model.messages import LookUp, ReadFacts, TryOutputs
from launchcheck.model.plan import VISIBLE, Plan
from launchcheck.model.program import ProgramKind
from launchcheck.plan.command import variables_that_matter
from launchcheck.plan.context import Inside
from launchcheck.workflows.steps.answers import ask_about_the_libraries, without_questions
from launchcheck.workflows.steps.planner import Planner
from launchcheck.workflows.steps.static import with_busy_port


def can_be_entered(way_in: Plan) -> bool:
    """`way_in` is the plan as far as the container."""
    container = way_in.container_run
    if container is None or container.not_started_because or way_in.not_understood or way_in.static_because:
        return False
    return bool(way_in.ranks) and not any(mistake.certain for mistake in way_in.mistakes) and not way_in.unnamed_hosts


def evidence_from_inside(engine: InContainers, planner: Planner, evidence: Evidence) -> Evidence:
    """`evidence` is what was made from outside. It stays as it is, but for the reason, if there is no way in."""
    outside = planner.node
    visit = ContainerVisit(gpus_outside=len(visible_gpus(outside, planner.env.get(VISIBLE)).gpus))
    try:
        failed = engine.enter()
        failures = tuple(
            FailedStart(host, loss.output or loss.reason, loss.exit_status) for host, loss in failed.items()
        )
        visit = replace(visit, failures=failures, unpacking_s=engine.unpacking_s)
        return replace(evidence, visit=visit) if failures else _planned_again(engine, planner, evidence, visit)
    except (ProcessError, OSError) as error:
        return replace(evidence, visit=replace(visit, failures=(FailedStart(outside.host, str(error)),)))


def _planned_again(engine: InContainers, planner: Planner, evidence: Evidence, visit: ContainerVisit) -> Evidence:
    outside = planner.node
    host, environment = next(iter(engine.environments.items()))
    node = engine.ask_one(host, ReadFacts(environment.env, engine.job.left_s()))
    # A container may have a host name of its own.
    node = replace(node, host=host, names=(*node.names, *outside.names) if host == outside.host else node.names)
    files = ContainerFiles(functools.partial(engine.ask_one, host))
    count_gpus = functools.partial(planner.count_gpus, node)
    inside = Inside(environment.env, planner.env, environment.cwd, files, node.cpus, count_gpus, *engine.images_command)
    plan = planner.plan(inside)
    ask = functools.partial(engine.ask_one, host)
    so_far = replace(evidence, plan=plan, nodes=(node,), visit=visit)
    answers = ask_about_the_libraries(so_far, environment.env, engine.job.deadline, ask)
    plan = without_questions(planner.with_composed(answers.values) if answers and answers.values else plan)
    if plan.container_run and plan.container_run.in_each_task:
        plan = replace(
            plan, host_env={name: variables_that_matter(each.env) for name, each in engine.environments.items()}
        )
    paths = dict.fromkeys(plan.program.paths if plan.program else (), False)
    node = replace(node, paths=engine.ask_one(host, LookUp(paths, "")).paths)
    if plan.program and plan.program.outputs:
        tried = engine.ask_one(host, TryOutputs(tuple(each.path for each in plan.program.outputs)))
        node = replace(node, outputs=tried.states)
    if host == outside.host and plan.container_run and not plan.container_run.has_own_network:
        node = with_busy_port(node, plan, engine.job.deadline)
    engine.serve(plan)
    return replace(
        evidence,
        plan=plan,
        nodes=(node,) if host == outside.host else (replace(outside, paths={}), node),
        cwd=environment.cwd,
        answers=answers,
        visit=replace(visit, unmounted=tuple(_unmounted(plan, inside, planner.cwd))),
    )


def _unmounted(plan: Plan, inside: Inside, cwd_outside: str) -> Iterator[Unmounted]:
    program = plan.program
    if program is None:
        return
    for path in (*([program.name] if program.kind == ProgramKind.SCRIPT else []), *program.paths):
        if inside.files.exists(path):
            continue
        relative = os.path.relpath(path, inside.cwd)  # the job may have meant it from the folder outside
        candidates = [path] if relative.startswith("..") else [path, os.path.join(cwd_outside, relative)]
        if outside := next(filter(HOST_FILES.exists, candidates), None):
            yield Unmounted(path, outside)
