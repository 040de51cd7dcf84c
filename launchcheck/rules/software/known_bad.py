"""Pairs of torch and CUDA versions that are known to fail."""

import re
from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.catalog.known_bad import KNOWN_BAD
from launchcheck.model.enums import Device
from launchcheck.rules.diagnosis import Diagnosis, certain_if, diagnosis


def findings(case: Case) -> Iterator[Diagnosis]:
    torch = case.evidence.torch
    if torch is None or case.device != Device.CUDA:
        return
    for row in KNOWN_BAD:
        if re.match(row.torch, torch.version) and re.match(row.cuda, torch.cuda or ""):
            lines = [
                f"torch {torch.version} with CUDA {torch.cuda} is known to fail",
                row.fault,
                f"Source: {row.source}",
            ]
            basis = certain_if(any(map(case.surely_imports, row.certain_with)) and not case.leaves_gpus_alone)
            yield diagnosis("known-bad-versions", "software", basis, lines, [f"use {good}" for good in row.good])
