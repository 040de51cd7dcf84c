"""Cause, not symptom: puts what was suspected beforehand together with how the ranks then failed."""

from collections.abc import Iterator
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import lies_between_ranks
from launchcheck.analysis.relevance import doubt_about
from launchcheck.model.enums import Device
from launchcheck.model.stages import GROUP_STAGES, Stage
from launchcheck.model.trial import Trial
from launchcheck.rules.diagnosis import (
    OBSERVED,
    Citation,
    Diagnosis,
    Impact,
)
from launchcheck.rules.memory import limits
from launchcheck.rules.merge import across_hosts
from launchcheck.rules.network import differences, hosts, isolation
from launchcheck.rules.network import links as network
from launchcheck.rules.ranks import crashes, hangs

# These say that the ranks did not get together, and not why.
_VAGUE = (
    "rank-crashed", "rendezvous-timeout", "collective-timeout", "launcher-failed", "check-incomplete", "ssh-failed",
    "network-interface", "program-not-found",
)  # fmt: skip
_WORTH_ISOLATING = (
    "rank-crashed",
    "rendezvous-timeout",
    "collective-timeout",
    "p2p-broken",
    "allreduce-wrong",
    "hosts-differ",
)


def sufficient_causes(case: Case) -> list[Diagnosis]:
    """Each would by itself keep the ranks apart."""
    return across_hosts([*hosts.suspects(case), *network.suspects(case)])


def _symptoms(case: Case) -> list[Diagnosis]:
    trial, lost = case.evidence.decisive_trial, {each.host for each in case.evidence.absences}
    if trial and any(rank.host in lost and rank.stage is None for rank in trial.ranks):
        return []
    return [*crashes.findings(case), *hangs.findings(case)]


def _is_explained(case: Case, symptom: Diagnosis, causes: list[Diagnosis]) -> bool:
    trial = case.evidence.decisive_trial
    if not (trial and causes and causes[0].impact is not Impact.NONE and symptom.code in _VAGUE):
        return False
    return lies_between_ranks(trial) or (symptom.stage == Stage.START and causes[0].code == "program-not-found")


def wants_isolation(case: Case) -> bool:
    symptom = next(iter(_symptoms(case)), None)
    if not (case.trial and symptom and symptom.code in _WORTH_ISOLATING):
        return False
    if symptom.stage not in case.trial.collective_stages or not case.plan.uses("torch"):
        return False
    return lies_between_ranks(case.trial) and not _is_explained(case, symptom, sufficient_causes(case))


def findings(case: Case) -> Iterator[Diagnosis]:
    symptoms, causes = _symptoms(case), sufficient_causes(case)
    oddities = across_hosts([*limits.suspects(case), *differences.suspects(case)])
    trial = case.evidence.decisive_trial
    if symptoms and trial and _is_explained(case, symptoms[0], causes):
        symptom = symptoms.pop(0)
        if symptom.code == "check-incomplete" and not trial.stalled:
            symptoms.insert(0, symptom)
        else:
            if trial.stalled and not doubt_about(case, trial, _waited_in(trial), ()):
                symptom = replace(symptom, basis=OBSERVED)
            causes[0] = _confirmed(causes[0], symptom)
    elif symptoms and wants_isolation(case) and (case.can_pair_hosts or case.probe_device == Device.CUDA):
        symptoms[:1] = isolation.refined(case, symptoms[0])
    for position, symptom in enumerate(symptoms):
        oddity = next((each for each in oddities if _goes_with(each, symptom)), None)
        if oddity and symptom.stops_the_job:
            oddities.remove(oddity)
            is_cause = oddity.code == symptom.code or bool(
                trial and lies_between_ranks(trial) and symptom.code in _VAGUE
            )
            both = replace(symptom, details=(*symptom.details, Citation("", oddity)))
            symptoms[position] = _confirmed(oddity, symptom) if is_cause else both
    yield from (*causes, *symptoms, *oddities)


def _waited_in(trial: Trial) -> Stage:
    """The stage that the ranks were in, or never came to."""
    return next(iter(trial.collective_stages), Stage.START)


def _goes_with(oddity: Diagnosis, symptom: Diagnosis) -> bool:
    if oddity.impact is Impact.NONE:
        return False
    if oddity.code == symptom.code:
        return True
    if oddity.code == "hosts-differ":
        # Where the pairs have named no single host, another torch or NCCL is the likeliest cause.
        unplaced = (
            symptom.stage in GROUP_STAGES and (not symptom.ranks or len(symptom.hosts) > 1) and symptom.code in _VAGUE
        )
        other_build = "torch" in oddity.differs_in or "NCCL" in oddity.differs_in
        return set(oddity.hosts) == set(symptom.hosts) or (
            unplaced and other_build and (symptom.check != "pairs" or set(oddity.hosts) < set(symptom.hosts))
        )
    switch = "NCCL_SHM_DISABLE" if oddity.code == "shm-too-small" else "NCCL_IB_DISABLE"
    return switch in dict(symptom.workaround) and not set(oddity.hosts).isdisjoint(symptom.hosts)


def _confirmed(cause: Diagnosis, symptom: Diagnosis) -> Diagnosis:
    """The cause, with the trial's failure as its evidence. It is observed if that failure would be the job's too."""
    cause = replace(cause, details=(*cause.details, Citation("In the trial, ", symptom, 2)), stage=symptom.stage)
    if symptom.stops_the_job:
        return replace(cause, basis=OBSERVED, impact=Impact.STOPS, doubt=None)
    return cause
