"""Gives each trial its agents: through the engine that was asked for, else through one that works."""

import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from launchcheck.agent.process.supervised import ProcessError, current_limits
from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import working
from launchcheck.engines.connection import Connection, HeadStart, InProcess, Messages, Relay
from launchcheck.engines.direct.engine import Fleet, inherited
from launchcheck.engines.ray import private as ray
from launchcheck.engines.trials import Runner
from launchcheck.logs.classify import is_unreachable
from launchcheck.model.enums import EngineName, Level, Purpose
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import RemoteLaunch, SiteKind
from launchcheck.model.settings import Settings
from launchcheck.model.trial import RankEnvironment, TrialSpec
from launchcheck.model.words import count

_CLEAN_UP_S = 0.4
_LONGEST_RAY_START_S = 30.0
_SURVEY_ANSWER_S = 30.0
_DOING = {"inspect": "looking at the job's Python", "rehearsal": "rehearsing the program", "retry": "trying a workaround", "host": "trying each host", "hosts": "trying pairs of hosts", "gpus": "trying pairs of GPUs"}  # fmt: skip


class Agents:
    def __init__(
        self,
        evidence: Evidence,
        settings: Settings,
        env: Mapping[str, str],
        deadline: float,
        progress: Callable[[str], None],
    ) -> None:
        self._plan, self._here = evidence.plan, evidence.nodes[0].host
        self._ray_address = settings.ray_address
        self._wants_ray = settings.engine == EngineName.RAY and not evidence.plan.task_of
        self._settings = {self._here: RankEnvironment(dict(env), evidence.cwd, current_limits())}
        self._deadline = deadline
        self._progress = progress
        self._fleet: Fleet | None = None
        self._ray: Relay | None = None
        self._starting: ray.Private | None = None

    def left_s(self) -> float:
        return max(0.0, self._deadline - time.monotonic() - _CLEAN_UP_S)

    def __enter__(self) -> "Agents":
        return self

    def __exit__(self, interruption: object, *_: object) -> None:
        try:
            self._drop_ray()
        finally:
            if self._fleet:
                self._fleet.close(in_order=interruption is None)

    def warm_up(self) -> None:
        """For one host: the engine starts while the job's Python is looked at. A failure is met again when it is needed."""
        with suppress(ProcessError, OSError):
            if not self._wants_ray:
                self._fleet = Fleet(self._plan, self._here, self._settings[self._here], self.left_s)
            elif not self._ray_address:
                self._starting = ray.Private()

    def _direct(self) -> Fleet:
        self._fleet = self._fleet or Fleet(self._plan, self._here, self._settings[self._here], self.left_s)
        return self._fleet

    def _drop_ray(self) -> None:
        if relay := self._ray or (self._starting and self._starting.relay):
            relay.close()
        self._ray, self._starting, self._wants_ray = None, None, False

    def _ray_start_s(self) -> float:
        return min(_LONGEST_RAY_START_S + len(self._plan.hosts) / 8, self.left_s() / 2)

    def _start_ray(self, evidence: Evidence) -> Messages:
        """The agents' greetings, where they are the first on their hosts."""
        self._progress("starting Ray")
        others = evidence.plan.other_hosts
        if self._ray_address:
            self._ray, greetings = ray.join(self._ray_address, (self._here, *others), self._here, self._ray_start_s())
            return greetings
        if evidence.survey and any(not miss.instead for miss in evidence.survey.misses):
            raise ProcessError("some of the hosts do not reach each other")
        addresses = {host: address for host, (_, address) in working(Case(evidence)).items()} if others else {}
        if not addresses.keys() >= set(others):
            raise ProcessError("a host has no address")
        private = self._starting or ray.Private(
            addresses.get(self._here) or _address_toward(addresses[others[0]]) if others else "127.0.0.1"
        )
        self._ray = private.relay
        private.connect(
            self._here,
            {host: addresses[host] for host in others},
            self._fleet.relay if self._fleet else None,
            self._ray_start_s(),
        )
        return {}

    def _without_ray(self, evidence: Evidence, error: Exception) -> Evidence:
        self._drop_ray()
        if self._fleet:
            self._fleet.relay.ask(dict.fromkeys(self._settings, {"do": "dismiss"}), _SURVEY_ANSWER_S)
        return replace(evidence, engine_reason=str(error))

    def add_survey(self, evidence: Evidence, remote: RemoteLaunch) -> Evidence:
        """Puts an agent on each of the other hosts, and adds what they say."""
        try:
            greetings: Messages = {}
            if self._wants_ray and self._ray_address:
                try:
                    greetings = self._start_ray(evidence)
                    del greetings[self._here]
                except (ProcessError, OSError) as error:
                    evidence = self._without_ray(evidence, error)
            self._progress(f"asking {count(len(evidence.plan.other_hosts), 'other host')}")
            if not self._ray:
                greetings, absences = self._direct().reach_out(remote)
                evidence = replace(evidence, absences=tuple(absences))
            return self._survey(evidence, remote, greetings)
        except (ProcessError, OSError) as error:
            return replace(evidence, interrupted=str(error))

    def _survey(self, evidence: Evidence, remote: RemoteLaunch, greetings: Messages) -> Evidence:
        from launchcheck.workflows.steps.survey import add_survey as survey

        host_env = {}
        for host, greeting in greetings.items():
            by_slurm = remote.kind == SiteKind.SRUN and not self._ray
            self._settings[host], host_env[host] = inherited(
                evidence.plan, remote, self._settings[self._here], greeting, by_slurm
            )
        runner = Runner(self._ray or self._direct().relay, self._here, self._settings)

        def ask(messages: Messages) -> Messages:
            return {
                host: answer for host, answer in runner.ask(messages, _SURVEY_ANSWER_S).items() if "lost" not in answer
            }

        evidence = replace(evidence, plan=replace(evidence.plan, host_env=host_env))
        return self._with_losses(survey(evidence, ask, self._settings, self.left_s), runner.lost)

    def _with_losses(self, evidence: Evidence, lost: Mapping[str, str]) -> Evidence:
        remote = evidence.plan.remote
        if not lost:
            return evidence
        if remote is None or self._here in lost:
            raise ProcessError(next(iter(lost.values())))
        absences = self._direct().look_for(remote, lost)
        if self._ray_address and self._ray:  # the user's cluster may have no sshd at all
            absences = [replace(each, refused=each.refused and is_unreachable(each.reason)) for each in absences]
        return replace(evidence, absences=(*evidence.absences, *absences))

    def add_trials(self, evidence: Evidence, specs: Sequence[TrialSpec]) -> Evidence:
        try:
            if (
                specs[0].purpose == Purpose.INSPECT
            ):  # before a private Ray is waited for, so that its errors come at once
                share = 1.0 if evidence.request.level == Level.STATIC else 0.3
                with closing(InProcess()) as own:
                    agents: Connection = (self._ray or self._direct().relay) if len(self._settings) > 1 else own
                    return self._with_losses(*self._run(evidence, agents, specs, share))
            if self._wants_ray:
                try:
                    return self._run_on_ray(evidence, specs)
                except (ProcessError, OSError) as error:
                    if self._ray_address and len(self._settings) > 1 and not self._fleet:
                        raise
                    evidence = self._without_ray(evidence, error)
            evidence = replace(evidence, engine=evidence.engine or EngineName.DIRECT)
            return self._with_losses(*self._run(evidence, self._direct().relay, specs))
        except (ProcessError, OSError) as error:
            return replace(evidence, interrupted=str(error))

    def _run_on_ray(self, evidence: Evidence, specs: Sequence[TrialSpec]) -> Evidence:
        def connected() -> Connection:
            if not self._ray:
                self._start_ray(evidence)
            assert self._ray
            return self._ray

        if self._starting and not self._ray and specs[0].launcher_argv:
            with closing(HeadStart(connected)) as agents:
                return self._with_losses(*self._run(replace(evidence, engine=EngineName.RAY), agents, specs))
        evidence, lost = self._run(replace(evidence, engine=EngineName.RAY), connected(), specs)
        if lost and self._fleet and self._fleet.all_answer(lost):
            raise ProcessError(next(iter(lost.values())))  # the hosts are there, so it is Ray that failed
        return self._with_losses(evidence, lost)

    def add_shared_trial(
        self, evidence: Evidence, spec: TrialSpec, timeout_s: float, should_stop: Callable[[], bool]
    ) -> Evidence:
        """Inside a job, where every copy must have the same deadline and one may be told that another's rank broke."""
        self._deadline = time.monotonic() + timeout_s + _CLEAN_UP_S
        try:
            return self._run(replace(evidence, trials=()), self._direct().relay, [spec], should_stop=should_stop)[0]
        except (ProcessError, OSError) as error:
            return replace(evidence, interrupted=str(error))

    def _run(
        self,
        evidence: Evidence,
        agents: Connection,
        specs: Sequence[TrialSpec],
        share: float = 1.0,
        should_stop: Callable[[], bool] = bool,
    ) -> tuple[Evidence, dict[str, str]]:
        """Also returns the hosts that were lost. `share` is the part of the time left that the trials may take."""
        doing = _DOING.get(specs[0].purpose, f"probing {count(specs[0].config.size, 'rank')}")
        starter = HeadStart.STARTER if isinstance(agents, HeadStart) else self._here
        runner = Runner(agents, starter, self._settings | {starter: self._settings[self._here]})
        trials = runner.run(
            specs,
            self.left_s() * share,
            lambda stage: self._progress(doing if specs[0].config.steps else f"{doing}: {stage}"),
            should_stop,
        )
        return replace(evidence, trials=(*evidence.trials, *trials)), runner.lost


def _address_toward(address: str) -> str:
    """This host's own. Only the route is looked up: nothing is sent."""
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        return str(probe.getsockname()[0])
