"""Which engine serves a check, and what happens when it fails."""

import importlib.util
from dataclasses import replace

import pytest

from launchcheck.engines.direct.engine import Direct
from launchcheck.engines.engine import Engine
from launchcheck.engines.fallback import WithFallback, choose_engine
from launchcheck.engines.ray.joined import JoinedRay
from launchcheck.engines.ray.private import PrivateRay
from launchcheck.model.enums import EngineName
from launchcheck.model.errors import ProcessError
from launchcheck.model.messages import Done, Failed, FindFreePort, Lost, Start
from launchcheck.model.settings import Settings
from launchcheck.strategy.specs import job_trial
from tests.support.evidence import evidence, job_for

KNOWN = evidence("torchrun --nproc-per-node 2 train.py", level="quick")
IN_A_TASK = {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_RANK": "0"}


@pytest.mark.parametrize(
    ("settings", "env", "kind"),
    [
        (Settings(), {}, PrivateRay),
        (Settings(ray_address="127.0.0.1:6379"), {}, JoinedRay),
        (Settings(engine=EngineName.DIRECT, ray_address="127.0.0.1:6379"), {}, Direct),
        (Settings(), IN_A_TASK, Direct),
    ],
)
def test_the_choice(settings, env, kind):
    assert type(choose_engine(settings, job_for(evidence("python train.py", env=env)))) is kind


def ask_for_a_port(engine, known):
    engine.before_ranks(known, job_trial(known))
    assert engine.ask({"node1": FindFreePort()}, 30)["node1"].number
    return replace(known, engine=engine.name)


@pytest.mark.parametrize("settings", [Settings(), Settings(ray_address="127.0.0.1:6379")])
def test_without_ray_the_direct_engine_does_the_work_and_the_reason_is_kept(monkeypatch, settings):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with WithFallback(choose_engine(settings, job_for())) as engines:
        after = engines.attempt(ask_for_a_port, KNOWN)
    assert (after.engine, after.interrupted) == (EngineName.DIRECT, None)
    assert after.engine_reason == "Ray is not installed beside launchcheck"


def test_the_last_engines_failure_is_evidence_and_no_exception():
    with WithFallback(Direct(job_for())) as engines:
        after = engines.attempt(lambda engine, _: engine.ask({"node1": Start()}, 30), KNOWN)
    assert after == replace(KNOWN, interrupted="the agent lost the trial")


class Scripted(Engine):
    def __init__(self, **replies):
        super().__init__(job_for())
        self.replies, self.asked = replies, []

    def deliver(self, messages, timeout_s):
        self.asked.append(sorted(messages))
        return {agent: self.replies[agent] for agent in messages}

    def close(self, in_order=True):
        self.closed_in_order = in_order


def test_a_lost_agent_is_not_asked_again():
    engine, both = Scripted(node1=Done(), node2=Lost("no route")), dict.fromkeys(["node1", "node2"], Start())
    assert engine.ask(both, 1) == engine.ask(both, 1) == {"node1": Done()}
    assert (engine.asked, engine.first_loss) == ([["node1", "node2"], ["node1"]], "no route")


def test_another_hosts_failure_is_told_with_its_name():
    with pytest.raises(ProcessError, match="^node2: disk full$"):
        Scripted(node2=Failed("disk full")).ask({"node2": Start()}, 1)


def test_an_interrupted_check_does_not_wait_for_the_other_hosts():
    engine = Scripted()
    with pytest.raises(KeyboardInterrupt), WithFallback(engine):
        raise KeyboardInterrupt
    assert engine.closed_in_order is False
