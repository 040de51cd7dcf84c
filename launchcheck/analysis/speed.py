"""Which GPUs are slower than the other cards of their model. On the CPU, the same for ranks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.isolation import upper_quartile
from launchcheck.model.enums import Device, Purpose
from launchcheck.model.measurements import Speed
from launchcheck.model.report import RankSpeed
from launchcheck.model.stages import Stage
from launchcheck.model.trial import RankResult, Trial

MATMUL, TO_GPU, FROM_GPU = "tflops", "to_gpu_gbps", "from_gpu_gbps"  # the fields of Speed
# A card is slow below this share of what its model gets. Copies vary with the CPU socket that a rank happens to run on.
_LEAST_SHARES = {MATMUL: 0.75, TO_GPU: 0.6, FROM_GPU: 0.6}
_LEAST_SHARE_ON_CPU = 1 / 3  # one CPU's cores may differ twofold, and share their units with other threads
_REFERENCES = 2  # healthy cards of each model that are timed again beside the suspects


class Card(NamedTuple):
    rank: int  # in the job
    host: str
    model: tuple[object, ...]  # equal for those that should be equally fast. The name comes first
    speed: Speed
    result: RankResult


class Slow(NamedTuple):
    card: Card
    figure: str  # MATMUL, TO_GPU or FROM_GPU
    usual: float
    peers: int  # the other cards that it was compared with

    @property
    def value(self) -> float:
        return float(getattr(self.card.speed, self.figure))


def trial_for(case: Case, purpose: Purpose) -> Trial | None:
    return next((trial for trial in case.evidence.trials if trial.purpose == purpose), None)


def cards_in(case: Case, trials: Iterable[Trial]) -> list[Card]:
    """Ranks that take turns on one GPU are left out."""
    cards = [
        Card(trial.members[rank.rank] if trial.members else rank.rank, rank.host, _model(case, rank), rank.speed, rank)
        for trial in trials
        for rank in trial.ranks
        if rank.speed
    ]
    users = Counter(map(_gpu_of, cards))
    return [card for card in cards if users[_gpu_of(card)] == 1]


def _gpu_of(card: Card) -> object:
    device = card.result.device
    return (card.host, device.uuid) if device and device.uuid else card.rank


def _model(case: Case, rank: RankResult) -> tuple[object, ...]:
    """A MIG instance's name has its size. Another torch brings another matmul library."""
    node = case.evidence.node(rank.host)
    name = rank.device.name if rank.device else node and node.cpu_model
    return name or "device", rank.torch and rank.torch.version


def slow_among(case: Case, cards: Sequence[Card], usual_cards: Sequence[Card] | None = None) -> list[Slow]:
    """Each card once, for the first figure in which it falls short."""
    by_model: dict[object, list[Card]] = {}
    for card in cards if usual_cards is None else usual_cards:
        by_model.setdefault(card.model, []).append(card)
    slow: dict[int, Slow] = {}
    for figure, least_share in _LEAST_SHARES.items():
        share = least_share if case.probe_device == Device.CUDA else _LEAST_SHARE_ON_CPU
        usual = {
            model: upper_quartile([getattr(each.speed, figure) or 0 for each in own]) for model, own in by_model.items()
        }
        for card in cards:
            value = getattr(card.speed, figure)
            if value and value < usual.get(card.model, 0) * share:
                slow.setdefault(card.rank, Slow(card, figure, usual[card.model], len(by_model[card.model]) - 1))
    return [slow[rank] for rank in sorted(slow)]


class Speeds:
    def __init__(self, case: Case) -> None:
        self._case = case
        self.second_trial = trial_for(case, Purpose.SPEED)
        firsts = (each for each in case.evidence.trials if Stage.SPEED in each.stages and each.purpose != Purpose.SPEED)
        self.cards = cards_in(case, firsts)

    @cached_property
    def suspects(self) -> list[Slow]:
        return slow_among(self._case, self.cards)

    def ranks_to_time_again(self) -> list[int]:
        suspects, models = {each.card.rank for each in self.suspects}, {each.card.model for each in self.suspects}
        references = []
        for model in models:
            healthy = [card for card in self.cards if card.model == model and card.rank not in suspects]
            references += [card.rank for card in sorted(healthy, key=lambda card: -card.speed.tflops)[:_REFERENCES]]
        return sorted({*suspects, *references})

    @cached_property
    def second_cards(self) -> list[Card]:
        return cards_in(self._case, [self.second_trial]) if self.second_trial else []

    def confirmed(self) -> list[tuple[Slow, Slow]]:
        """The first measurement and the second, for each card that was slow in both."""
        first = {each.card.rank: each for each in self.suspects}
        references = [card for card in self.second_cards if card.rank not in first]
        again = slow_among(self._case, [card for card in self.second_cards if card.rank in first], references)
        return [(first[each.card.rank], each) for each in again]

    def unsettled(self) -> list[Slow]:
        """The suspects that were not timed again."""
        timed = {card.rank for card in self.second_cards}
        return [each for each in self.suspects if each.card.rank not in timed]


def measured(case: Case) -> list[RankSpeed]:
    speeds = {card.rank: (card.host, card.speed) for card in Speeds(case).cards}
    results = {rank.rank: rank for rank in case.trial.ranks if rank.own_times} if case.trial else {}
    rows = []
    for number in sorted(speeds.keys() | results.keys()):
        seconds = results[number].own_times if number in results else {}
        if number in speeds:
            host, speed = speeds[number]
            rows.append(
                RankSpeed(number, host, speed.tflops, speed.to_gpu_gbps, speed.from_gpu_gbps, speed.sensors, seconds)
            )
        else:
            rows.append(RankSpeed(number, results[number].host, None, None, None, None, seconds))
    return rows
