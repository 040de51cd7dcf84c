"""The job's environment lacks a compiler, or its launcher is another environment's."""

import shutil

import pytest

from tests.support.needs import cuda_toolkit, job_env, need_program

COMPILES = "from torch.utils.cpp_extension import load\nload('own', sources=['own.cpp', 'own.cu'])\n"


def test_a_launcher_of_another_environment_and_the_fix(job):
    job.write("train.py", "import torch, accelerate\n")
    job.write("bin/torchrun", f"#!{job_env('torch')}/bin/python\n", executable=True)
    job.using("launchers")
    job.env["PATH"] = f"{job.folder}/bin:{job.env['PATH']}"
    command = "torchrun --standalone train.py"
    found = job.check(command, "--level static").only("import-failed")
    assert "which has accelerate" in found["message"]
    fix = found["fix"].splitlines()[0]
    assert job.plan(command).only("import-failed", "warning")["fix"] == fix
    job.plan(fix).passes()


@pytest.mark.parametrize(
    ("torchs_cuda", "tools", "words"),
    [
        ("13.0", "nvcc c++ ninja", None),
        ("12.4", "nvcc c++ ninja", "is for CUDA 13.0, where torch has 12.4"),
        ("13.0", "c++ ninja", "there is no nvcc in"),
        ("13.0", "nvcc ninja", "c++ is not on PATH"),
        ("13.0", "nvcc c++", "ninja is not on PATH"),
    ],
)
def test_a_job_that_compiles_as_it_starts(job, torchs_cuda, tools, words):
    """The nvcc is real. Of torch only the version's file is read, and before the queue nothing imports it."""
    job.write("train.py", COMPILES)
    job.write("site-packages/torch/__init__.py", "")
    job.write("site-packages/torch/utils/cpp_extension.py", "def load(name, sources): ...")
    job.write("site-packages/torch/version.py", f"cuda: Optional[str] = '{torchs_cuda}'\n")
    for name in {"srun", *tools.split()} - {"nvcc"}:
        job.write(f"bin/{name}", "", executable=True)
    (job.folder / "bin/python").symlink_to(shutil.which("python3", path="/usr/bin") or need_program("python3"))
    home = cuda_toolkit() if "nvcc" in tools else job.folder
    result = job.check(
        "srun python train.py", PATH=f"{job.folder}/bin", PYTHONPATH="site-packages", CUDA_HOME=str(home)
    )
    assert words in result.only("jit-build-failed", "warning")["message"] if words else result.passes()


@pytest.mark.parametrize(
    ("broken", "program"),
    [
        ("raise ImportError('broken')", "import sys; sys.path.remove(sys.path[1])"),
        ("import os; os.environ['SITE']", "import os; os.environ['SITE'] = '1'"),
        ("", ""),
    ],
)
def test_a_torch_that_loads_only_as_the_program_loads_it(job, broken, program):
    job.with_any_torch().write("other/torch/__init__.py", broken)
    job.write("train.py", f"{program}\nimport torch\nprint('ran')")
    assert job.run("--level static --engine direct python train.py", PYTHONPATH="other").stdout == "ran\n"


def test_a_script_that_dash_reads_otherwise_than_bash(job):
    job.with_any_torch().write("job.sh", "[ a == a ] && name=absent.py || name=train.py\npython $name\necho ran")
    assert job.run("--level static --engine direct dash job.sh").stdout == "ran\n"
