"""What the trials after the job's own say: which host, GPU or link is at fault, and what works around it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from launchcheck.analysis.case import Case
from launchcheck.analysis.isolation import Isolation
from launchcheck.analysis.pairing import Pairing
from launchcheck.model.enums import CheckStatus, Level, PairStatus, Purpose
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.words import count, host_ranges, listed, numbered
from launchcheck.rules.diagnosis import INFERRED, Citation, Diagnosis
from launchcheck.rules.relaunch import WHICH_END, without_hosts

_MOST_LINKS_APART = 3


def checks(case: Case) -> Iterator[Check]:
    if case.plan.cluster_hosts:
        return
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


class BadLinks(NamedTuple):
    """One link, or all of them where they are too many for a finding each."""

    subject: str  # with its verb: "the link between a and b is"
    ends: list[str]
    dropped: list[str]  # the hosts to run the job without
    links: tuple[tuple[str, ...], ...]


def bad_links(pairing: Pairing[str]) -> list[BadLinks]:
    if len(pairing.links) > _MOST_LINKS_APART:
        ends = sorted({host for link in pairing.links for host in link})
        return [BadLinks(f"{len(pairing.links)} links among {host_ranges(ends)} are", ends, [], tuple(pairing.links))]
    return [BadLinks(f"the link between {listed(link)} is", list(link), [link[1]], (link,)) for link in pairing.links]


class Part(NamedTuple):
    """GPUs, hosts or links at fault."""

    headline: str
    remark: str
    hosts: Sequence[str]
    dropped: Sequence[str]
    ranks: Sequence[int] = ()
    links: tuple[tuple[str, ...], ...] = ()


def narrowed_down(case: Case, symptom: Diagnosis) -> list[Diagnosis]:
    """Turns the failure of the whole group into one finding for each part at fault."""
    isolation = Isolation(case)
    if isolation.repeat and case.trial and Stage.ALLREDUCE in case.trial.stages:
        return [replace(symptom, basis=INFERRED, doubt="the same ranks worked when they were tried again")]
    parts = list(_within_hosts(case, isolation))
    if len(case.plan.hosts) != 1:
        parts += between_hosts(case, isolation)
    if parts:
        return [_with_workaround(blamed_on(part, case, symptom), isolation) for part in parts]
    if passed := sum(pair.status != PairStatus.FAIL for pair in isolation.pairs()):
        symptom = replace(symptom, details=(*symptom.details, f"{count(passed, 'pair')} of hosts work by themselves."))
    return [_with_workaround(symptom, isolation)]


def blamed_on(part: Part, case: Case, symptom: Diagnosis, where: str = "the whole job") -> Diagnosis:
    return replace(
        symptom,
        check="pairs",
        facts=(part.headline, part.remark),
        details=(Citation(f"In {where}, ", symptom),),
        fixes=("have it examined", *without_hosts(case.plan, part.dropped)),
        hosts=tuple(part.hosts),
        ranks=tuple(part.ranks),
        links=part.links,
    )


def _within_hosts(case: Case, isolation: Isolation) -> Iterator[Part]:
    is_one_host = len(case.plan.hosts) == 1
    unexplained = []
    for host in case.plan.hosts if is_one_host else isolation.failing_alone:
        if part := _gpus_at_fault(case, isolation, host):
            yield part
        else:
            unexplained.append(host)
    if unexplained and not is_one_host:
        headline = f"the all-reduce fails within {host_ranges(unexplained)}"
        yield Part(headline, "Each host was tried by itself.", unexplained, dropped=unexplained)


def _gpus_at_fault(case: Case, isolation: Isolation, host: str) -> Part | None:
    if case.trial is None or not isolation.trials[Purpose.GPU_PAIR]:
        return None
    pairing = isolation.of_gpus([rank.rank for rank in case.trial.ranks if rank.host == host])
    if pairing.bad:
        words, culprits = "every pair with", pairing.bad
    elif pairing.links:
        words, culprits = "the link between", list(pairing.links[0])
    else:
        return None
    headline = f"{words} {_gpus(case, culprits)} on {host} fails"
    return Part(headline, "The host's other pairs of GPUs work.", [host], dropped=[host], ranks=sorted(culprits))


def between_hosts(case: Case, isolation: Isolation) -> Iterator[Part]:
    hosts, pairing = case.plan.hosts, isolation.of_hosts(by_speed=False)
    if bad := pairing.bad:
        yield Part(f"every pair with {host_ranges(bad)} fails", "The other pairs of hosts work.", bad, dropped=bad)
    for links in bad_links(pairing):
        yield Part(
            f"{links.subject} broken", "Both ends work with other hosts.", links.ends, links.dropped, links=links.links
        )
    if len(hosts) == 2 and not isolation.failing_alone:
        yield Part(f"the all-reduce fails between {listed(hosts)}", WHICH_END, hosts, dropped=[])


def _gpus(case: Case, ranks: Sequence[int]) -> str:
    indexes = [place.index for place in case.placements if place.rank in ranks and place.index is not None]
    return numbered("GPU", indexes) if len(indexes) == len(ranks) else f"the GPU of {numbered('rank', ranks)}"


def _with_workaround(found: Diagnosis, isolation: Isolation) -> Diagnosis:
    if isolation.cure is None:
        tried = listed(sorted({name for trial in isolation.trials[Purpose.RETRY] for name in trial.changes}))
        return replace(found, details=(*found.details, f"It fails with {tried} set too.")) if tried else found
    if isolation.repeat is not False:  # a workaround is shown only if the same ranks failed again without it
        return found
    changes = isolation.cure.changes
    code = found.code
    if "NCCL_P2P_DISABLE" in changes:
        code = "p2p-broken"
    elif all(name.startswith("NCCL_IB_") for name in changes):
        code = "rdma-failed"
    elif "NCCL_NVLS_ENABLE" in changes:
        found = replace(found, fixes=("have the GPUs reset, and Fabric Manager started after that",))
    return replace(found, code=code, workaround=tuple(changes.items()))
