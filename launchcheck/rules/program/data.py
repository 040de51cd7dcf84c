"""The paths that the program reads, on each host."""

import os
from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.node import PathState
from launchcheck.model.program import Use, UseKind
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import (
    CERTAIN,
    Diagnosis,
    diagnosis,
)
from launchcheck.rules.program.source import doubt_of, source_of

_STATES = {
    PathState.MISSING: "does not exist",
    PathState.PREFIX: "does not exist",
    PathState.FORBIDDEN: "cannot be read",
    PathState.EMPTY: "is empty",
}
_MOST_PATHS = 5


def findings(case: Case) -> Iterator[Diagnosis]:
    program = case.plan.program
    uses = sorted(
        (use for use in (program.uses if program else ()) if program and use.value in program.paths),
        key=lambda use: not use.certain,
    )
    asked = [node for node, _ in case.hosts if node.paths]
    reported: list[str] = []
    for use in uses:
        if len(reported) == _MOST_PATHS or any(
            (os.path.normpath(use.value) + "/").startswith(each + "/") for each in reported
        ):
            continue
        if use.only_on not in (None, case.device):
            continue
        states = {node.host: node.path_state(use.value) for node in asked or case.evidence.nodes[:1]}
        bad = {
            host: state
            for host, state in states.items()
            if state in _STATES
            and (state != PathState.PREFIX or use.kind not in (UseKind.NAMED_PATH, UseKind.READ_OR_UNPACK))
        }
        if bad:
            reported.append(os.path.normpath(use.value))
            yield _missing(case, use, bad, on_its_hosts=bool(asked))


def _missing(case: Case, use: Use, states: dict[str, PathState], on_its_hosts: bool) -> Diagnosis:
    state, plan = next(iter(states.values())), case.plan
    doubt = None
    if plan.left_out:
        doubt = plan.left_out
    elif not use.certain:
        doubt = doubt_of(use) if use.kind != UseKind.NAMED_PATH else "the program is not seen to read it"
    elif state == PathState.EMPTY and use.kind != UseKind.LOAD:
        doubt = "it may be meant to be empty"
    elif case.request.inventory or not on_its_hosts or plan.static_because:
        doubt = "it was looked for here, not on the job's hosts"
    lines = [
        f"{os.path.normpath(use.value)} {_STATES[state]}"
        + ("" if case.request.inventory else f" on {host_ranges(states)}"),
        f"It is given as {use.origin}."
        if use.kind == UseKind.NAMED_PATH
        else f"{use.place} reads it. {source_of(use) or ''}".strip(),
    ]
    return diagnosis("data-path-missing", "program", CERTAIN, lines, doubt=doubt, hosts=list(states))
