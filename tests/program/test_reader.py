import pytest

from launchcheck.model.plan import Plan, Rank, Traits
from launchcheck.model.program import Program
from launchcheck.program.reader import read_program


def read(job, source, **others):
    for name, text in others.items():
        job.write(name.replace("__", "/", 1) + ".py", text)
    program = Program("script", str(job.write("train.py", source)), search_path=str(job.folder))
    ranks = tuple(Rank(each, each, "node1", {"LOCAL_RANK": str(each)}) for each in range(4))
    plan = Plan((), "horovodrun", 4, ranks, program, traits=Traits(serves_horovod=True))
    return read_program(plan, {}, str(job.folder))


@pytest.mark.parametrize(
    ("source", "certain"),
    [
        ("import torch.nn as nn", True),
        ("from torch import nn", True),
        ("if __name__ == '__main__':\n import torch", True),
        ("def main():\n import torch\nif __name__ == '__main__':\n main()", True),
        ("def unused():\n import torch", False),
        ("def main():\n if x: return\n import torch\nmain()", False),
        ("try:\n import torch\nexcept ImportError:\n pass", False),
        ("if use_gpu:\n import torch", False),
        ("import helper", True),
        ("from pkg import model", True),
        ("try:\n import helper\nexcept Exception:\n pass", False),
    ],
)
def test_whether_an_import_is_certain(job, source, certain):
    program = read(job, source, helper="import torch", pkg__model="from . import layers", pkg__layers="import torch")
    assert {found.module: found.certain for found in program.imports if "." not in found.module} == {"torch": certain}


def test_source_that_cannot_be_parsed_is_not_read(job):
    assert not read(job, "import torch\nprint 'old'").source_read


def test_a_script_with_a_bom_and_crlf(job):
    assert read(job, "\ufeffimport torch\r\n").imports_any(("torch",))


@pytest.mark.parametrize(
    ("source", "by_local_rank"),
    [
        ("import horovod.torch as hvd\ntorch.cuda.set_device(hvd.local_rank())", True),
        ("model.to(f'cuda:{n}')", True),
        ("model.to(torch.device('cuda:%d' % n))\ntorch.load(f, map_location='cuda:0')", True),
        ("torch.cuda.set_device(n % 8)", True),
        ("torch.cuda.set_device(n % 2)", False),
        ("torch.cuda.set_device(n % torch.cuda.device_count())", False),
        ("torch.cuda.set_device([4, 5, 6, 7][n])", False),
        ("model.to('cuda:0')", False),
        ("device = torch.device('cuda', n)", None),
        ("model.cuda()", None),
    ],
)
def test_how_the_program_picks_its_device(job, source, by_local_rank):
    program = read(job, "import os, torch\nn = int(os.environ['LOCAL_RANK'])\n" + source)
    assert (program.device_choice and program.device_choice.by_local_rank) == by_local_rank
    assert program.needs_a_gpu_a_rank == bool(by_local_rank)
