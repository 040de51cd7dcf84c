import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launchcheck.agent.host import library_cache
from launchcheck.agent.host.binaries import read_library
from tests.support.binaries import build_extension, build_library


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    flags = "-gencode arch=compute_80,code=[sm_80,compute_80] -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_100f,code=sm_100f"
    declarations = 'extern const char banner[] = "NCCL version 2.6.4+cuda10.0";'
    return build_extension(
        tmp_path_factory.mktemp("elf") / "ops.so", declarations=declarations, gpu_flags=flags + " --compress-mode size"
    )


def test_a_real_fatbin(library):
    read = read_library(str(library))
    assert {target for code in read.gpu_code for target in code.targets} >= {"sm_80", "compute_80", "sm_90a", "sm_100f"}
    assert (read.ptx_isa, read.own_nccl, read.cuda, "libc.so.6" in read.needed) == (90, "2.6.4", "10.0", True)


@given(st.data())
def test_a_damaged_file_is_read_or_passed_over(library, data):
    content = bytearray(library.read_bytes())
    fatbin = content.find(bytes.fromhex("50ed55ba0100"))
    places = st.integers(0, 63) | st.integers(fatbin, fatbin + 100) | st.integers(len(content) - 2500, len(content) - 1)
    for place, value in data.draw(st.lists(st.tuples(places, st.sampled_from([0, 1, 255])), max_size=8)):
        content[place] = value
    damaged = library.with_name("damaged.so")
    damaged.write_bytes(content[: data.draw(st.sampled_from([None, None, 0, 40, fatbin + 30]))])
    read = read_library(str(damaged), scan_code=True)
    assert read is None or all(code.size_bytes >= 0 for code in read.gpu_code)


def test_a_binary_is_read_again_only_when_it_has_changed(job, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(job.folder / "cache"))
    monkeypatch.setattr(library_cache, "_WORTH_KEEPING_S", 0)
    path = build_library(job.folder / "libone.so")
    first, status = library_cache.cached_library(str(path), False), path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert first and library_cache.cached_library(str(path), False) == first
    os.utime(path)
    assert library_cache.cached_library(str(path), False) is None
