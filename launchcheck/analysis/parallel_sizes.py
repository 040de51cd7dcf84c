"""The arithmetic that a framework asserts of its sizes, and the nearest sizes that satisfy all of it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

Sizes = Mapping[str, int]
_MOST_CHANGES, _MOST_TRIES = 4, 5000


class Misfit(NamedTuple):
    message: str
    names: tuple[str, ...]  # the settings that bear on it
    changes: Sequence[tuple[str, int]]  # any of which may mend it, the nearest first


Table = Callable[[Sizes, int], Iterator[Misfit]]  # from the sizes and the number of ranks


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def _near(name: str, value: int, candidates: Sequence[int]) -> list[tuple[str, int]]:
    others = [each for each in candidates if each != value and each > 0]
    return [(name, each) for each in sorted(others, key=lambda each: abs(math.log(each / value)))]


def _product_divides(sizes: Sizes, names: Sequence[str], whole: int, of_what: str) -> Iterator[Misfit]:
    """The last of `names` is the first to be changed."""
    given = tuple(name for name in names if sizes.get(name, 1) > 1)
    product = math.prod(sizes[name] for name in given)
    if whole > 0 and whole % product:
        changes = [change for name in reversed(given) for change in _near(name, sizes[name], _divisors(whole))]
        takes = f"their product, {product}," if len(given) > 1 else str(product)
        yield Misfit(f"{takes} does not divide {of_what}", given, changes)


def _batch_divides(sizes: Sizes, whole: str, part: str, replicas: int) -> Iterator[Misfit]:
    step = sizes.get(part, 0) * replicas
    if step > 0 < sizes.get(whole, 0) and sizes[whole] % step:
        lower = sizes[whole] // step * step
        message = f"{sizes[whole]} is no multiple of {sizes[part]} × {replicas} data parallel ranks"
        yield Misfit(message, (whole, part), _near(whole, sizes[whole], [lower, lower + step]))


TENSOR, PIPELINE, CONTEXT = "tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size"
_EXPERT, _EXPERT_TENSOR = "expert_model_parallel_size", "expert_tensor_parallel_size"


def megatron(sizes: Sizes, ranks: int) -> Iterator[Misfit]:
    """Source: Megatron-LM of August 2026; training/arguments.py, and in core/ the files that are named below."""
    replica = math.prod(max(1, sizes.get(name, 1)) for name in (TENSOR, PIPELINE, CONTEXT))
    yield from _product_divides(sizes, (TENSOR, CONTEXT, PIPELINE), ranks, f"the job's {ranks} ranks")
    # parallel_state.py
    if sizes.get(_EXPERT, 1) > 1:
        tensor = _EXPERT_TENSOR if _EXPERT_TENSOR in sizes else TENSOR
        yield from _product_divides(sizes, (tensor, PIPELINE, _EXPERT), ranks, f"the job's {ranks} ranks")
    # transformer/transformer_config.py
    experts, heads, layers = (sizes.get(name, 0) for name in ("num_experts", "num_attention_heads", "num_layers"))
    yield from _product_divides(sizes, (_EXPERT,), experts, f"the model's {experts} experts")
    yield from _product_divides(sizes, (TENSOR,), heads, f"the model's {heads} attention heads")
    groups = sizes.get("num_query_groups", 0) if "group_query_attention" in sizes else 0
    if groups > 0 and sizes.get(TENSOR, 1) % groups:
        yield from _product_divides(sizes, (TENSOR,), groups, f"the model's {groups} query groups")
    has_a_layout = any("pipeline" in name and "virtual" not in name and name != PIPELINE for name in sizes)
    if not (has_a_layout or "standalone_embedding_stage" in sizes):
        yield from _product_divides(sizes, (PIPELINE,), layers, f"the model's {layers} layers")
    if (length := sizes.get("seq_length", 0)) > 0 and (parts := sizes.get(CONTEXT, 1)) > 1 and length % (2 * parts):
        changes = _near(CONTEXT, parts, [1, *_divisors(length // 2)])
        yield Misfit(f"twice {parts} does not divide the sequence length, {length}", (CONTEXT,), changes)
    # num_microbatches_calculator.py
    may_adjust = any(name.startswith(("decrease_batch", "rampup_batch", "ds_sequence")) for name in sizes)
    if ranks % replica == 0 and not may_adjust:
        yield from _batch_divides(sizes, "global_batch_size", "micro_batch_size", ranks // replica)


SHARD, _REPLICATE = "data_parallel_shard_degree", "data_parallel_replicate_degree"
DEGREES = ("tensor_parallel_degree", "context_parallel_degree", "pipeline_parallel_degree", _REPLICATE, SHARD)


def torchtitan(sizes: Sizes, ranks: int) -> Iterator[Misfit]:
    """Source: torchtitan of August 2026, distributed/parallel_dims.py. A shard degree of -1 takes the ranks that are left."""
    product = math.prod(max(1, sizes.get(name, 1)) for name in DEGREES)
    yield from _product_divides(sizes, DEGREES, ranks, f"the job's {ranks} ranks")
    if ranks % product:
        return
    shard = sizes[SHARD] if sizes.get(SHARD, -1) > 0 else ranks // product
    if sizes.get(SHARD, -1) > 0 and product != ranks:
        given = tuple(name for name in DEGREES if name in sizes)
        yield Misfit(f"their product, {product}, is not the job's {ranks} ranks", given, [(SHARD, -1)])
    within = shard * math.prod(max(1, sizes.get(name, 1)) for name in DEGREES[:2])
    yield from _product_divides(
        sizes, ("expert_parallel_degree",), within, f"the {within} ranks that share the experts"
    )
    yield from _batch_divides(sizes, "global_batch_size", "local_batch_size", shard * max(1, sizes.get(_REPLICATE, 1)))


WHOLE_BATCH, _MICRO_BATCH = "deepspeed.train_batch_size", "deepspeed.train_micro_batch_size_per_gpu"
_ACCUMULATION = "deepspeed.gradient_accumulation_steps"


def deepspeed(sizes: Sizes, ranks: int) -> Iterator[Misfit]:
    """Source: DeepSpeed of August 2026, runtime/config.py. It derives a size that is missing, and rounds that down."""
    whole, given = (
        sizes.get(WHOLE_BATCH, 0),
        tuple(name for name in (_MICRO_BATCH, _ACCUMULATION) if sizes.get(name, 0) > 0),
    )
    step = math.prod(sizes[name] for name in given) * ranks
    factors = " × ".join([*(str(sizes[name]) for name in given), f"{ranks} ranks"])
    if whole > 0 and len(given) == 2 and whole != step:
        yield Misfit(f"{whole} is not {factors}", (WHOLE_BATCH, *given), [(WHOLE_BATCH, step)])
    elif whole > 0 and whole % step:
        changes = _near(WHOLE_BATCH, whole, [whole // step * step, whole // step * step + step])
        yield Misfit(f"{whole} is no multiple of {factors}", (WHOLE_BATCH, *given), changes)


def trainer_with_deepspeed(sizes: Sizes, ranks: int) -> Iterator[Misfit]:
    """Source: transformers 5.27, integrations/deepspeed.py. A size in the file that is not "auto" must be the Trainer's."""
    pairs = {_MICRO_BATCH: "per_device_train_batch_size", _ACCUMULATION: "gradient_accumulation_steps"}
    for in_file, argument in pairs.items():
        if in_file in sizes and argument in sizes and sizes[in_file] != sizes[argument]:
            yield Misfit("they differ", (in_file, argument), [(in_file, sizes[argument])])
    yield from deepspeed(
        {in_file: sizes[name] for in_file, name in pairs.items() if name in sizes} | dict(sizes), ranks
    )


def sizes_that_work(table: Table, sizes: Sizes, ranks: int) -> dict[str, int] | None:
    """As few changes as will do."""
    attempts: list[dict[str, int]] = [{}]
    for changed in attempts:  # which grows as it is gone through
        misfit = next(table({**sizes, **changed}, ranks), None)
        if misfit is None:
            return changed
        if len(changed) < _MOST_CHANGES and len(attempts) < _MOST_TRIES:
            attempts += [{**changed, name: value} for name, value in misfit.changes if name not in changed]
    return None
