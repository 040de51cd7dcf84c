"""One check, shared by the copies of launchcheck inside a job.

Each copy inspects its own host and sends the leader its evidence. The leader then checks the whole job as it would from
outside, with the copies as its agents, and tells them all the verdict.
"""

import contextlib
import math
import socket
import time
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.agent.channel import Channel
from launchcheck.agent.watch.folder import new_door
from launchcheck.engines.engine import Job
from launchcheck.engines.fallback import WithFallback
from launchcheck.engines.in_job.copy import CopyAgent, follow
from launchcheck.engines.in_job.engine import Copy, InJob
from launchcheck.engines.in_job.merge import merge_evidence
from launchcheck.engines.in_job.peers import Peers
from launchcheck.engines.in_job.rendezvous import LOOPBACK, Follower, hear_from, lead_or_call, leading, let_in
from launchcheck.engines.in_process import InProcess
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import Conclusion, Hello, pack
from launchcheck.model.plan import Plan
from launchcheck.model.report import Report
from launchcheck.model.secrets import without_secrets
from launchcheck.model.settings import Settings
from launchcheck.model.words import numbered
from launchcheck.rules.judge import judge
from launchcheck.strategy.next_trials import next_inspections, wants_survey
from launchcheck.workflows.steps.planner import Planner
from launchcheck.workflows.steps.static import with_files_as_they_are_now
from launchcheck.workflows.steps.survey import survey_network
from launchcheck.workflows.steps.trials import add_trials

# A launcher starts its tasks together, so they wait a twelfth of --timeout for each other, and at least this long.
_LEAST_PATIENCE_S = 10.0
_BRIEF_WAIT_S = 2.0
_SHORTEST_USUAL_TIMEOUT_S = 30.0  # that a program gives to init_process_group


def check_with_copies(evidence: Evidence, peers: Peers, settings: Settings, job: Job, planner: Planner) -> Report:
    env = planner.env  # launchcheck's own, which a job in a container does not share
    patience_s = max(_LEAST_PATIENCE_S, settings.timeout_s() / 12) if peers.launcher else job.left_s()
    meet_by = job.deadline if peers.launcher else min(job.deadline, time.monotonic() + _longest_wait_s(evidence.plan))
    found = lead_or_call(peers, env, min(meet_by, time.monotonic() + patience_s), job.show)
    if isinstance(found, socket.socket):
        with leading(found, peers, evidence.nodes[0].reachable_as, env), contextlib.ExitStack() as channels:
            callers = let_in(found, peers, patience_s, meet_by, job.show)
            for channel in callers:
                channels.callback(channel.close)
            own, hello = _inspect(evidence, peers, job, planner)
            return _lead(hear_from(callers, job.deadline), hello, own, peers, settings, job)
    job = replace(job, show=lambda _: None)
    own, hello = _inspect(evidence, peers, job, planner)
    # With no leader there is no shared verdict, and all that do not stop must start.
    if found is None:
        reason = f"the first copy never answered at {', '.join(peers.addresses) or 'any address'}"
        return judge(replace(hello.evidence, absent=reason))
    with contextlib.closing(CopyAgent(own, job, found.address)) as agent:
        told = follow(found, hello, agent, job.deadline)
    if told is None:
        return judge(replace(hello.evidence, absent="the first copy went away"))
    door = told.door and replace(told.door, addresses=(found.address,), is_own=False)
    return replace(judge(hello.evidence), verdict=told.verdict, findings=(), told_by_peer=True, door=door)


def _longest_wait_s(plan: Plan) -> float:
    """Another host may run the job without launchcheck, and must not give up while this one waits for a copy there."""
    group, torch_group = plan.group, plan.program and plan.program.group
    if group and group.has_unchecked_peers:
        return _BRIEF_WAIT_S
    if group and group.only_the_ranks_meet and plan.program and plan.program.makes_no_group:
        return _BRIEF_WAIT_S  # the job itself waits for nobody
    if group and group.timeout_s:
        return group.timeout_s / 3
    return _SHORTEST_USUAL_TIMEOUT_S / 3 if torch_group and torch_group.has_own_timeout else math.inf


def _inspect(evidence: Evidence, peers: Peers, job: Job, planner: Planner) -> tuple[Evidence, Hello]:
    """This copy's evidence, and what it tells the others of it."""
    evidence = with_files_as_they_are_now(evidence, planner)
    with WithFallback(InProcess(job)) as local:
        own = add_trials(local, evidence, next_inspections)
    return own, Hello(peers.index, without_secrets(own, job.environment.env))


def _lead(
    followers: Sequence[Follower], hello: Hello, own: Evidence, peers: Peers, settings: Settings, job: Job
) -> Report:
    members: list[tuple[Channel | None, Hello]] = [(None, hello), *followers]
    members.sort(key=lambda member: member[1].index or 0)
    hellos = [each for _, each in members]
    complete = len(members) == peers.size
    evidence, ranks = merge_evidence([each.evidence for each in hellos], peers.launcher or "the user", complete)
    if complete:
        copies = [
            Copy(each.evidence.nodes[0].host, [rank.rank for rank in its_ranks], channel)
            for (channel, each), its_ranks in zip(members, ranks, strict=True)
        ]
        # Only now is it known how many hosts there are, and more hosts get more time.
        more_s = max(0.0, settings.timeout_s(len(evidence.plan.hosts)) - settings.timeout_s(len(job.plan.hosts)))
        whole_job = replace(job, plan=evidence.plan, deadline=job.deadline + more_s)
        evidence = _gather(InJob(whole_job, copies, CopyAgent(own, job)), evidence)
    else:
        evidence = replace(evidence, absent=_name_the_absent(peers, hellos))
    report = judge(without_secrets(evidence, job.environment.env))
    door = new_door([LOOPBACK] * (not peers.one_host)) if settings.watch else None
    for follower in followers:
        with contextlib.suppress(ProcessError):
            follower.channel.send(pack(Conclusion(report.verdict, door)))
    return replace(report, door=door)


def _gather(engine: InJob, evidence: Evidence) -> Evidence:
    with WithFallback(engine) as engines:
        evidence = engines.attempt(lambda engine, known: engine.reach_other_hosts(known), evidence)
        if len(evidence.plan.hosts) > 1 and wants_survey(evidence):
            evidence = engines.attempt(survey_network, evidence)
        return add_trials(engines, evidence)


def _name_the_absent(peers: Peers, present: Sequence[Hello]) -> str:
    if peers.index is None:
        return f"only {len(present)} of {peers.size} hosts arrived"
    absent = set(range(peers.size)) - {each.index for each in present if each.index is not None}
    return f"{numbered('task' if peers.launcher else 'node rank', absent)} never arrived"
