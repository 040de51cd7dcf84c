"""Joins the job's Ray cluster, and plans one rank for each GPU that Ray gives the check."""

from collections.abc import Iterator
from dataclasses import replace

from launchcheck.engines.engine import Engine
from launchcheck.engines.fallback import WithFallback
from launchcheck.engines.ray.jobs_cluster import JobsCluster
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import ReadFacts
from launchcheck.model.plan import VISIBLE, Plan, Rank
from launchcheck.model.ray_job import RayCluster, RayJob
from launchcheck.rules.judge import stopping_codes
from launchcheck.strategy.next_trials import wants_survey
from launchcheck.workflows.steps.survey import survey_network
from launchcheck.workflows.steps.trials import add_trials

_ANSWER_S = 30.0


def can_be_joined(evidence: Evidence, job: RayJob) -> bool:
    plan = evidence.plan
    has_obstacle = (
        plan.not_understood or plan.static_because or plan.container or plan.task_of or stopping_codes(evidence)
    )
    return bool(job.python) and not has_obstacle


def gather_from_the_cluster(evidence: Evidence, job: RayJob, engine: JobsCluster) -> Evidence:
    with WithFallback(engine) as engines:
        cluster = engine.join(job, job.uses_gpus)
        plan = _with_ranks(evidence.plan, cluster)
        evidence = replace(evidence, cluster=cluster, engine=engine.name if plan.ranks else None)
        if not plan.ranks:
            return evidence
        engine.serve(plan)
        evidence = engines.attempt(_read_the_hosts, replace(evidence, plan=plan))
        if len(plan.hosts) > 1 and wants_survey(evidence):
            evidence = engines.attempt(survey_network, evidence)
        return add_trials(engines, evidence)


def _with_ranks(plan: Plan, cluster: RayCluster) -> Plan:
    ranks = tuple(_ranks(cluster))
    nodes = [node for node in cluster.nodes if node.has_agent]
    if not (ranks and plan.program):
        return plan
    return replace(
        plan,
        ranks=ranks,
        program=replace(plan.program, interpreter=(nodes[0].python,), python_word=None, search_path=None),
        env=nodes[0].variables,
        host_env={node.host: node.variables for node in nodes},
        wrappers=(),
    )


def _ranks(cluster: RayCluster) -> Iterator[Rank]:
    """One for each GPU, which it sees alone. Where the job takes none, one for each host."""
    takes_gpus, number = any(node.reserved for node in cluster.nodes), 0
    for node in cluster.nodes:
        gpus = node.reserved if takes_gpus else ("",)
        for local_rank, gpu in enumerate(gpus if node.has_agent else ()):
            yield Rank(number, local_rank, node.host, {VISIBLE: gpu})
            number += 1


def _read_the_hosts(engine: Engine, evidence: Evidence) -> Evidence:
    facts = engine.ask(dict.fromkeys(evidence.plan.hosts, ReadFacts({}, engine.job.left_s())), _ANSWER_S)
    return engine.with_losses(replace(evidence, nodes=tuple(replace(node, host=host) for host, node in facts.items())))
