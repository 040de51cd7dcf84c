"""What a rank inherits on another host: that host's own variables and limits, and what the launcher takes along."""

from collections.abc import Mapping
from dataclasses import replace

from launchcheck.engines.engine import Engine
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import Greeting
from launchcheck.model.plan import VISIBLE, Plan
from launchcheck.model.trial import RankEnvironment
from launchcheck.plan.command import variables_that_matter


def add_hosts(engine: Engine, evidence: Evidence, greetings: Mapping[str, Greeting], in_step: bool) -> Evidence:
    """Tells the engine and the plan of the hosts whose agents have greeted. `in_step`: Slurm has started those agents."""
    plan, own, host_env = evidence.plan, engine.job.environment, {}
    for host, greeting in greetings.items():
        if in_step:  # the step has the job's variables already, and that host's GPUs
            env = greeting.env
            host_env[host] = {name: value for name, value in plan.env.items() if name != VISIBLE}
            if VISIBLE in env:
                host_env[host][VISIBLE] = env[VISIBLE]
        else:
            env = greeting.env | forwarded(plan, own.env)
            host_env[host] = variables_that_matter(greeting.env | forwarded(plan, plan.env))
        engine.environments[host] = RankEnvironment(env, own.cwd, greeting.limits)
    return replace(evidence, plan=replace(plan, host_env=host_env))


def forwarded(plan: Plan, env: Mapping[str, str]) -> dict[str, str]:
    if plan.remote is None:
        return {}
    return {name: value for name, value in env.items() if plan.remote.passes(name)} | plan.remote.adds
