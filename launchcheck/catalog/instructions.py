"""Names the x86 instruction set of an instruction from its first bytes."""

import re

_PREFIXES = rb"[\x26\x2e\x36\x3e\x64\x65\x67]*"
_VEX_0F38 = rb"\xc4[\x02\x22\x42\x62\x82\xa2\xc2\xe2]."
_VEX_0F3A = rb"\xc4[\x03\x23\x43\x63\x83\xa3\xc3\xe3]."
_SETS = (
    (rb"\x62", "AVX-512"),
    (rb"\x8f[^\x00-\x07]", "XOP"),
    (_VEX_0F38 + rb"[\x49\x4b\x5c\x5e]", "AMX"),
    (_VEX_0F38 + rb"[\x50-\x53]", "AVX-VNNI"),
    (_VEX_0F38 + rb"[\x96-\xbf]", "FMA"),
    (_VEX_0F38 + rb"[\xf2-\xf7]", "BMI"),
    (_VEX_0F3A + rb"[\x5c-\x5f\x68-\x7f]", "FMA4"),
    (rb"\xc5.[\x41-\x4b\x90-\x93\x98\x99]", "AVX-512"),  # its mask registers
    (rb"[\xc4\xc5]", "AVX or AVX2"),
    (rb"[\x66\xf2\xf3][\x40-\x4f]?\x0f[\x78\x79\x2b]", "SSE4a"),
    (rb"[\x40-\x4f]?\x0f[\x0e\x0f]", "3DNow!"),
    (rb"[\x40-\x4f]?\x0f\x38[\xc8-\xcd]", "SHA"),
    (rb"\x66[\x40-\x4f]?\x0f[\x38\x3a]", "SSE4 or later"),
)


def instruction_set(code: bytes) -> str | None:
    return next((name for pattern, name in _SETS if re.match(_PREFIXES + pattern, code, re.DOTALL)), None)


def is_deliberate_trap(code: bytes) -> bool:
    """ud2, which compilers put where the program must not go on."""
    return code.startswith(b"\x0f\x0b")
