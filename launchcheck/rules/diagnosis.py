"""What a rule returns. Other rules go by its fields; severity.py weighs it, and wording.py puts it into words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from launchcheck.model.enums import Basis
from launchcheck.model.stages import Stage


class Impact(Enum):
    """What the fault does to the job, if the diagnosis is right."""

    STOPS = "stops"
    HARMS = "harms"  # the job runs, but slowly, or at a risk
    NONE = "none"


OBSERVED, CERTAIN, INFERRED = Basis.OBSERVED, Basis.CERTAIN, Basis.INFERRED


@dataclass(frozen=True)
class Fact:
    """A sentence whose hosts and ranks are filled in last, so that equal findings on several hosts can be merged.

    Besides its own values, the template may use {hosts}, {ranks}, and {have}, which agrees with the ranks.
    """

    template: str
    values: tuple[tuple[str, object], ...]


@dataclass(frozen=True)
class Citation:
    """Another diagnosis, given as evidence for this one."""

    lead: str  # "In the trial, "
    cited: "Diagnosis"
    most_lines: int | None = None


Line = str | Fact | Citation  # a plain string is shown as it is


@dataclass(frozen=True)
class Diagnosis:
    code: str
    check: str
    basis: Basis
    impact: Impact
    facts: tuple[Line, ...]  # the headline first
    details: tuple[Line, ...] = ()  # evidence that differs by host; a merged finding shows the first host's
    fixes: tuple[Line, ...] = ()  # empty for the catalog's
    doubt: str | None = None  # why it is no more than inferred
    ranks: tuple[int, ...] = ()  # the culprits, never the bystanders
    hosts: tuple[str, ...] = ()
    stage: Stage | None = None  # where the probe was, if it was seen there
    workaround: tuple[tuple[str, str], ...] = ()  # the variables with which the trial passes
    path: str | None = None  # the file that is missing
    differs_in: tuple[str, ...] = ()  # for hosts-differ: torch, NCCL, the MTU
    links: tuple[tuple[str, ...], ...] = ()  # where the fault lies between two hosts: the ends of each such link

    @property
    def stops_the_job(self) -> bool:
        return self.impact is Impact.STOPS and self.basis is not INFERRED


def fact(template: str, **values: object) -> Fact:
    return Fact(template, tuple(values.items()))


def certain_if(condition: object) -> Basis:
    return CERTAIN if condition else INFERRED


def diagnosis(
    code: str,
    check: str,
    basis: Basis,
    facts: Sequence[Line | None],
    fix: str | Sequence[Line] | None = None,
    *,
    impact: Impact = Impact.STOPS,
    doubt: str | None = None,
    details: Sequence[Line | None] = (),
    ranks: Iterable[int] = (),
    hosts: Iterable[str] = (),
    stage: Stage | None = None,
) -> Diagnosis:
    """A `doubt` makes it inferred, whatever `basis` is. Empty lines are dropped."""
    return Diagnosis(
        code,
        check,
        INFERRED if doubt else basis,
        impact,
        tuple(filter(None, facts)),
        tuple(filter(None, details)),
        tuple(filter(None, [fix] if isinstance(fix, str) else fix or ())),
        doubt or None,
        tuple(sorted(ranks)),
        tuple(hosts),
        stage,
    )


def incomplete(
    check: str,
    facts: Sequence[Line | None],
    fix: str | None = None,
    *,
    ranks: Iterable[int] = (),
    hosts: Iterable[str] = (),
    stage: Stage | None = None,
) -> Diagnosis:
    """launchcheck could not finish a check. That says nothing of the job, and makes the verdict inconclusive."""
    return diagnosis("check-incomplete", check, INFERRED, facts, fix, ranks=ranks, hosts=hosts, stage=stage)
