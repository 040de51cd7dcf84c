"""gres.conf: which device files Slurm hands out as a node's GPUs. Source: gres.conf(5), and gres_common.c and gres_gpu.c of Slurm."""

import re
from typing import NamedTuple

from launchcheck.model.errors import InputError
from launchcheck.plan.slurm.allocation import expand_hosts


class SlurmGpus(NamedTuple):
    minors: tuple[int, ...]  # of /dev/nvidiaN
    in_order: bool  # a number in SLURM_JOB_GPUS is a position in `minors`


def slurm_gpus(text: str, node: str) -> SlurmGpus | None:
    """None where the file does not tell: with AutoDetect alone, with MIG, or with lines that are kept elsewhere."""
    try:
        return _read(text, node)
    except InputError:  # a list of absurd length
        return None


def _read(text: str, node: str) -> SlurmGpus | None:
    text = re.sub(r"\\\r?\n", " ", re.sub(r"#.*", "", text))
    if re.search(r"(?im)^\s*include\s", text):
        return None
    lines = [_fields(line) for line in text.splitlines()]
    own = [line for line in lines if "nodename" not in line or node in expand_hosts(line["nodename"])]
    settings = sorted((line for line in own if "autodetect" in line), key=lambda line: "nodename" in line)
    detects = bool(settings) and settings[-1]["autodetect"].lower() != "off"  # the node's own line wins
    gpus = [line for line in own if line.get("name", "").lower() == "gpu"]
    files = [file for line in gpus for file in expand_hosts(line.get("file", "")) or ["unnamed"]]
    minors = [re.search(r"/nvidia([0-9]{1,3})$", file) for file in files]
    if not all(minors) or (detects and not gpus):
        return None
    # Slurm puts detected GPUs in the bus's order, and several types in the order of slurm.conf.
    in_order = not detects and len({line.get("type") for line in gpus}) <= 1
    return SlurmGpus(tuple(int(minor[1]) for minor in minors if minor), in_order)


def _fields(line: str) -> dict[str, str]:
    return {key.lower(): value.strip('"') for key, value in re.findall(r"(\w+)\s*=\s*(\S+)", line)}
