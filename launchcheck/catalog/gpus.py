"""Compute capability by product name, for nvidia-smi output, which does not state it."""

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


def capability_of(name: str, architecture: str = "") -> int | None:
    matches = (value for value, pattern in _CAPABILITIES if re.search(rf"\b(?:{pattern})\b", name, re.IGNORECASE))
    return next(matches, _BY_ARCHITECTURE.get(architecture))
