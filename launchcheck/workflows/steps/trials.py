"""The part of the pipeline that starts processes: the survey, then trials until no more are wanted."""

from collections.abc import Callable, Mapping

from launchcheck.engines.fallback import Agents
from launchcheck.engines.in_job.peers import find_place
from launchcheck.model.evidence import Evidence
from launchcheck.model.report import Report
from launchcheck.model.settings import Settings
from launchcheck.rules.judge import judge
from launchcheck.strategy.next_trials import may_probe, next_trials, wants_survey

_SHORTEST_ROUND_S = 9.0  # with less, a slow start could pass for a hang


def try_and_judge(
    evidence: Evidence,
    settings: Settings,
    env: Mapping[str, str],
    deadline: float,
    progress: Callable[[str], None],
    seal: Callable[[Evidence], Evidence],
) -> Report:
    """`seal` takes the secrets out of the evidence that copies inside a job send each other."""
    starts_ranks = evidence.request.level.starts_ranks
    place = find_place(evidence.plan, env) if starts_ranks else None
    with Agents(
        evidence, settings, env, deadline, progress if place is None or place.leads else lambda _: None
    ) as agents:
        if place is None and evidence.plan.remote and wants_survey(evidence):
            evidence = agents.add_survey(evidence, evidence.plan.remote)
        elif place is None and starts_ranks and len(evidence.plan.hosts) == 1 and may_probe(evidence):
            agents.warm_up()
        while specs := next_trials(evidence, with_ranks=place is None):
            if specs[0].members and agents.left_s() < _SHORTEST_ROUND_S:
                break
            evidence = agents.add_trials(evidence, specs)
        if place is None:
            return judge(evidence)
        from launchcheck.engines.in_job.engine import Meeting

        return Meeting(place, evidence, agents, env, deadline, seal).hold()
