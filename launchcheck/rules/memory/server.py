"""An inference server's weights and its share of each GPU, against the memory that is there."""

import math
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.model.enums import CheckStatus
from launchcheck.model.node import Gpu
from launchcheck.model.report import Check
from launchcheck.model.server import Server
from launchcheck.model.words import MIB, count, size
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, Line, diagnosis, fact
from launchcheck.rules.memory.gpu_memory import free_bytes, gpu_state

_RESERVED_BYTES = 1024 * MIB  # NVML counts as used what the driver keeps, and CUDA does not count it at all
_MAY_BE_SKIPPED = 0.2  # of a checkpoint: a server loads no draft heads or vision tower that it is not asked for


def checks(case: Case) -> Iterator[Check]:
    server = case.plan.server
    if server and server.weights_bytes:
        yield Check(
            "model", CheckStatus.PASS, f"{size(server.weights_bytes)} of weights on {count(server.shards, 'GPU')}"
        )
    elif server:
        yield Check(
            "model",
            CheckStatus.SKIPPED,
            f"the weights of {server.model or 'the model'} are not on this host, and are not fetched",
        )


def findings(case: Case) -> Iterator[Diagnosis]:
    server = case.plan.server
    for assignments in case.assignments.values() if server else ():
        known = [each for each in assignments if each.gpu and each.gpu.memory_total_mib]
        if server and known and (found := _weights(case, server, known) or _fraction(case, server, known)):
            yield found


def _total_bytes(gpu: Gpu | None) -> int:
    return (gpu.memory_total_mib or 0) * MIB if gpu else 0


def _weights(case: Case, server: Server, assignments: Sequence[Assignment]) -> Diagnosis | None:
    if not server.weights_bytes:
        return None
    share, total = server.weights_bytes / server.shards, min(_total_bytes(each.gpu) for each in assignments)
    allowed = total * (server.memory_fraction or 1)
    if share <= allowed:
        return None
    limit = f", of which {server.fraction_option} allows {size(allowed)}" if server.memory_fraction else ""
    lines: list[Line] = [
        fact("the weights of {model} do not fit on the GPUs of {hosts}", model=server.model),
        f"{size(server.weights_bytes)} on {count(server.shards, 'GPU')} is {size(share)} each. A GPU has {size(total)}{limit}.",
    ]
    least = math.ceil(server.weights_bytes / (total * 0.8))
    fixes = [
        f"spread the model over {count(2 ** (least - 1).bit_length(), 'GPU')} or more",  # heads come in powers of two
        "serve a quantized model",
    ]
    is_close = share * (1 - _MAY_BE_SKIPPED) <= total
    doubt = server.weights_doubt or ("the server may not load all of them" if is_close else case.mapping_doubt)
    ranks = [each.rank.rank for each in assignments]
    return diagnosis(
        "gpu-out-of-memory", "model", CERTAIN, lines, fixes, doubt=doubt, ranks=ranks, hosts=[assignments[0].node.host]
    )


def _fraction(case: Case, server: Server, assignments: Sequence[Assignment]) -> Diagnosis | None:
    """Against what other work has left free."""
    share = server.weights_bytes / server.shards if server.weights_bytes else 0

    def needed(gpu: Gpu) -> float:
        return (
            _total_bytes(gpu) * (server.memory_fraction or 0) - _RESERVED_BYTES if server.needs_fraction_free else share
        )

    short = {
        each.rank.rank: each.gpu
        for each in assignments
        if each.gpu and free_bytes(each.gpu, unknown=2**62) < needed(each.gpu)
    }
    if not short:
        return None
    gpus = list(short.values())
    fixes = ["end the other work, or use other GPUs"]
    if server.needs_fraction_free:
        headline = f"{server.name} wants {server.memory_fraction:g} of each GPU's memory, and less is free on {{hosts}}"
        most = min((free_bytes(gpu, unknown=0) - _RESERVED_BYTES) / _total_bytes(gpu) for gpu in gpus)
        fixes += [f"{server.fraction_option} {int(most * 100) / 100:g}"] if most > 0.05 else []
        doubt = server.fraction_doubt
    else:
        headline, doubt = (
            f"each GPU needs {size(share)} for the weights, and less is free on {{hosts}}",
            "they may take less",
        )
    doubt = "that was free when the inventory was taken" if case.request.inventory else doubt or case.mapping_doubt
    lines: list[Line] = [fact(headline), *map(gpu_state, gpus[:8])]
    return diagnosis(
        "gpu-out-of-memory", "memory", CERTAIN, lines, fixes, doubt=doubt, ranks=short, hosts=[assignments[0].node.host]
    )
