"""What follows from a GPU's product name."""

import re

# The first match wins. "RTX 6000" alone is three different chips, so the generation's name is tried first.
_CAPABILITIES = (
    (121, r"GB10"),
    (103, r"G?B300"),
    (100, r"G?B200"),
    (120, r"RTX PRO .*Blackwell"),
    (89, r"RTX .*Ada"),
    (75, r"Quadro RTX|TITAN RTX"),
    (120, r"RTX 50[5-9]0D?"),
    (90, r"H100|H200|H800|H20|GH200"),
    (89, r"RTX 40[5-9]0D?|L4|L20|L40S?"),
    (86, r"RTX 30[5-9]0|A2|A10G?|A16|A40|RTX A[2-6][05]00"),
    (80, r"A100|A30|A800"),
    (75, r"T4G?|RTX 20[6-8]0|GTX 16[3-6]0"),
    (70, r"V100S?|TITAN V|GV100"),
    (61, r"P4|P40|GTX 10[5-8]0|Quadro P\d+|TITAN Xp"),
    (60, r"P100|GP100"),
    (52, r"M40|M60|GTX 9[5-8]0"),
    (50, r"M10"),
    (37, r"K80"),
    (35, r"K20[cmX]*|K40[cm]?"),
)
_BY_ARCHITECTURE = {"Hopper": 90, "Ada Lovelace": 89, "Turing": 75}  # the others span several capabilities


# Modules that are always wired to their neighbours. A PCIe card, "NVL" included, has NVLinks only with a bridge.
_MODULE_NVLINKS = (
    (0, r"PCIe|NVL"),
    (8, r"[AH]800"),
    (18, r"H100|H200|H20|G?B[23]00"),
    (12, r"A100.SXM4"),
    (1, r"SXM[23]?"),  # on the boards of V100 and P100, the number depends on the maker
)


def least_nvlinks(name: str) -> int:
    """How many are up on a healthy host with several such GPUs."""
    return next(
        (links for links, pattern in _MODULE_NVLINKS if re.search(rf"\b(?:{pattern})\b", name, re.IGNORECASE)), 0
    )


def is_on_grace(name: str) -> bool:
    """Such a GPU is not attached by PCIe, and shares its memory with the system."""
    return bool(re.search(r"\bG[BH]\d+", name))


def capability_of(name: str, architecture: str = "") -> int | None:
    """For nvidia-smi's output, which does not state it."""
    matches = (value for value, pattern in _CAPABILITIES if re.search(rf"\b(?:{pattern})\b", name, re.IGNORECASE))
    return next(matches, _BY_ARCHITECTURE.get(architecture))
