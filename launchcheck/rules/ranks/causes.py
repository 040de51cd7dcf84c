"""Cause, not symptom: joins the way in which the ranks failed with what else is known.

A symptom is a crash or a hang in the trial. A cause, such as a dead link, is enough to keep the ranks apart.
A risk, such as a small /dev/shm, is a warning until the ranks fail in a way that it explains.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.culprits import failed_to_communicate
from launchcheck.analysis.relevance import doubt_about
from launchcheck.model.enums import Device
from launchcheck.model.stages import GROUP_STAGES, Stage
from launchcheck.model.trial import Trial
from launchcheck.rules.diagnosis import OBSERVED, Citation, Diagnosis, Impact
from launchcheck.rules.memory import limits
from launchcheck.rules.merge import across_hosts
from launchcheck.rules.network import differences, interfaces, isolation, links, master
from launchcheck.rules.program import missing_on_hosts
from launchcheck.rules.ranks import crashes, hangs

# These say that the ranks did not get together, and not why.
_VAGUE = (
    "rank-crashed", "rendezvous-timeout", "collective-timeout", "launcher-failed", "check-incomplete", "ssh-failed",
    "network-interface", "program-not-found", "rdma-failed",
)  # fmt: skip
_WORTH_ISOLATING = (
    "rank-crashed",
    "rendezvous-timeout",
    "collective-timeout",
    "p2p-broken",
    "allreduce-wrong",
    "hosts-differ",
)


def findings(case: Case) -> list[Diagnosis]:
    symptoms, causes = _symptoms(case), _causes(case)
    risks = across_hosts([*limits.risks(case), *differences.risks(case)])
    trial = case.evidence.decisive_trial
    if trial is None or not symptoms:
        return [*causes, *risks]
    first, *others = symptoms
    if _is_explained(case, first, causes):
        was_only_slow = first.code == "check-incomplete" and not trial.stalled
        if not was_only_slow:
            causes[0] = _confirmed(causes[0], _observed_if_stalled(case, trial, first))
            symptoms = others
    elif wants_isolation(case) and (case.can_pair_hosts or case.probe_device == Device.CUDA):
        symptoms = [*isolation.narrowed_down(case, first), *others]
    return [*causes, *_joined_with_risks(trial, symptoms, risks)]


def wants_isolation(case: Case) -> bool:
    """Whether the all-reduce failed for no known cause, so that smaller trials could find the part at fault."""
    symptom = next(iter(_symptoms(case)), None)
    if case.plan.cluster_hosts or not (case.trial and symptom and symptom.code in _WORTH_ISOLATING):
        return False
    if symptom.stage not in case.trial.collective_stages or not case.plan.uses("torch"):
        return False
    return failed_to_communicate(case.trial) and not _is_explained(case, symptom, _causes(case))


def _symptoms(case: Case) -> list[Diagnosis]:
    trial, lost = case.evidence.decisive_trial, {each.host for each in case.evidence.absences}
    if trial and any(rank.host in lost and rank.stage is None for rank in trial.ranks):
        return []  # the others only waited for a missing host, which has its own finding
    return [*crashes.findings(case), *hangs.findings(case)]


def _causes(case: Case) -> list[Diagnosis]:
    """The likeliest first. One that is only inferred becomes observed if the ranks then fail to meet."""
    dead_links = list(links.dead_links(case))
    found = [
        *missing_on_hosts.missing_python(case),
        *interfaces.names_on_loopback(case),
        *dead_links,
        *interfaces.wrong_interfaces(case),
    ]
    if not dead_links:
        found += master.faults(case)
    return across_hosts(found)


def _is_explained(case: Case, symptom: Diagnosis, causes: list[Diagnosis]) -> bool:
    trial = case.evidence.decisive_trial
    if not (trial and causes and causes[0].impact is not Impact.NONE and symptom.code in _VAGUE):
        return False
    if causes[0].links and not set(causes[0].hosts) <= set(trial.hosts):  # a cluster check leaves out one end
        return False
    return failed_to_communicate(trial) or (symptom.stage == Stage.START and causes[0].code == "program-not-found")


def _observed_if_stalled(case: Case, trial: Trial, symptom: Diagnosis) -> Diagnosis:
    """With a cause in view, a silent trial is a real hang, provided that the job would wait in the same stage."""
    stage = next(iter(trial.collective_stages), Stage.START)
    if trial.stalled and not doubt_about(case, trial, stage, ()):
        return replace(symptom, basis=OBSERVED)
    return symptom


def _joined_with_risks(trial: Trial, symptoms: Sequence[Diagnosis], risks: Sequence[Diagnosis]) -> Iterator[Diagnosis]:
    """Each symptom takes in the first risk that bears on it. The other risks follow as they are."""
    remaining = list(risks)
    for symptom in symptoms:
        risk = next((each for each in remaining if _bears_on(each, symptom)), None)
        if risk is None or not symptom.stops_the_job:
            yield symptom
            continue
        remaining.remove(risk)
        if risk.code == symptom.code or (symptom.code in _VAGUE and failed_to_communicate(trial)):
            yield _confirmed(risk, symptom)
        else:
            yield replace(symptom, details=(*symptom.details, Citation("", risk)))
    yield from remaining


def _bears_on(risk: Diagnosis, symptom: Diagnosis) -> bool:
    if risk.impact is Impact.NONE:
        return False
    if risk.code == symptom.code:
        return True
    if risk.code == "hosts-differ":
        return set(risk.hosts) == set(symptom.hosts) or _is_likely_a_version_clash(risk, symptom)
    switch = "NCCL_SHM_DISABLE" if risk.code == "shm-too-small" else "NCCL_IB_DISABLE"
    return switch in dict(symptom.workaround) and not set(risk.hosts).isdisjoint(symptom.hosts)


def _is_likely_a_version_clash(difference: Diagnosis, symptom: Diagnosis) -> bool:
    """Where a collective fails and no single host is to blame, another torch or NCCL is the likeliest cause."""
    if "torch" not in difference.differs_in and "NCCL" not in difference.differs_in:
        return False
    blames_one_host = symptom.ranks and len(symptom.hosts) <= 1
    if blames_one_host or symptom.stage not in GROUP_STAGES or symptom.code not in _VAGUE:
        return False
    return symptom.check != "pairs" or set(difference.hosts) < set(symptom.hosts)


def _confirmed(cause: Diagnosis, symptom: Diagnosis) -> Diagnosis:
    """The cause, with the trial's failure as its evidence. It is observed if that failure would be the job's too."""
    cause = replace(cause, details=(*cause.details, Citation("In the trial, ", symptom, 2)), stage=symptom.stage)
    if symptom.stops_the_job:
        return replace(cause, basis=OBSERVED, impact=Impact.STOPS, doubt=None)
    return cause
