"""Hosts → one rank for each of their GPUs → trials → report, with no program."""

import time
from collections.abc import Mapping
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.engines.engine import Engine
from launchcheck.engines.fallback import WithFallback
from launchcheck.model.activity import Activity, ShowActivity
from launchcheck.model.enums import Level
from launchcheck.model.errors import InputError
from launchcheck.model.evidence import Evidence
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.plan.cluster import with_ranks
from launchcheck.rules.judge import judge
from launchcheck.strategy.cluster import next_cluster_trials
from launchcheck.workflows.steps.hosts import (
    HostOptions,
    engine_for,
    first_evidence,
    read_the_hosts,
    with_the_allocations_gpus,
)
from launchcheck.workflows.steps.redaction import report_without_secrets
from launchcheck.workflows.steps.survey import survey_network
from launchcheck.workflows.steps.trials import add_trials

_ROUND_S, _MOST_ROUNDS = 30.0, 16  # of pairs, for the default timeout


def check_cluster(
    options: HostOptions, env: Mapping[str, str], cwd: str, settings: Settings, show: ShowActivity
) -> Report:
    if settings.inventory or settings.rehearse:
        raise InputError("cluster checks live hosts with no program, so it takes neither --inventory nor --rehearse")
    started, env = time.monotonic(), with_the_allocations_gpus(env, cwd)
    evidence = first_evidence("cluster", options, env, cwd, settings)
    hosts = len(evidence.plan.hosts)
    timeout_s = settings.timeout_s(hosts) + (0 if settings.timeout else _ROUND_S * min(hosts - 1, _MOST_ROUNDS))
    engine = engine_for(evidence, env, settings, started + timeout_s - time.monotonic(), show)
    report = report_without_secrets(judge(gather_from_the_hosts(evidence, engine)), env)
    return replace(report, evidence=replace(report.evidence, seconds=time.monotonic() - started))


def gather_from_the_hosts(evidence: Evidence, engine: Engine) -> Evidence:
    with WithFallback(engine) as engines:
        if evidence.plan.remote is None and evidence.request.level != Level.STATIC:
            engine.warm_up()
        evidence = _with_each_host_once(read_the_hosts(engines, evidence))
        case = Case(evidence)
        if evidence.interrupted or not case.hosts:
            return evidence
        evidence = replace(evidence, plan=with_ranks(evidence.plan, _ranks_by_host(case)))
        if len(case.hosts) > 1:
            engine.job.show(Activity("having the hosts call each other", starts_ranks=True))
            evidence = engines.attempt(survey_network, evidence)
        return add_trials(engines, evidence, next_cluster_trials)


def _with_each_host_once(evidence: Evidence) -> Evidence:
    """One that is named twice, as by its name and its address, would have two ranks on each GPU."""
    named, first_names = set(evidence.plan.hosts), dict[object, str]()
    nodes = (node for node in evidence.nodes if node.host in named and node.interfaces)
    again = {
        node.host for node in nodes if first_names.setdefault((node.names, node.interfaces), node.host) != node.host
    }
    hosts = tuple(host for host in evidence.plan.cluster_hosts if host not in again)
    plan = with_ranks(replace(evidence.plan, cluster_hosts=hosts), dict.fromkeys(hosts, 1))
    return replace(evidence, plan=plan, nodes=tuple(node for node in evidence.nodes if node.host not in again))


def _ranks_by_host(case: Case) -> dict[str, int]:
    """For those that have answered. One with no GPU keeps a rank, so that what is wrong with it is told."""
    gpus = {host: len(assignments[0].visible.gpus) for host, assignments in case.assignments.items()}
    return {host: gpus.get(host) or 1 for host in case.plan.hosts if case.evidence.node(host)}
