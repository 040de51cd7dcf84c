"""Ranks that nearly filled their GPU in the rehearsal, shared it, or did without it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.model.enums import Device
from launchcheck.model.report import RehearsedRank
from launchcheck.model.words import numbered, size
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis

_NEARLY_FULL = 0.95


def misused(case: Case, rows: Sequence[RehearsedRank]) -> Iterator[Diagnosis]:
    if full := list(filter(_is_nearly_full, rows)):
        yield _warning(case, "gpu-out-of-memory", full, "nearly filled the GPU")
    users = Counter((row.host, row.gpu_index) for row in rows)
    if sharing := [row for row in rows if row.gpu_index is not None and users[row.host, row.gpu_index] > 1]:
        yield _warning(case, "duplicate-gpu", sharing, "shared a GPU")
    on_cpu = [row for row in rows if row.device == "cpu"]
    if on_cpu and case.device == Device.CUDA:
        fix = "move the model to the GPU, or use launchcheck --device cpu"
        yield _warning(case, "no-visible-gpu", on_cpu, "trained on the CPU", fix)


def _is_nearly_full(row: RehearsedRank) -> bool:
    return bool(row.gpu_peak_bytes and row.gpu_total_bytes and row.gpu_peak_bytes > _NEARLY_FULL * row.gpu_total_bytes)


def _warning(case: Case, code: str, rows: Sequence[RehearsedRank], what: str, fix: str | None = None) -> Diagnosis:
    ranks = [row.rank for row in rows]
    lines = [f"in the rehearsal, {numbered('rank', ranks)} {what}", *map(describe, rows[:4])]
    return diagnosis(
        code, "rehearsal", OBSERVED, lines, fix, impact=Impact.HARMS, ranks=ranks, hosts=case.host_of(ranks)
    )


def describe(row: RehearsedRank) -> str:
    parts = [f"{row.device}" if row.gpu_index is None else f"{row.device} (GPU {row.gpu_index})"]
    if row.gpu_peak_bytes:
        parts.append(f"GPU memory {_usage(row.gpu_peak_bytes, row.gpu_total_bytes)}")
    if row.host_peak_bytes:
        parts.append(f"host memory {_usage(row.host_peak_bytes, row.host_total_bytes)}")
    if row.step_s:
        parts.append(f"{row.step_s * 1000:.3g} ms a step" if row.step_s < 1 else f"{row.step_s:.3g} s a step")
    return f"rank {row.rank}: {', '.join(parts)}"


def _usage(peak_bytes: int, total_bytes: int | None) -> str:
    return f"{size(peak_bytes)} of {size(total_bytes)}" if total_bytes else size(peak_bytes)
