"""Real extension modules, compiled by gcc and nvcc."""

import subprocess
import sysconfig

from tests.support.needs import cuda_toolkit, need_program

XOP = '__asm__ volatile(".byte 0x8f, 0xe8, 0x78, 0xc2, 0xc0, 0x01");'  # vprotd: no CPU since 2017 has it
AVX512 = '__asm__ volatile("vmovups %zmm1, %zmm0; vaddps %zmm0, %zmm1, %zmm2");'
_MODULE = """
#define Py_LIMITED_API 0x03070000
#include <Python.h>
%s
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "%s"};
PyMODINIT_FUNC PyInit_%s(void) { %s return PyModule_Create(&module); }
"""


def build_extension(path, on_import="", declarations="", gpu_flags=None, link=()):
    """A module that any Python from 3.7 on can import. With `gpu_flags` it holds a kernel, and nvcc builds it."""
    name = path.name.partition(".")[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    source = path.with_name(name + ("_source.c" if gpu_flags is None else "_source.cu"))
    kernel = "" if gpu_flags is None else "__global__ void twice(float *x) { x[threadIdx.x] *= 2; }"
    source.write_text(_MODULE % (declarations + kernel, name, name, on_import))
    if gpu_flags is None:
        compiler = [need_program("gcc"), "-fPIC"]
    else:
        compiler = [
            cuda_toolkit() / "bin/nvcc",
            "-Xcompiler",
            "-fPIC",
            "-L",
            cuda_toolkit() / "lib",
            *gpu_flags.split(),
        ]
    subprocess.run([*compiler, "-shared", "-I", sysconfig.get_path("include"), source, "-o", path, *link], check=True)
    source.unlink()
    return path


def build_library(path, source="", soname=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [
        need_program("gcc"),
        "-shared",
        "-fPIC",
        f"-Wl,-soname,{soname or path.name}",
        "-x",
        "c",
        "-",
        "-o",
        path,
    ]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def linked_with(*libraries):
    return ["-Wl,--no-as-needed", *libraries, *(f"-Wl,-rpath,{library.parent}" for library in libraries)]
