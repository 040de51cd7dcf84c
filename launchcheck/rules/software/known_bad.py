"""Combinations of versions that are known to fail."""

import re
from collections.abc import Iterator, Mapping, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.analysis.group import why_no_torch_group
from launchcheck.catalog.cuda import version
from launchcheck.catalog.known_bad import KNOWN_BAD, KnownBad, Peers, Versions
from launchcheck.model.enums import Device
from launchcheck.model.node import Gpu
from launchcheck.model.plan import UNKNOWN, Plan, Rank
from launchcheck.model.stages import Stage
from launchcheck.rules.diagnosis import Diagnosis, certain_if, diagnosis

_Installed = Mapping[str, str | None]  # versions by name; None is not known


def findings(case: Case) -> Iterator[Diagnosis]:
    installed = _installed(case)
    for row in KNOWN_BAD:
        if not _is_such_a_job(row, case.plan) or _is_refuted(row, case):
            continue
        if row.gpu_name or row.capability:
            yield from _on_each_host(row, case, installed)
        elif _has_versions(row, installed) and not _is_avoided(row, case.plan, case.plan.ranks):
            yield _known_bad(row, case, installed)


def _on_each_host(row: KnownBad, case: Case, installed: _Installed) -> Iterator[Diagnosis]:
    if case.leaves_gpus_alone:
        return
    for host, assignments in case.assignments.items():
        gpus = [each.gpu for each in assignments if each.gpu and _is_such_a_gpu(row, each.gpu)]
        if not gpus or not _has_peers(row, case, assignments):
            continue
        here = {**installed, "driver": assignments[0].node.driver}
        if _has_versions(row, here) and not _is_avoided(row, case.plan, [each.rank for each in assignments]):
            yield _known_bad(row, case, here, f" on {gpus[0].name or 'these GPUs'}", [host])


def _known_bad(
    row: KnownBad, case: Case, installed: _Installed, where: str = "", hosts: Sequence[str] = ()
) -> Diagnosis:
    first, *others = (f"{each.name} {installed[each.name]}" for each in row.versions)
    combination = f"{first} with {' and '.join(others)}" if others else first
    lines = [f"{combination} is known to fail{where}", row.fault, f"Source: {row.source}"]
    basis = certain_if(any(map(case.surely_imports, row.certain_with)) and not case.leaves_gpus_alone)
    return diagnosis("known-bad-versions", "software", basis, lines, row.fixes, hosts=hosts)


def _installed(case: Case) -> _Installed:
    torch = case.evidence.torch
    installed = {package.name: package.version for package in case.packages}
    installed["Python"] = next((rank.python for rank in case.evidence.results() if rank.python), None)
    installed["torch"] = torch.version if torch else None
    if torch and case.device == Device.CUDA:
        installed |= {"CUDA": torch.cuda, "NCCL": _loaded_nccl(case) or torch.nccl}
    return installed


def _loaded_nccl(case: Case) -> str | None:
    """torch goes on naming the NCCL that it was built with after a newer one has been installed as the cure."""
    loaded = (each.version for rank in case.evidence.results() for each in rank.runtimes if each.name == "nccl")
    return max(loaded, key=version, default=None)


def _has_versions(row: KnownBad, installed: _Installed) -> bool:
    return all(_is_within(installed.get(each.name), each) for each in row.versions)


def _is_within(text: str | None, affected: Versions) -> bool:
    # A build such as NVIDIA's 2.4.0a0 was cut between releases, and may lie on either side of a change.
    if not text or re.match(r"[\d.]*\d[a-z]", text):
        return False
    number = version(text)
    return version(affected.first) <= number and (affected.before is None or number < version(affected.before))


def _is_such_a_job(row: KnownBad, plan: Plan) -> bool:
    command = " ".join(plan.script.planned_argv if plan.script else plan.argv)
    return all(map(plan.uses, row.imports)) and all(re.search(pattern, command) for pattern in row.command)


def _is_such_a_gpu(row: KnownBad, gpu: Gpu) -> bool:
    has_name = row.gpu_name is None or re.search(row.gpu_name, gpu.name or "") is not None
    return has_name and row.capability in (None, gpu.capability)


def _has_peers(row: KnownBad, case: Case, assignments: Sequence[Assignment]) -> bool:
    if row.peers is None:
        return True
    if not case.plan.uses("torch") or case.torch_backend != "nccl" or why_no_torch_group(case.plan):
        return False
    if row.peers is Peers.ON_ONE_HOST:
        return len({each.gpu.index for each in assignments if each.gpu}) > 1
    ports = assignments[0].node.fabrics
    return len(case.plan.hosts) > 1 and any(port.active and port.kind in ("InfiniBand", "RoCE") for port in ports)


def _is_avoided(row: KnownBad, plan: Plan, ranks: Sequence[Rank]) -> bool:
    """Whether a variable works round the fault. One whose value could not be followed may."""
    for name, pattern in row.unless_set:
        values = [plan.variable(rank, name) or "" for rank in ranks]
        if all(UNKNOWN in value or re.fullmatch(pattern, value, re.IGNORECASE) for value in values):
            return True
    return False


def _is_refuted(row: KnownBad, case: Case) -> bool:
    """Whether the probe has done what should fail. People patch packages, and the version stays the same."""
    if row.met_in is None:
        return False
    if row.met_in is Stage.EXTENSIONS:
        passed = any(row.met_in in rank.passed for rank in case.evidence.results())
        return passed and all(_is_imported_by_the_probe(name, case) for name in row.imports)
    return case.request.passed_before or bool(case.trial and case.trial.passed(row.met_in))


def _is_imported_by_the_probe(name: str, case: Case) -> bool:
    return any(
        package.built_on_site or any(each.gpu_code or each.cuda or each.links_torch for each in package.libraries)
        for package in case.packages
        if package.name == name
    )
