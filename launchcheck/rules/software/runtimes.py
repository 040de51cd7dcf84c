"""A stray NCCL or CUDA runtime among the libraries that a rank has loaded."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.gpu_code import is_same_runtime
from launchcheck.catalog.cuda import version
from launchcheck.model.enums import Device
from launchcheck.model.measurements import Runtime
from launchcheck.model.trial import RankResult
from launchcheck.rules.diagnosis import INFERRED, Diagnosis, diagnosis


def findings(case: Case) -> Iterator[Diagnosis]:
    rank = next((rank for rank in case.evidence.results() if rank.runtimes), None)
    if rank is None or case.device == Device.CPU:
        return
    nccl, cudart = _copies_of("nccl", rank), _copies_of("cudart", rank)
    if len({each.version for each in nccl}) > 1:
        yield _stray(rank, "two NCCLs are loaded in one process", _with_versions(nccl))
    if _are_different_runtimes(cudart):
        yield _stray(rank, "two CUDA runtimes are loaded in one process", _with_versions(cudart))
    if len(nccl) == 1:
        yield from _older_nccl(rank, nccl[0])


def _copies_of(name: str, rank: RankResult) -> list[Runtime]:
    return [each for each in rank.runtimes if each.name == name]


def _older_nccl(rank: RankResult, loaded: Runtime) -> Iterator[Diagnosis]:
    """A bare 2, as in the file name libnccl.so.2, is too little to compare."""
    built_with = rank.torch.nccl if rank.torch else None
    if built_with and (2,) < version(loaded.version)[:2] < version(built_with)[:2]:
        headline = f"torch was built against NCCL {built_with}, and the older {loaded.version} is loaded"
        yield _stray(rank, headline, [loaded.path])


def _are_different_runtimes(copies: Sequence[Runtime]) -> bool:
    """Wheels bring copies of one CUDA runtime along, and that does no harm."""
    if not copies or not copies[0].version:
        return False
    return any(not is_same_runtime(each.version, copies[0].version) for each in copies if each.version)


def _with_versions(copies: Sequence[Runtime]) -> list[str]:
    return [f"{each.version}: {each.path}" for each in copies]


def _stray(rank: RankResult, headline: str, files: Sequence[str]) -> Diagnosis:
    fix = "take the stray one off LD_LIBRARY_PATH and LD_PRELOAD, or rebuild the package that loads it"
    return diagnosis("abi-mismatch", "imports", INFERRED, [headline, *files], fix, hosts=[rank.host])
