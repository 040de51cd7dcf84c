"""The paths that the program reads, on each host."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.model.node import NodeFacts, PathState
from launchcheck.model.program import PATH_KINDS, Use, UseKind
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, diagnosis
from launchcheck.rules.program.source import doubt_of, source_of

_STATES = {
    PathState.MISSING: "does not exist",
    PathState.PREFIX: "does not exist",
    PathState.FORBIDDEN: "cannot be read",
    PathState.EMPTY: "is empty",
}
_KINDS = (*PATH_KINDS, UseKind.NAMED_PATH)
_MOST_PATHS = 5


def findings(case: Case) -> Iterator[Diagnosis]:
    program = case.plan.program
    if program is None:
        return
    paths = program.paths
    uses = [
        use for use in program.uses if use.value in paths and use.kind in _KINDS and use.only_on in (None, case.device)
    ]
    asked = [node for node, _ in case.hosts if node.paths]
    reported: list[str] = []
    for use in sorted(uses, key=lambda use: not use.certain):
        path = os.path.normpath(use.value)
        states = _bad_states(use, asked or case.evidence.nodes[:1])
        one_host_will_do = use.on_some_ranks and len(states) < len(asked)
        if states and not (one_host_will_do or _is_within(path, reported)):
            reported.append(path)
            yield _missing(case, use, states, on_its_hosts=bool(asked))
        if len(reported) == _MOST_PATHS:
            return


def _is_within(path: str, folders: Sequence[str]) -> bool:
    return any((path + "/").startswith(folder + "/") for folder in folders)


def _bad_states(use: Use, nodes: Sequence[NodeFacts]) -> dict[str, PathState]:
    """By host. Some uses are content with files whose names begin with the path: shards, or a compressed copy."""
    takes_prefix = use.kind in (UseKind.NAMED_PATH, UseKind.READ_OR_UNPACK)
    states = {node.host: node.path_state(use.value) for node in nodes}
    return {
        host: state
        for host, state in states.items()
        if state in _STATES and not (takes_prefix and state == PathState.PREFIX)
    }


def _missing(case: Case, use: Use, states: dict[str, PathState], on_its_hosts: bool) -> Diagnosis:
    state = next(iter(states.values()))
    where = "" if case.request.inventory else f" on {host_ranges(states)}"
    lines = [f"{os.path.normpath(use.value)} {_STATES[state]}{where}"]
    if use.kind == UseKind.NAMED_PATH:
        lines.append(f"It is given as {use.origin}.")
    else:
        lines.append(f"{use.place} reads it. {source_of(use) or ''}".strip())
    doubt = _doubt(case, use, state, on_its_hosts)
    found = diagnosis("data-path-missing", "program", CERTAIN, lines, doubt=doubt, hosts=list(states))
    return replace(found, path=use.value)


def _doubt(case: Case, use: Use, state: PathState, on_its_hosts: bool) -> str | None:
    if case.plan.left_out:
        return case.plan.left_out
    if not use.certain:
        return "the program is not seen to read it" if use.kind == UseKind.NAMED_PATH else doubt_of(use)
    if state == PathState.EMPTY and use.kind != UseKind.LOAD:
        return "it may be meant to be empty"
    if state == PathState.FORBIDDEN and use.kind == UseKind.EXISTS:
        return "the program only asserts that it exists"
    if case.request.inventory or not on_its_hosts or case.plan.static_because:
        return "it was looked for here, not on the job's hosts"
    return case.files_doubt
