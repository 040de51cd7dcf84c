"""Gives each trial an agent: through the engine that was asked for, else through one that works."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace

from launchcheck.engines import direct, ray
from launchcheck.engines.connection import Connection, run_trial
from launchcheck.model.evidence import Evidence
from launchcheck.model.settings import Settings
from launchcheck.model.trial import Setting, Trial, TrialSpec
from launchcheck.model.words import count
from launchcheck.node.agent import Agent
from launchcheck.node.processes import ProcessError, current_limits

_CLEAN_UP_S = 0.4
_LONGEST_RAY_START_S = 30.0


class Agents:
    def __init__(
        self, settings: Settings, env: Mapping[str, str], cwd: str, deadline: float, progress: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._setting = Setting(dict(env), cwd, current_limits(), 0.0)
        self._deadline = deadline
        self._progress = progress

    def left_s(self) -> float:
        return max(0.0, self._deadline - time.monotonic() - _CLEAN_UP_S)

    def add_trial(self, evidence: Evidence, spec: TrialSpec) -> Evidence:
        try:
            if spec.purpose == "inspect":  # on this host and before Ray is touched, so that its errors come at once
                trial = self._run(Agent(), spec, share=1.0 if evidence.request.level == "static" else 0.3)
                return replace(evidence, trials=(*evidence.trials, trial))
            if self._settings.engine == "ray" and not evidence.plan.task_of:
                try:
                    self._progress("starting Ray")
                    agent = ray.connect(self._settings.ray_address, min(_LONGEST_RAY_START_S, self.left_s() / 2))
                    return replace(evidence, engine="ray", trials=(*evidence.trials, self._run(agent, spec)))
                except (ProcessError, OSError) as error:
                    evidence = replace(evidence, engine_reason=str(error))
            evidence = replace(evidence, engine="direct")
            return replace(evidence, trials=(*evidence.trials, self._run(direct.connect(self.left_s()), spec)))
        except (ProcessError, OSError) as error:
            return replace(evidence, interrupted=str(error))

    def add_shared_trial(
        self, evidence: Evidence, spec: TrialSpec, timeout_s: float, should_stop: Callable[[], bool]
    ) -> Evidence:
        """Inside a job, where every copy must have the same deadline and one may be told that another's rank broke."""
        self._deadline = time.monotonic() + timeout_s + _CLEAN_UP_S
        try:
            return replace(evidence, trials=(self._run(direct.connect(timeout_s), spec, should_stop=should_stop),))
        except (ProcessError, OSError) as error:
            return replace(evidence, interrupted=str(error))

    def _run(
        self, agent: Connection, spec: TrialSpec, share: float = 1.0, should_stop: Callable[[], bool] = bool
    ) -> Trial:
        """`share` is the part of the time left that the trial may take."""
        doing = (
            "looking at the job's Python" if spec.purpose == "inspect" else f"probing {count(spec.order.size, 'rank')}"
        )
        with closing(agent):
            setting = replace(self._setting, timeout_s=self.left_s() * share)
            return run_trial(agent, spec, setting, lambda stage: self._progress(f"{doing}: {stage}"), should_stop)
