"""The trials that put GPUs under load, with no group: a second timing of those that seemed slow, and the burn."""

from collections.abc import Collection
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.speed import Speeds, trial_for
from launchcheck.model.enums import Purpose
from launchcheck.model.stages import Stage
from launchcheck.model.trial import TrialSpec
from launchcheck.strategy.specs import job_trial
from launchcheck.strategy.subsets import Subsets

_SETTING_UP = (Stage.START, Stage.IMPORT, Stage.DEVICE)
_SETTING_UP_S = 60.0


def load_trials(case: Case, hosts: Collection[str]) -> list[TrialSpec]:
    """The next one. `hosts` are those whose ranks have got through their stages."""
    speeds, burn_s = Speeds(case), case.request.burn_s
    if speeds.second_trial is None and speeds.suspects:
        subsets = Subsets(case, job_trial(case.evidence))
        if members := set(speeds.ranks_to_time_again()).intersection(subsets.ranks_on(hosts)):
            spec = subsets.trial(Purpose.SPEED, list(members), stages=(*_SETTING_UP, Stage.SPEED), thorough=True)
            return [replace(spec, enough_s=_SETTING_UP_S)]
    if burn_s and hosts and trial_for(case, Purpose.BURN) is None:
        subsets = Subsets(case, job_trial(case.evidence))
        spec = subsets.trial(Purpose.BURN, subsets.ranks_on(hosts), stages=(*_SETTING_UP, Stage.BURN))
        return [replace(spec, enough_s=_SETTING_UP_S)]
    return []
