"""One check, shared by the copies of launchcheck inside a job.

Each copy inspects its own host and sends the leader its evidence. The leader then checks the whole job as it would from
outside, with the copies as its agents, and tells them all the verdict.
"""

import contextlib
import socket
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.agent.channel import Channel
from launchcheck.engines.engine import Job
from launchcheck.engines.fallback import WithFallback
from launchcheck.engines.in_job.copy import CopyAgent, follow
from launchcheck.engines.in_job.engine import Copy, InJob
from launchcheck.engines.in_job.merge import merge_evidence
from launchcheck.engines.in_job.peers import Peers
from launchcheck.engines.in_job.rendezvous import Follower, lead_or_call, leading, wait_for_followers
from launchcheck.engines.in_process import InProcess
from launchcheck.model.errors import ProcessError
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import Conclusion, Hello, pack
from launchcheck.model.node import NodeFacts
from launchcheck.model.report import Report
from launchcheck.model.secrets import without_secrets
from launchcheck.model.settings import Settings
from launchcheck.model.words import numbered
from launchcheck.rules.judge import judge
from launchcheck.strategy.next_trials import next_inspections, wants_survey
from launchcheck.workflows.steps.survey import survey_network
from launchcheck.workflows.steps.trials import add_trials


def check_with_copies(evidence: Evidence, peers: Peers, settings: Settings, job: Job) -> Report:
    if not peers.leads:
        job = replace(job, show=lambda _: None)
    with WithFallback(InProcess(job)) as local:
        own = add_trials(local, evidence, next_inspections)
    env = job.environment.env
    hello = Hello(peers.digest("caller"), peers.index, without_secrets(own, env))
    found = lead_or_call(peers, env, job.deadline)
    if isinstance(found, socket.socket):
        with leading(found, peers, _names(own.nodes[0]), env):
            return _lead(wait_for_followers(found, peers, job.deadline), hello, own, peers, settings, job)
    # With no leader there is no shared verdict, and all that do not stop must start.
    if found is None:
        reason = f"the first copy never answered at {', '.join(peers.addresses) or 'any address'}"
        return judge(replace(hello.evidence, absent=reason))
    with contextlib.closing(CopyAgent(own, job.environment, found.address)) as agent:
        verdict = follow(found, hello, agent, job.deadline)
    if verdict is None:
        return judge(replace(hello.evidence, absent="the first copy went away"))
    return replace(judge(hello.evidence), verdict=verdict, findings=(), told_by_peer=True)


def _lead(
    followers: Sequence[Follower], hello: Hello, own: Evidence, peers: Peers, settings: Settings, job: Job
) -> Report:
    with contextlib.ExitStack() as channels:
        for follower in followers:
            channels.callback(follower.channel.close)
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
            evidence = _gather(InJob(whole_job, copies, CopyAgent(own, job.environment)), evidence)
        else:
            evidence = replace(evidence, absent=_name_the_absent(peers, hellos))
        report = judge(without_secrets(evidence, job.environment.env))
        for follower in followers:
            with contextlib.suppress(ProcessError):
                follower.channel.send(pack(Conclusion(report.verdict)))
        return report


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


def _names(node: NodeFacts) -> list[str]:
    """Those by which another host may reach it."""
    return [node.host, *(name for name in node.names if name[0].isdigit() and not name.startswith("127."))]
