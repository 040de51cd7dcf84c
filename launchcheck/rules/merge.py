"""One fault is one finding, however often it is met."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from launchcheck.rules.diagnosis import Diagnosis


def across_hosts(found: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Merges what holds alike on several hosts."""
    groups: dict[object, list[Diagnosis]] = {}
    for position, each in enumerate(found):
        alike = replace(each, ranks=(), hosts=(), details=(), fixes=()) if len(each.hosts) == 1 else position
        groups.setdefault(alike, []).append(each)
    return [group[0] if len(group) == 1 else _merged(group) for group in groups.values()]


def _merged(group: Sequence[Diagnosis]) -> Diagnosis:
    hosts = dict.fromkeys(host for each in group for host in each.hosts)
    ranks = {rank for each in group for rank in each.ranks}
    return replace(group[0], hosts=tuple(hosts), ranks=tuple(sorted(ranks)))


def without_duplicates(found: Sequence[Diagnosis]) -> list[Diagnosis]:
    """Of a fault that is both predicted and seen in the probe, keeps the one that is sure, else the prediction."""
    by_code: dict[str, dict[object, list[Diagnosis]]] = {}
    for each in found:
        by_code.setdefault(each.code, {}).setdefault((each.check, each.stage), []).append(each)

    def is_duplicate(one: Diagnosis) -> bool:
        return one.code != "check-incomplete" and any(
            (other.stops_the_job, other.stage is None) > (one.stops_the_job, one.stage is None)
            and (not one.hosts or not other.hosts or not set(one.hosts).isdisjoint(other.hosts))
            for where, others in by_code[one.code].items()
            if where != (one.check, one.stage)
            for other in others
        )

    return [each for each in found if not is_duplicate(each)]
