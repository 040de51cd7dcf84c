"""Runs one round of trials on an engine's agents. Trials that share no host run side by side."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from launchcheck.engines.clock import clock_for
from launchcheck.engines.engine import Engine
from launchcheck.model.enums import Purpose
from launchcheck.model.errors import ProcessError
from launchcheck.model.messages import Collect, End, FindFreePort, Poll, Prepare, Start
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Progress, RankResult, Store, Trial, TrialSpec, merge_trials

_ANSWER_S = 10.0
_POLL_S, _POLLS_A_SECOND = 0.1, 1000  # with many hosts each tells its progress less often
_LONG_ANSWER_S = 30.0  # for reading binaries, or waiting until killed ranks have gone


class _Run:
    """One trial, shared out among agents."""

    def __init__(self, engine: Engine, spec: TrialSpec, timeout_s: float) -> None:
        self.spec, self.clock, self._engine = spec, clock_for(spec, timeout_s), engine
        ranks = spec.config.ranks
        job_ranks = spec.members or [rank.rank for rank in ranks]
        agents = [engine.agent_for(rank.host, number) for rank, number in zip(ranks, job_ranks, strict=True)]
        self.store_agent = agents[0]
        # Each agent's ranks, by their positions. The launcher's agent takes part even if it has none.
        self.shares: dict[str, list[int]] = {engine.launcher_agent: []} if spec.launcher_argv else {}
        for position, agent in enumerate(agents):
            self.shares.setdefault(agent, []).append(position)
        self.starters = [engine.launcher_agent] if spec.launcher_argv else list(self.shares)
        self._heard: dict[str, tuple[Progress, float]] = {}  # the last from each agent, and when it came

    @property
    def needs_a_store(self) -> bool:
        """The ranks of one agent meet through a file. Several agents' ranks need a TCP store, even on one host."""
        if self.spec.config.jax and Stage.JAX in self.spec.config.stages:  # its coordinator knows no files
            return True
        return not self.spec.purpose.has_no_group and (bool(self.spec.store_address) or len(self.starters) > 1)

    @property
    def is_broken_up(self) -> bool:
        """Whether it has lost an agent that the others cannot do without."""
        lost = sum(agent in self._engine.lost for agent in self.shares)
        return lost == len(self.shares) or (lost > 0 and not self.spec.purpose.has_no_group)

    def set_store(self, port: int) -> None:
        config = self.spec.config
        store = Store(self.spec.store_address or "127.0.0.1", port, config.ranks[0].rank)
        self.spec = replace(self.spec, config=replace(config, store=store))

    def _part(self, agent: str) -> TrialSpec:
        spec, positions = self.spec, self.shares[agent]
        ranks = tuple(spec.config.ranks[position] for position in positions)
        host_variables = spec.host_variables.get(ranks[0].host if ranks else agent, {})
        config = replace(
            spec.config,
            ranks=ranks,
            ordinals=tuple(spec.config.ordinals[position] for position in positions if spec.config.ordinals),
            variables=host_variables | spec.changes,
        )
        members = tuple(spec.members[position] for position in positions if spec.members)
        # The command may name every host, and the others need only know that there is one.
        launcher_argv = spec.launcher_argv if agent == self._engine.launcher_agent else spec.launcher_argv[:1]
        return replace(spec, config=config, host_variables={}, members=members, launcher_argv=launcher_argv)

    def preparations(self) -> dict[str, Prepare]:
        environments = self._engine.environments
        if not self.spec.launcher_argv:
            return {agent: Prepare(self._part(agent), environments[agent]) for agent in self.shares}
        # The launcher gives its ranks their variables, and names one scratch folder to them all.
        scratch_name = "lc-" + os.urandom(6).hex() if len(self.shares) > 1 else None
        environment = self._engine.job.environment
        return {agent: Prepare(self._part(agent), environment, scratch_name) for agent in self.shares}

    def hear(self, agent: str, progress: Progress) -> bool:
        """Returns whether that agent may have more to tell."""
        self._heard[agent] = progress, time.monotonic()
        has_launcher = bool(self.spec.launcher_argv) and agent == self._engine.launcher_agent
        return has_launcher or self.spec.purpose == Purpose.REHEARSAL or not progress.is_over

    def is_over(self) -> bool:
        if self.is_broken_up:
            return True
        agents, now = [agent for agent in self.shares if agent not in self._engine.lost], time.monotonic()
        if not all(agent in self._heard for agent in agents):
            return False
        # An agent whose ranks have ended is not asked again, and has been silent since.
        heard = map(self._heard.__getitem__, agents)
        parts = [replace(part, silent_s=part.silent_s + now - at) if part.is_over else part for part, at in heard]
        return self.clock.is_over(parts)

    def trial(self, results: Mapping[str, Trial]) -> Trial:
        parts = [results.get(agent) or self._unheard_part(agent) for agent in self.shares]
        return replace(
            merge_trials(parts, by_launcher=bool(self.spec.launcher_argv)),
            timeout_s=self.clock.timeout_s,
            stalled=self.clock.stalled,
            members=self.spec.members,
            changes=self.spec.changes,
        )

    def _unheard_part(self, agent: str) -> Trial:
        ranks = tuple(RankResult(rank.rank, rank.host) for rank in self._part(agent).config.ranks)
        return Trial(self.spec.purpose, self.spec.config.stages, ranks)


def run_trials(
    engine: Engine, specs: Sequence[TrialSpec], timeout_s: float, on_stage: Callable[[Stage], None]
) -> list[Trial]:
    """Agents that go away meanwhile are left in `engine.lost`."""
    runs = running = [_Run(engine, spec, timeout_s) for spec in specs]
    run_of = {agent: run for run in runs for agent in run.shares}
    poll = Poll(max(_POLL_S, len(run_of) / _POLLS_A_SECOND))
    results: dict[str, Trial] = {}
    try:
        _start(engine, runs)
        due = _agents(run for run in runs if not run.is_broken_up)
        while running:
            left_s = running[0].clock.deadline - time.monotonic()
            answer_s = poll.wait_s + min(_ANSWER_S, max(_ANSWER_S / 2, left_s))
            news = engine.ask_and_go_on(dict.fromkeys(due, poll), answer_s)
            due = [agent for agent, progress in news.items() if run_of[agent].hear(agent, progress)]
            over = dict.fromkeys(run for run in running if run.is_over())
            on_stage(min((run.clock.stage for run in running), key=lambda stage: stage.position))
            results |= _finish(engine, list(over))
            due = [agent for agent in due if run_of[agent] not in over]
            running = [run for run in running if run not in over]
    except ProcessError:
        engine.ask(dict.fromkeys(_agents(running), End()), _LONG_ANSWER_S)
        raise
    return [run.trial(results) for run in runs]


def _agents(runs: Iterable[_Run]) -> list[str]:
    return [agent for run in runs for agent in run.shares]


def _start(engine: Engine, runs: Sequence[_Run]) -> None:
    with_store = {run.store_agent: run for run in runs if run.needs_a_store}
    for agent, port in engine.ask(dict.fromkeys(with_store, FindFreePort()), _ANSWER_S).items():
        with_store[agent].set_store(port.number or 0)
    preparations = {agent: message for run in runs for agent, message in run.preparations().items()}
    starts = dict.fromkeys((agent for run in runs for agent in run.starters), Start())
    early = engine.launcher_agent
    if engine.starts_launcher_early:
        engine.ask({early: preparations.pop(early)}, _ANSWER_S)
        engine.ask({early: starts.pop(early)}, _ANSWER_S)
    engine.ask(preparations, _LONG_ANSWER_S)
    broken_up = set(_agents(run for run in runs if run.is_broken_up))
    engine.ask({agent: start for agent, start in starts.items() if agent not in broken_up}, _ANSWER_S)


def _finish(engine: Engine, runs: Sequence[_Run]) -> dict[str, Trial]:
    """Every host is looked at before any rank is ended, or its peers would show that as a fault."""
    reads_binaries = any(run.spec.purpose == Purpose.INSPECT for run in runs)
    requests = {agent: Collect(run.clock.timed_out) for run in runs for agent in run.shares}
    results = engine.ask(requests, _LONG_ANSWER_S if reads_binaries else _ANSWER_S)
    engine.ask(dict.fromkeys(requests, End()), _LONG_ANSWER_S)
    return results
