"""Has every host try the job's output folders, and look for a file that the first host leaves in them."""

from dataclasses import replace

from launchcheck.engines.engine import Engine
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import LeaveMarks, LookUp, StopListening, TryOutputs
from launchcheck.model.node import ABSENT, PathInfo, PathState

_ANSWER_S = 30.0
_SEEN = {PathState.EMPTY: True, **dict.fromkeys(ABSENT, False)}


def survey_storage(engine: Engine, evidence: Evidence) -> Evidence:
    program = evidence.plan.program
    hosts = [host for host in evidence.plan.hosts if evidence.node(host)]
    if program is None or not program.outputs or not hosts:
        return evidence
    paths = tuple(each.path for each in program.outputs)
    states = {host: dict(reply.states) for host, reply in engine.ask(dict.fromkeys(hosts, TryOutputs(paths)), _ANSWER_S).items()}  # fmt: skip
    first, *others = hosts
    usable = tuple(path for path, state in states.get(first, {}).items() if not (state.hangs or state.errno))
    if others and usable:
        try:
            marks = engine.ask_one(first, LeaveMarks(usable)).files
            looked = engine.ask(dict.fromkeys(others, LookUp(dict.fromkeys(marks.values(), False), "")), _ANSWER_S)
        finally:
            engine.ask({first: StopListening()}, _ANSWER_S)
        for host, reply in looked.items():
            for path in marks.keys() & states[host].keys():
                seen = _SEEN.get(reply.paths.get(marks[path], PathInfo(PathState.HANGS)).state)
                states[host][path] = replace(states[host][path], sees_first_host=seen)
    nodes = (replace(node, outputs=states.get(node.host, node.outputs)) for node in evidence.nodes)
    return replace(evidence, nodes=tuple(nodes))
