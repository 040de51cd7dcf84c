import pytest

from launchcheck.model.program import Program
from launchcheck.program.reader import read_program


def read(job, source, **others):
    for name, text in others.items():
        job.write(name.replace("__", "/", 1) + ".py", text)
    program = Program("script", str(job.write("train.py", source)), search_path=str(job.folder))
    return read_program(program, {}, str(job.folder))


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
        ("torch.cuda.set_device(hvd.local_rank())", True),
        ("n = int(os.environ['LOCAL_RANK'])\ndevice = f'cuda:{n}'", True),
        ("torch.device('cuda:%d' % args.local_rank)\ntorch.load(f, torch.device('cuda:0'))", True),
        ("torch.cuda.set_device(local_rank % torch.cuda.device_count())", False),
        ("n = rank % gpus\nmodel.cuda(n)", False),
        ("torch.cuda.set_device(gpus[local_rank])", False),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '1'\ntorch.cuda.set_device(local_rank)", False),
        ("model.to('cuda:0')", False),
        ("device = torch.device('cpu')", False),
        ("torch.device('cuda') if ok else torch.device('cpu')", None),
        ("model.cuda()", None),
    ],
)
def test_how_the_program_picks_its_device(job, source, by_local_rank):
    choice = read(job, source).device_choice
    assert (choice and choice.by_local_rank) == by_local_rank
