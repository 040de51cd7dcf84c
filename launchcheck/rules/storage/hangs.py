"""A file system that does not answer."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.files import LONGEST_LOOK_S
from launchcheck.model.node import PathState
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis, fact, incomplete


def findings(case: Case) -> Iterator[Diagnosis]:
    if case.plan.hung_path:
        yield _hangs(case.plan.hung_path, case.evidence.nodes[0].host)
        yield incomplete("command", ["nothing else was checked"], "run the check again once it answers")
    for node in case.evidence.nodes[: 1 if case.request.inventory else None]:
        hung = [path for path, info in node.paths.items() if info.state == PathState.HANGS]
        hung += [path for path, state in node.outputs.items() if state.hangs]
        yield from (_hangs(path, node.host) for path in hung[:1])


def _hangs(path: str, host: str) -> Diagnosis:
    headline = fact(
        "the file system of {path} gave no answer in {seconds:g} s on {hosts}", path=path, seconds=LONGEST_LOOK_S
    )
    return diagnosis("storage-hangs", "storage", OBSERVED, [headline], doubt="it may only be slow", hosts=[host])
