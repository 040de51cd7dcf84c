"""What the trials after the job's own say: which host, GPU or link is at fault, and what works around it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.isolation import Isolation
from launchcheck.analysis.pairing import Pairing
from launchcheck.model.enums import CheckStatus, Level, PairStatus, Purpose
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.words import count, host_ranges, listed, numbered
from launchcheck.rules.diagnosis import (
    INFERRED,
    OBSERVED,
    Citation,
    Diagnosis,
    Impact,
    diagnosis,
)
from launchcheck.rules.relaunch import WHICH_END, without_hosts

_MOST_LINKS_APART = 3


def checks(case: Case) -> Iterator[Check]:
    isolation, hosts = Isolation(case), len(case.plan.hosts)
    tried, wanted = len(isolation.pairs()), hosts * (hosts - 1) // 2
    if case.request.level == Level.FULL and case.can_pair_hosts and case.trial and hosts > 2 and tried < wanted:
        yield Check(
            "pairs", CheckStatus.SKIPPED, f"{tried} of {count(wanted, 'pair')} of hosts were tried", unfinished=True
        )
    elif tried:
        yield Check(
            "pairs",
            CheckStatus.PASS,
            f"{tried} of {count(wanted, 'pair')} of hosts, at about {isolation.usual_gbps:.3g} GB/s",
        )


def slow_parts(case: Case, impact: Impact) -> Iterator[Diagnosis]:
    """After a job trial that worked."""
    isolation = Isolation(case)
    pairing, pairs = isolation.of_hosts(by_speed=True), isolation.pairs()

    def figures(hosts: Sequence[str], among: bool) -> str:
        own = [
            pair
            for pair in pairs
            if pair.status != PairStatus.PASS and (all if among else any)(host in hosts for host in pair.hosts)
        ]
        shown = [
            f"{' ↔ '.join(pair.hosts)}: " + (f"{pair.busbw_gbps:.3g} GB/s" if pair.busbw_gbps else "fails")
            for pair in own[:4]
        ]
        return "    ".join(shown) + f"\nThe other pairs reach about {isolation.usual_gbps:.3g} GB/s."

    if pairing.bad:
        lines = [f"every pair with {host_ranges(pairing.bad)} is slow", figures(pairing.bad, among=False)]
        fixes = [
            f"have the network link of {host_ranges(pairing.bad)} examined",
            *without_hosts(case.plan, pairing.bad),
        ]
        yield diagnosis("slow-host", "pairs", OBSERVED, lines, fixes, impact=impact, hosts=pairing.bad)
    for words, ends, dropped in _links(pairing):
        fixes = ["have that link examined", *without_hosts(case.plan, dropped)]
        lines = [f"{words} slow", figures(ends, among=True)]
        yield diagnosis("low-bandwidth", "pairs", OBSERVED, lines, fixes, impact=impact, hosts=ends)


def _links(pairing: Pairing[str]) -> Iterator[tuple[str, list[str], list[str]]]:
    """The start of a sentence, the links' ends, and the hosts to leave out."""
    if len(pairing.links) > _MOST_LINKS_APART:
        ends = sorted({host for link in pairing.links for host in link})
        yield f"{len(pairing.links)} links among {host_ranges(ends)} are", ends, []
    else:
        yield from ((f"the link between {listed(link)} is", list(link), [link[1]]) for link in pairing.links)


def refined(case: Case, symptom: Diagnosis) -> list[Diagnosis]:
    """The failure of the whole group, laid on the part at fault."""
    isolation = Isolation(case)
    if isolation.repeat and case.trial and Stage.ALLREDUCE in case.trial.stages:
        return [replace(symptom, basis=INFERRED, doubt="the same ranks worked when they were tried again")]
    parts = list(_parts_at_fault(case, isolation, symptom))
    if not parts:
        passed = sum(pair.status != PairStatus.FAIL for pair in isolation.pairs())
        remarks = [f"{count(passed, 'pair')} of hosts work by themselves."] if passed else []
        parts = [replace(symptom, details=(*symptom.details, *remarks))]
    return [_with_cure(part, isolation) for part in parts]


def _parts_at_fault(case: Case, isolation: Isolation, symptom: Diagnosis) -> Iterator[Diagnosis]:
    def part(
        headline: str, remark: str, hosts: Sequence[str], dropped: Sequence[str], ranks: Sequence[int] = ()
    ) -> Diagnosis:
        return replace(
            symptom,
            check="pairs",
            facts=(headline, remark),
            details=(Citation("In the whole job, ", symptom),),
            fixes=("have it examined", *without_hosts(case.plan, dropped)),
            hosts=tuple(hosts),
            ranks=tuple(ranks),
        )

    hosts = case.plan.hosts
    failing = list(hosts) if len(hosts) == 1 else list(isolation.failing_alone)
    for host in list(failing) if isolation.trials[Purpose.GPU_PAIR] else ():
        gpus = isolation.of_gpus([rank.rank for rank in (case.trial.ranks if case.trial else ()) if rank.host == host])
        culprits = gpus.bad or [rank for link in gpus.links[:1] for rank in link]
        if culprits:
            failing.remove(host)
            words = "every pair with" if gpus.bad else "the link between"
            headline = f"{words} {_gpus(case, culprits)} on {host} fails"
            yield part(headline, "The host's other pairs of GPUs work.", [host], [host], sorted(culprits))
    if len(hosts) == 1:
        return
    if failing:
        yield part(
            f"the all-reduce fails within {host_ranges(failing)}", "Each host was tried by itself.", failing, failing
        )
    pairing = isolation.of_hosts(by_speed=False)
    if pairing.bad:
        yield part(
            f"every pair with {host_ranges(pairing.bad)} fails",
            "The other pairs of hosts work.",
            pairing.bad,
            pairing.bad,
        )
    for words, ends, dropped in _links(pairing):
        yield part(f"{words} broken", "Both ends work with other hosts.", ends, dropped)
    if len(hosts) == 2 and not isolation.failing_alone:
        yield part(f"the all-reduce fails between {listed(hosts)}", WHICH_END, hosts, [])


def _gpus(case: Case, ranks: Sequence[int]) -> str:
    indexes = [place.index for place in case.placements if place.rank in ranks and place.index is not None]
    return numbered("GPU", indexes) if len(indexes) == len(ranks) else f"the GPU of {numbered('rank', ranks)}"


def _with_cure(found: Diagnosis, isolation: Isolation) -> Diagnosis:
    if isolation.cure is None:
        tried = listed(sorted({name for trial in isolation.trials[Purpose.RETRY] for name in trial.changes}))
        return replace(found, details=(*found.details, f"It fails with {tried} set too.")) if tried else found
    if isolation.repeat is not False:
        return found
    changes = isolation.cure.changes
    code = "p2p-broken" if "NCCL_P2P_DISABLE" in changes else found.code
    return replace(found, code=code, workaround=tuple(changes.items()))
