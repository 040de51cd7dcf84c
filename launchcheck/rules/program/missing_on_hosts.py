"""Hosts that lack the job's script, its working directory or its Python."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.node import ABSENT, PathState
from launchcheck.model.program import ProgramKind
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import INFERRED, Diagnosis, certain_if, diagnosis

_COMMAND_NOT_FOUND = 127


def findings(case: Case) -> Iterator[Diagnosis]:
    program, cwd = case.plan.program, case.evidence.cwd
    script = program.name if program and program.kind == ProgramKind.SCRIPT else ""
    nodes = [node for node, _ in case.hosts]
    no_script = [node.host for node in nodes if node.path_state(script) in (*ABSENT, PathState.FORBIDDEN)]
    no_folder = [node.host for node in nodes if node.path_state(cwd) in ABSENT and node.host not in no_script]
    fix = "put it on a file system that the hosts share, or copy it to the same path"
    if no_script:
        lines = [f"{script} cannot be read on {host_ranges(no_script)}"]
        basis = certain_if(not (case.plan.copies_files or case.plan.left_out))
        yield diagnosis("program-not-found", "hosts", basis, lines, fix, hosts=no_script)
    if no_folder:
        lines = [
            f"the working directory {cwd} does not exist on {host_ranges(no_folder)}",
            "Relative paths will lead elsewhere there.",
        ]
        yield diagnosis("hosts-differ", "hosts", INFERRED, lines, fix, hosts=no_folder)


def missing_python(case: Case) -> Iterator[Diagnosis]:
    remote, program = case.plan.remote, case.plan.program
    if remote is None or program is None or not program.interpreter:
        return
    hosts = [host for host in _hosts_without_python(case) if host != remote.origin]
    if not hosts:
        return
    word = program.python_word or program.interpreter[0]
    lines = [f"{word} is not found on {host_ranges(hosts)}"]
    if "/" not in word:
        lines.append(f"Here it is {program.interpreter[0]}.")
    # Where PATH is not forwarded, the launcher may still put its own folder on it.
    sure = remote.passes("PATH") or "/" in word
    fix = "install the job's environment there, at the same path" if sure else remote.forward_option.format("PATH")
    yield diagnosis("program-not-found", "hosts", certain_if(sure and not case.plan.left_out), lines, fix, hosts=hosts)


def _hosts_without_python(case: Case) -> list[str]:
    """Those where the first trial did not find it, unless the launcher then did."""
    if not case.evidence.trials:
        return []
    started = {rank.host for rank in case.trial.ranks if rank.python} if case.trial else set()
    return [
        rank.host
        for rank in case.evidence.trials[0].ranks
        if rank.exit_status == _COMMAND_NOT_FOUND and not rank.python and rank.host not in started
    ]
