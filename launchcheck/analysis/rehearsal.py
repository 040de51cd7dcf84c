"""Whether the real program can be rehearsed, and what it measured when it was."""

from launchcheck.analysis.case import Case
from launchcheck.analysis.visibility import find_gpu
from launchcheck.model.enums import Purpose
from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import ProgramKind
from launchcheck.model.report import RehearsedRank
from launchcheck.model.trial import Trial


def rehearsal_trial(case: Case) -> Trial | None:
    return next((trial for trial in case.evidence.trials if trial.purpose == Purpose.REHEARSAL), None)


def why_no_rehearsal(case: Case) -> str | None:
    plan, program = case.plan, case.plan.program
    if plan.task_of or case.evidence.copies > 1:
        return "inside a job, the program could not start its group a second time"
    if program is None or program.kind == ProgramKind.OTHER or not program.interpreter:
        return "the program is not Python"
    if {"-I", "-E", "-S"} & set(program.interpreter):
        return "python -I, -E and -S load no hook"
    if plan.left_out or UNKNOWN in "".join(plan.rehearsal_argv):
        return f"the script would have to be run first; put launchcheck in front of {plan.script_line}"
    return None


def is_due(case: Case) -> bool:
    return bool(case.request.rehearse_steps and case.trial and not rehearsal_trial(case) and not why_no_rehearsal(case))


def measured(case: Case) -> list[RehearsedRank]:
    trial, rows = rehearsal_trial(case), {}
    nodes = {node.host: node for node in case.evidence.nodes}
    for rank in trial.ranks if trial else ():
        if seen := rank.rehearsed:
            host = "".join(case.host_of([rank.rank]))
            node = nodes.get(host)
            gpu = find_gpu(node, rank.device) if node and rank.device else None
            rows[rank.rank] = RehearsedRank(
                rank.rank, host, seen.device, gpu.index if gpu else None, seen.steps, seen.step_s, seen.gpu_peak_bytes,
                seen.gpu_total_bytes, seen.host_peak_bytes, node.memory.room_bytes if node else None,
            )  # fmt: skip
    return list(rows.values())
