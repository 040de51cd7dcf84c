"""A model or a data set that an offline job will not find in Hugging Face's cache."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.node import ABSENT, PathState
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, Line, diagnosis, fact


def findings(case: Case) -> Iterator[Diagnosis]:
    nodes = [node for node, _ in case.hosts if node.paths] or case.evidence.nodes[:1]
    for item in case.plan.program.hub_items if case.plan.program else ():
        for node in nodes[: 1 if case.request.inventory else None]:
            if not all(node.path_state(path) in (*ABSENT, PathState.EMPTY) for path in item.paths):
                continue
            lines: list[Line] = [
                fact("{name} is not in the cache on {hosts}, and the job is offline", name=item.name),
                f"It comes from {item.origin}. With {item.offline_by}, it is looked for only in {item.cache}.",
            ]
            fetch = f"hf download {item.name}"
            if item.is_data_set:
                fetch = f"""python -c 'import datasets; datasets.load_dataset("{item.name}")'"""
            fix = f"on a host that is online, and without {item.offline_by}: {fetch}"
            doubt = case.plan.left_out or "the program may have another cache, or do without"
            yield diagnosis("model-not-cached", "storage", CERTAIN, lines, fix, doubt=doubt, hosts=[node.host])
