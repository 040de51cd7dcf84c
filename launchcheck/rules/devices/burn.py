"""What --burn brought out: wrong results, crashes, new memory errors, Xids, and cards that slow down when hot."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.relevance import doubt_about
from launchcheck.analysis.speed import Card, Speeds, cards_in, slow_among, trial_for
from launchcheck.catalog.xids import HARDWARE_XIDS
from launchcheck.model.enums import CheckStatus, Purpose
from launchcheck.model.measurements import Sensors, Speed
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial, with_the_jobs_numbers
from launchcheck.model.words import count, listed
from launchcheck.rules.devices.speed import device_of, figures, slow_gpu, under_load
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis
from launchcheck.rules.ranks.side_trials import faults_in


def checks(case: Case) -> Iterator[Check]:
    seconds, trial = case.request.burn_s, trial_for(case, Purpose.BURN)
    if not seconds:
        return
    if trial is None:
        is_owed = case.starts_ranks and bool(case.trial is None or Stage.DEVICE in case.trial.stages)
        reason = "the check did not get that far" if is_owed else "no rank with torch was started"
        yield Check("burn", CheckStatus.SKIPPED, reason, unfinished=is_owed)
    elif not trial.passed(Stage.BURN):
        skipped = next((rank.skipped[Stage.BURN] for rank in trial.ranks if Stage.BURN in rank.skipped), None)
        yield Check("burn", CheckStatus.SKIPPED, skipped or "not every rank got through it", unfinished=not skipped)
    else:
        yield Check("burn", CheckStatus.PASS, f"{seconds:g} s under load, with {listed(_what_held(case, trial))}")


def _what_held(case: Case, trial: Trial) -> list[str]:
    held, cards = ["every result verified"], cards_in(case, [trial])
    if cards and all(card.speed.sensors and card.speed.sensors.new_uncorrected_ecc is not None for card in cards):
        held.append("no new uncorrected ECC error")
    if all((node := case.evidence.node(host)) and node.xids is not None for host in trial.hosts):
        held.append("no hardware Xid")
    return [f"{figures(cards)} (counting the time to verify)", *held] if cards else held


def findings(case: Case) -> Iterator[Diagnosis]:
    trial = trial_for(case, Purpose.BURN)
    if trial is None:
        return
    for rank in with_the_jobs_numbers(trial).ranks:
        if rank.xids or (rank.speed and rank.speed.sensors):
            yield from _new_errors(case, trial, Card(rank.rank, rank.host, (), rank.speed or Speed(0), rank))
    # The job's own trial has passed the other stages, and under its real launcher.
    yield from (each for each in faults_in(case, [trial]) if each.stage == Stage.BURN or case.plan.cluster_hosts)
    named = {first.card.rank for first, _ in Speeds(case).confirmed()}
    for slow in slow_among(case, [card for card in cards_in(case, [trial]) if card.result.finished]):
        if slow.card.rank not in named:
            yield slow_gpu(
                case, slow, "burn", "That is its median in the second half of the burn.", slow.card.speed.sensors
            )


def _new_errors(case: Case, trial: Trial, card: Card) -> Iterator[Diagnosis]:
    sensors = card.speed.sensors or Sensors()
    errors = [f"Xid {number} ({HARDWARE_XIDS[number]})" for number in card.result.xids if number in HARDWARE_XIDS]
    if sensors.new_uncorrected_ecc:
        errors.append(count(sensors.new_uncorrected_ecc, "uncorrected ECC error"))
    impact = Impact.STOPS if errors else Impact.NONE  # memory corrects a bit now and then
    if sensors.new_corrected_ecc:
        errors.append(count(sensors.new_corrected_ecc, "corrected ECC error"))
    if errors:
        lines = [f"{device_of(case, card)} had {listed(errors)} during the burn", under_load(sensors)]
        doubt = doubt_about(case, trial, Stage.BURN, [card.rank]) if impact is Impact.STOPS else None
        yield diagnosis(
            "gpu-hardware-fault",
            "burn",
            OBSERVED,
            lines,
            impact=impact,
            doubt=doubt,
            ranks=[card.rank],
            hosts=[card.host],
        )
