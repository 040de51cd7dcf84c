"""The runner, with an engine whose agents answer when they like."""

from collections import Counter
from dataclasses import replace

from launchcheck.engines.engine import Engine
from launchcheck.engines.runner import run_trials
from launchcheck.model import messages
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Progress, RankProgress
from launchcheck.strategy.specs import job_trial
from tests.support.evidence import job_for
from tests.support.faulty_cluster import many_hosts, played


class Unhurried(Engine):
    """node1 is done at once, node2 after five polls, and node3 answers its one poll at the tenth look."""

    def __init__(self, evidence):
        super().__init__(job_for(evidence))
        self.environments = dict.fromkeys(evidence.plan.hosts, self.job.environment)
        self.polls, self.looks, self.specs = Counter(), 0, {}

    def deliver(self, sent, timeout_s):
        return {host: self._answer(host, message) for host, message in sent.items()}

    def _answer(self, host, message):
        if isinstance(message, messages.Prepare):
            self.specs[host] = message.spec
        if isinstance(message, messages.Collect):
            return played(replace(self.specs[host], purpose="inspect"), None)
        return messages.PortNumber(1) if isinstance(message, messages.FindFreePort) else messages.Done()

    def post(self, sent, timeout_s):
        self.polls.update(sent.keys())
        self.looks += 1
        ended = {host: host == "node1" or self.polls[host] == 5 for host in sent if host != "node3"}
        ended |= {"node3": True} if self.looks == 10 else {}
        return {host: Progress((RankProgress(Stage.IMPORT, done),), 0) for host, done in ended.items()}

    def close(self, in_order=True):
        """It has started nothing."""


def test_hosts_are_not_polled_in_step():
    engine = Unhurried(evidence := many_hosts(3))
    [trial] = run_trials(engine, [replace(job_trial(evidence), launcher_argv=())], 60, lambda _: None)
    assert (engine.polls, engine.looks, trial.finished) == ({"node1": 1, "node2": 5, "node3": 1}, 10, True)


def test_the_launchers_command_goes_to_its_own_host_alone():
    engine = Unhurried(evidence := many_hosts(3))
    run_trials(engine, [job_trial(evidence)], 60, lambda _: None)
    assert [("node3" in str(engine.specs[host].launcher_argv)) for host in evidence.plan.hosts] == [True, False, False]
