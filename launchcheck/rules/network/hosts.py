"""Hosts that could not be reached, or went away."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.logs.classify import is_unreachable
from launchcheck.model.enums import CheckStatus
from launchcheck.model.network import MissingHost
from launchcheck.model.plan import RemoteLaunch, SiteKind
from launchcheck.model.report import Check
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis, incomplete
from launchcheck.rules.relaunch import WHICH_END, without_hosts

# What ssh says, and what to do about it.
_SSH_FIXES = (
    ("Host key verification failed", "it would ask about the host's key: ssh-keyscan {host} >> ~/.ssh/known_hosts, once you have verified it"),
    ("Permission denied|Too many authentication", "it would ask for a password: ssh-copy-id {host}, or ssh-add your key"),
    ("Could not resolve", "correct the host's name"),
    ("Connection refused", "start sshd on {host}, or give the launcher the right port"),
)  # fmt: skip
_BUSY_SSHD = re.compile("banner exchange|kex_exchange_identification")


def checks(case: Case) -> Iterator[Check]:
    evidence = case.evidence
    if unseen := case.unseen_hosts:
        yield Check("hosts", CheckStatus.SKIPPED, f"not checked: {host_ranges(unseen)}", unfinished=case.starts_ranks)
    elif evidence.copies > 1 and not evidence.absent:
        yield Check(
            "hosts", CheckStatus.PASS, f"{evidence.copies} copies of launchcheck met, on {host_ranges(case.plan.hosts)}"
        )
    elif evidence.survey:
        yield Check("hosts", CheckStatus.PASS, f"{host_ranges(case.plan.hosts)} answered, and agree")


def findings(case: Case) -> Iterator[Diagnosis]:
    groups: dict[object, list[MissingHost]] = {}
    for each in case.evidence.absences:
        # Hosts are grouped by the reason without their name. Only whole words go, as a host may be called `a`.
        reason = re.sub(rf"(?<![\w-]){re.escape(each.host)}(?![\w-])", "", each.reason)
        groups.setdefault((reason, each.refused, each.lost, each.answers_others), []).append(each)
    yield from (_absent(case, group) for group in groups.values())


def _absent(case: Case, group: Sequence[MissingHost]) -> Diagnosis:
    first, hosts, remote = group[0], [each.host for each in group], case.plan.remote
    launcher_got_in = remote and remote.has_reached_them and not first.lost
    if first.refused and remote and remote.certain and not (launcher_got_in or _BUSY_SSHD.search(first.reason)):
        return _launcher_would_fail(case, remote, first, hosts)
    what = "lost its agent" if first.lost else "could not start its agent"
    lines = [f"launchcheck {what} on {host_ranges(hosts)}", "| " + first.reason]
    fix = f"put launchcheck inside the job: {case.plan.launcher} … launchcheck python …"
    if case.plan.cluster_hosts:
        fix = "check those hosts again"
    return incomplete("hosts", lines, fix, hosts=hosts)


def _launcher_would_fail(case: Case, remote: RemoteLaunch, first: MissingHost, hosts: Sequence[str]) -> Diagnosis:
    """The agent was refused on the very way that the launcher takes."""
    here, who, said = case.evidence.nodes[0].host, host_ranges(hosts), "| " + first.reason
    if first.lost:
        code, headline = "host-lost", f"{who} went away during the check"
    elif remote.kind == SiteKind.SSH:
        code, headline = "ssh-failed", f"ssh cannot log in to {who}"
    else:
        code, headline = "rendezvous-timeout", f"Slurm starts no task on {who}"
    unreachable = remote.kind != SiteKind.SSH or is_unreachable(first.reason)
    named = case.plan.cluster_hosts or case.plan.hosts
    is_the_only_peer = len(named) == 2 and here in named
    if unreachable and (first.answers_others or is_the_only_peer):
        remark = f"The other hosts reach {who}." if first.answers_others else WHICH_END
        lines = [f"the link between {here} and {who} is down", headline + ".", said, remark]
        fixes = ["have the link and the firewalls on it examined", *without_hosts(case.plan, hosts)]
        found = diagnosis(code, "network", OBSERVED, lines, fixes, hosts=[here, *hosts])
        return replace(found, links=tuple((here, host) for host in hosts))
    if unreachable or first.lost:
        fix = f"ask the administrator whether {shlex.quote(first.host)} is up"
    else:
        fix = _ssh_fix(remote, first)
    others = "The other hosts cannot reach it either." if first.answers_others is False else None
    return diagnosis(code, "hosts", OBSERVED, [headline, said, others], fix, hosts=hosts)


def _ssh_fix(remote: RemoteLaunch, missing: MissingHost) -> str:
    for pattern, fix in _SSH_FIXES:
        if re.search(pattern, missing.reason):
            return fix.format(host=shlex.quote(missing.host))
    return "make this work: " + shlex.join([*remote.argv, "-o", "BatchMode=yes", missing.host, "true"])
