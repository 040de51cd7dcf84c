"""The part of a check that needs agents: which engine serves it, and whether copies of launchcheck share it."""

from dataclasses import replace

from launchcheck.agent.process.supervised import current_limits
from launchcheck.engines.engine import Engine, Job
from launchcheck.engines.fallback import WithFallback, choose_engine
from launchcheck.engines.in_job.peers import find_peers
from launchcheck.model.activity import ShowActivity
from launchcheck.model.enums import Level
from launchcheck.model.evidence import Evidence
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.model.trial import RankEnvironment
from launchcheck.rules.judge import judge
from launchcheck.workflows.steps.planner import Planner
from launchcheck.workflows.steps.trials import gather_from_outside


def check_live(evidence: Evidence, planner: Planner, settings: Settings, deadline: float, show: ShowActivity) -> Report:
    environment = RankEnvironment(dict(planner.env), evidence.cwd, current_limits())
    job = Job(evidence.plan, evidence.nodes[0].host, environment, deadline, show)
    is_live = evidence.request.level != Level.PLAN and not evidence.request.inventory
    if is_live and (ray_job := evidence.plan.ray):
        from launchcheck.engines.ray.jobs_cluster import JobsCluster
        from launchcheck.workflows.steps.ray_cluster import can_be_joined, gather_from_the_cluster

        if can_be_joined(evidence, ray_job):
            return judge(gather_from_the_cluster(evidence, ray_job, JobsCluster(job)))
    if is_live and evidence.plan.container_run:
        from launchcheck.engines.containers.engine import InContainers
        from launchcheck.workflows.steps.container import can_be_entered, evidence_from_inside

        way_in = planner.as_far_as_the_container()
        if way_in.container_run and can_be_entered(way_in):
            containers = InContainers(replace(job, plan=way_in), way_in.container_run)
            with WithFallback(containers):
                return _check(evidence_from_inside(containers, planner, evidence), containers, settings, planner)
    engine = choose_engine(settings, job)
    return _check(evidence, engine, settings, planner)


def _check(evidence: Evidence, engine: Engine, settings: Settings, planner: Planner) -> Report:
    peers = find_peers(evidence.plan, planner.env) if evidence.request.level.starts_ranks else None
    if peers is None:
        return judge(gather_from_outside(evidence, engine))
    from launchcheck.workflows.steps.copies import check_with_copies

    return check_with_copies(evidence, peers, settings, replace(engine.job, plan=evidence.plan), planner)
