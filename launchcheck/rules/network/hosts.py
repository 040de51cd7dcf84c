"""Whether every host could be reached, and has the job's files and Python."""

import re
import shlex
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.logs.classify import is_unreachable
from launchcheck.model.enums import CheckStatus
from launchcheck.model.network import MissingHost
from launchcheck.model.node import ABSENT, PathState
from launchcheck.model.plan import SiteKind
from launchcheck.model.program import ProgramKind
from launchcheck.model.report import Check
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import (
    INFERRED,
    OBSERVED,
    Diagnosis,
    certain_if,
    diagnosis,
    incomplete,
)
from launchcheck.rules.relaunch import WHICH_END, without_hosts

_NOT_FOUND = 127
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
    seen = {node.host for node in evidence.nodes}
    if unseen := [host for host in case.plan.hosts if host not in seen]:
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
        # The host's name is a word of its own there: a host called `a` is no part of "name".
        reason = re.sub(rf"(?<![\w-]){re.escape(each.host)}(?![\w-])", "", each.reason)
        groups.setdefault((reason, each.refused, each.lost, each.answers_others), []).append(each)
    yield from (_absent(case, group) for group in groups.values())
    yield from _files(case)


def _absent(case: Case, group: Sequence[MissingHost]) -> Diagnosis:
    first, hosts, remote = group[0], [each.host for each in group], case.plan.remote
    here, by_ssh = case.evidence.nodes[0].host, bool(remote and remote.kind == SiteKind.SSH)
    who, said = host_ranges(hosts), "| " + first.reason
    if not (first.refused and remote and remote.certain) or _BUSY_SSHD.search(first.reason):
        lines = [f"launchcheck {'lost its agent' if first.lost else 'could not start its agent'} on {who}", said]
        fix = f"put launchcheck inside the job: {case.plan.launcher} … launchcheck python …"
        return incomplete("hosts", lines, fix, hosts=hosts)
    code = "host-lost" if first.lost else "ssh-failed" if by_ssh else "rendezvous-timeout"
    headline = (
        f"{who} went away during the check"
        if first.lost
        else f"{'ssh cannot log in to' if by_ssh else 'Slurm starts no task on'} {who}"
    )
    unreachable = not by_ssh or is_unreachable(first.reason)
    if unreachable and (first.answers_others or (len(case.plan.hosts) == 2 and here in case.plan.hosts)):
        remark = f"The other hosts reach {who}." if first.answers_others else WHICH_END
        lines = [f"the link between {here} and {who} is down", headline + ".", said, remark]
        fixes = ["have the link and the firewalls on it examined", *without_hosts(case.plan, hosts)]
        return diagnosis(code, "network", OBSERVED, lines, fixes, hosts=[here, *hosts])
    advice = next((fix for pattern, fix in _SSH_FIXES if re.search(pattern, first.reason)), None)
    if unreachable or first.lost:
        advice = "ask the administrator whether {host} is up"
    attempt = shlex.join([*remote.argv, "-o", "BatchMode=yes", first.host, "true"])
    fix = advice.format(host=shlex.quote(first.host)) if advice else f"make this work: {attempt}"
    others = "The other hosts cannot reach it either." if first.answers_others is False else None
    return diagnosis(code, "hosts", OBSERVED, [headline, said, others], fix, hosts=hosts)


def _files(case: Case) -> Iterator[Diagnosis]:
    program, cwd = case.plan.program, case.evidence.cwd
    script = program.name if program and program.kind == ProgramKind.SCRIPT else ""
    nodes = [node for node, _ in case.hosts]
    no_script = [node.host for node in nodes if node.path_state(script) in (*ABSENT, PathState.FORBIDDEN)]
    no_folder = [node.host for node in nodes if node.path_state(cwd) in ABSENT and node.host not in no_script]
    fix = "put it on a file system that the hosts share, or copy it to the same path"
    if no_script:
        copies = any(word.startswith(("--preload", "--bcast")) for word in case.plan.argv)
        lines = [f"{script} cannot be read on {host_ranges(no_script)}"]
        basis = certain_if(not (copies or case.plan.left_out))
        yield diagnosis("program-not-found", "hosts", basis, lines, fix, hosts=no_script)
    if no_folder:
        lines = [
            f"the working directory {cwd} does not exist on {host_ranges(no_folder)}",
            "Relative paths will lead elsewhere there.",
        ]
        yield diagnosis("hosts-differ", "hosts", INFERRED, lines, fix, hosts=no_folder)


def suspects(case: Case) -> Iterator[Diagnosis]:
    """Where PATH is not forwarded, the launcher may still put its own folder on it."""
    remote, program = case.plan.remote, case.plan.program
    if remote is None or program is None or not program.interpreter or not case.evidence.trials:
        return
    started = {rank.host for rank in (case.trial.ranks if case.trial else ()) if rank.python}
    hosts = [rank.host for rank in case.evidence.trials[0].ranks if rank.exit_status == _NOT_FOUND and not rank.python]
    if hosts := [host for host in hosts if host not in started and host != remote.origin]:
        word = program.python_word or program.interpreter[0]
        sure = remote.passes("PATH") or "/" in word
        fix = "install the job's environment there, at the same path" if sure else remote.forward_option.format("PATH")
        lines = [
            f"{word} is not found on {host_ranges(hosts)}",
            f"Here it is {program.interpreter[0]}." if "/" not in word else None,
        ]
        yield diagnosis(
            "program-not-found", "hosts", certain_if(sure and not case.plan.left_out), lines, fix, hosts=hosts
        )
