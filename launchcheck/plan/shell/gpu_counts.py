"""The commands with which scripts count their GPUs."""

import re
from collections.abc import Mapping, Sequence

from launchcheck.model.plan import UNKNOWN, VISIBLE
from launchcheck.plan.context import Context
from launchcheck.plan.interpreter import is_python

_OF_THE_HOST = re.compile(
    r"nvidia-smi (-L|--list-gpus|--query-gpu=[\w.,]+ --format=csv,noheader(,nounits)?)( 2>/dev/null)?"
    r""" \| (wc -l|grep -c ['"]?\^?GPU['"]?)"""
)
_OF_THE_VARIABLE = re.compile(
    rf"""echo "?\$\{{?{VISIBLE}\}}?"? \| (tr ['"]?,['"]? ['"]\\n['"] \| wc -l|awk -F ?['"]?,['"]? '\{{ ?print NF ?\}}')"""
)
_OF_TORCH = re.compile(r"import torch; ?print\(torch\.cuda\.device_count\(\)\);?")


def is_a_count_of_gpus(pipeline: str) -> bool:
    return bool(_OF_THE_HOST.fullmatch(pipeline) or _OF_THE_VARIABLE.fullmatch(pipeline))


def count_of_gpus(pipeline: str, context: Context, env: Mapping[str, str]) -> int | None:
    """nvidia-smi pays no heed to CUDA_VISIBLE_DEVICES, and lists MIG instances too."""
    if _OF_THE_VARIABLE.fullmatch(pipeline):
        listed = env.get(VISIBLE, UNKNOWN)
        return len(listed.split(",")) if listed and UNKNOWN not in listed and not context.in_batch_script else None
    if context.in_batch_script:
        return None if context.in_task else context.count_gpus(context.env)
    gpus = context.node.gpus
    is_plain = gpus and not (
        context.in_task or context.container or any(gpu.mig is not None or gpu.health.lost for gpu in gpus)
    )
    return len(gpus) if is_plain else None


def asks_torch_for_the_count(argv: Sequence[str]) -> bool:
    return len(argv) == 3 and is_python(argv[0]) and argv[1] == "-c" and bool(_OF_TORCH.fullmatch(argv[2]))
