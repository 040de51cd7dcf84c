"""Reads what a compiled extension needs from its ELF file, with no CUDA toolkit at hand."""

import mmap
import re
import struct
from collections import Counter
from typing import Dict, Iterator, List, Optional, Tuple

from launchcheck.model.measurements import GpuCode, Library

Span = Tuple[int, int]

_FATBIN_MAGIC = 0xBA55ED50
_KINDS = {1: "compute", 2: "sm", 0x10: "sm"}  # PTX; machine code
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_LARGEST_SCAN_BYTES = 32 * 2**20
# Loads, stores and arithmetic on 512-bit registers, or EVEX moves, which compilers emit only for AVX-512 targets.
_AVX512 = re.compile(
    rb"\x62\xf1(?:[\x04-\xff]\x48[\x10\x11\x28\x29\x58\x59]|[\x7d-\x7f\xfd-\xff][\x08\x28\x48][\x6f\x7f])"
)
# xgetbv, without which nothing can ask whether AVX-512 is usable, or a library that asks for it.
_DISPATCH = (b"\x0f\x01\xd0", b"__cpu_model", b"__cpu_features2", b"get_cpu_capability", b"cpuinfo_", b"/proc/cpuinfo")


def read_library(path: str, scan_code: bool = False) -> Optional[Library]:
    """None for what is not a 64-bit little-endian ELF file."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _read(path, data, scan_code) if data[:6] == b"\x7fELF\x02\x01" else None
    except (OSError, ValueError, OverflowError, IndexError, struct.error):
        return None


def _read(path: str, data: mmap.mmap, scan_code: bool) -> Library:
    sections = _sections(data)
    code: Dict[Tuple[str, ...], int] = Counter()
    ptx_isa = None
    for targets, size_bytes, isa in _containers(data, sections.get(".nv_fatbin", (0, 0))):
        code[targets] += size_bytes
        ptx_isa = max(ptx_isa or 0, isa) or None
    start, end = sections.get(".rodata", (0, 0))
    nccl = re.compile(rb"NCCL version (\d+\.\d+\.\d+)\+cuda(\d+\.\d+)").search(
        data, start, min(end, start + _LARGEST_SCAN_BYTES)
    )
    needed = tuple(_needed(data, sections))
    runtime = re.search(r"libcudart[\w-]*\.so\.([\d.]+)", " ".join(needed))
    return Library(
        path=path,
        needed=needed,
        gpu_code=tuple(GpuCode(targets, size_bytes) for targets, size_bytes in code.items() if targets),
        ptx_isa=ptx_isa,
        cuda=runtime.group(1) if runtime else nccl.group(2).decode() if nccl else None,
        own_nccl=nccl.group(1).decode() if nccl else None,
        needs_avx512=scan_code and _needs_avx512(data, sections.get(".text", (0, 0))),
    )


def _string(data: mmap.mmap, offset: int) -> str:
    return data[offset : offset + 256].partition(b"\0")[0].decode(errors="replace")


def _sections(data: mmap.mmap) -> Dict[str, Span]:
    (table,) = struct.unpack_from("<Q", data, 0x28)
    entry_size, entries, names_index = struct.unpack_from("<HHH", data, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", data, table + index * entry_size) for index in range(entries)]
    names = headers[names_index][1]
    return {_string(data, names + name): (start, min(start + size, len(data))) for name, start, size in headers}


def _needed(data: mmap.mmap, sections: Dict[str, Span]) -> Iterator[str]:
    (start, end), strings = sections.get(".dynamic", (0, 0)), sections.get(".dynstr", (0, 0))[0]
    for offset in range(start, min(end, start + 2**16) - 15, 16):
        tag, value = struct.unpack_from("<qQ", data, offset)
        if tag == 1:  # DT_NEEDED
            yield _string(data, strings + value)


def _containers(data: mmap.mmap, section: Span) -> Iterator[Tuple[Tuple[str, ...], int, int]]:
    """For each container, about one a source file: its targets, its size, and its PTX's version or 0.

    The layout is undocumented. Headers are never compressed, so no payload is read.
    """
    offset, end = section
    while offset + 16 <= end:
        magic, _, header_size, size = struct.unpack_from("<IHHQ", data, offset)
        if magic != _FATBIN_MAGIC or header_size < 16:
            offset = data.find(struct.pack("<I", _FATBIN_MAGIC), offset + 1, end)  # past padding
            if offset < 0:
                return
            continue
        entry, offset = offset + header_size, min(end, offset + header_size + size)
        targets: List[str] = []
        isa = 0
        while entry + 48 <= offset:
            kind, entry_size, payload, minor, major, arch, flags = struct.unpack_from("<H2xIQ8xHHI8xQ", data, entry)
            if kind in _KINDS:
                suffix = "".join(letter for flag, letter in _SUFFIXES.items() if flags & flag)
                targets.append(f"{_KINDS[kind]}_{arch}{suffix}")
                isa = max(isa, major * 10 + minor if kind == 1 else 0)
            entry += max(48, entry_size) + payload
        yield tuple(sorted(set(targets))), size, isa


def _needs_avx512(data: mmap.mmap, text: Span) -> bool:
    if len(data) > _LARGEST_SCAN_BYTES or len(_AVX512.findall(data, *text)) < 2 + (text[1] - text[0]) // 2**20:
        return False
    return all(data.find(sign, 0) < 0 for sign in _DISPATCH)
