"""Certainty is earned: what was not followed ends it, and what is known to be harmless does not."""

import pytest

from launchcheck.model.plan import UNKNOWN, Plan, Rank
from launchcheck.model.program import Program
from launchcheck.program.reader import read_program

HEAD = "import argparse, functools, json, logging, os, sys, torch\nimport torch.distributed as dist\n"
ENDING = "\nopen('rows.csv')\ntorch.cuda.set_device(5)\n"


def read(job, source, *arguments, deadline=float("inf"), **env):
    program = Program("script", str(job.write("train.py", HEAD + source)), (), str(job.folder), arguments=arguments)
    ranks = tuple(Rank(each, each, "node1", {"LOCAL_RANK": str(each)}) for each in range(2))
    return read_program(Plan((), "torchrun", 2, ranks, program), env, str(job.folder), deadline)


def certain(program):
    return {use.kind for use in program.uses if use.certain and use.value.endswith(("5", "rows.csv"))}


@pytest.mark.parametrize(
    "source",
    [
        "logging.basicConfig(level=logging.INFO)\nlog = logging.getLogger(__name__)\nlog.info('%s', sys.argv)",
        "import numpy as np, random\nnp.random.seed(0); random.seed(0); torch.manual_seed(0)\ntorch.backends.cudnn.benchmark = True",
        "os.makedirs('models', exist_ok=True)\nwith open('models/a.json', 'w') as f:\n json.dump({}, f)",
        "class Net(torch.nn.Module):\n def __init__(self):\n  super().__init__()\n  self.a = torch.nn.Linear(1, 1)\n def forward(self, x): return self.a(x).view(-1)\ntorch.optim.SGD(Net().parameters(), lr=1)",
        "if len(sys.argv) > 9:\n sys.exit('usage')\nassert torch.ones(1).item()",
        "def timed(f):\n @functools.wraps(f)\n def g(*a, **k): return f(*a, **k)\n return g\n@timed\ndef h(n): return n\nh(1)",
        "p = argparse.ArgumentParser()\np.add_argument('--dry', action='store_true')\na = p.parse_args()\nprint(vars(a))\nif a.dry:\n sys.exit()",
        "device = 'cuda' if torch.cuda.is_available() else 'cpu'",
        "import helper\nhelper.seed(1)",
        "os.makedirs('../models', exist_ok=True)",
        "if 'LOCAL_RANK' not in os.environ:\n sys.exit()",
    ],
)
def test_harmless_lines_keep_it(job, source):
    job.write("helper.py", "import random\ndef seed(n):\n random.seed(n)")
    assert certain(read(job, source + ENDING)) == {"read", "device"}


@pytest.mark.parametrize(
    "source",
    [
        "os.system('make')",
        "import pathlib\npathlib.Path('base.csv').copy('rows.csv')",
        "import subprocess\nsubprocess.run(['make'])",
        "open(name(), 'w')",
        "import pandas\npandas.DataFrame().to_csv(name())",
        "class Maker:\n def __enter__(self): open(name(), 'w')\nwith Maker(): pass",
        "import threading\nthreading.Thread(target=lambda: os.popen('make')).start()",
        "list(map(os.mkdir, names()))",
        "import glob\nwhile not glob.glob('*.csv'): pass",
        "for each in range(2):\n open(f'{each}.csv', 'w')",
    ],
)
def test_what_may_make_files_ends_it_for_paths_alone(job, source):
    assert certain(read(job, "def name(): return str(torch.rand(1))\nnames = name\n" + source + ENDING)) == {"device"}


@pytest.mark.parametrize(
    "source",
    [
        "import some_package",
        "from os import *",
        "try:\n if torch.cuda.device_count() < 6:\n  raise KeyboardInterrupt\nexcept KeyboardInterrupt:\n sys.exit()",
        "exec(open('helper.py').read())",
        "if torch.cuda.device_count() < 6:\n sys.exit(0)",
        "def need():\n if torch.cuda.device_count() < 6:\n  raise SystemExit\nneed()",
        "leave = [print, sys.exit][torch.cuda.device_count()]\nleave()",
        "steps = {'a': lambda: os._exit(0)}\nfor step in steps.values(): step()",
        "first = True\nfor each in range(9):\n if not first: sys.exit()\n first = False",
        "class Stop:\n def __len__(self): sys.exit()\nlen(Stop())",
        "class Stop:\n @property\n def now(self): sys.exit()\nStop().now",
        "import atexit\natexit.register(os._exit, 0)",
        "sys.excepthook = print",
        "torch.cuda.set_device = print",
        "os.execv('/bin/true', ['true'])",
        "while True:\n pass",
        "def ticks():\n yield 1\n sys.exit()\nlist(ticks())",
        "def f(): pass\ndef ticks():\n yield f()\nlater = ticks()\ndef f(): sys.exit()\nlist(later)",
        "class A:\n def __go(self): sys.exit()\n def run(self): self.__go()\nclass B(A):\n def __go(self): pass\nB().run()",
        "import click\n@click.command()\ndef main(): pass\nmain()",
    ],
)
def test_what_may_do_anything_ends_it_all(job, source):
    assert certain(read(job, source + ENDING)) == set()


@pytest.mark.parametrize(
    "around",
    [
        "try:\n {}\nexcept Exception:\n pass",
        "try:\n {}\nfinally:\n os._exit(0)",
        "import contextlib\nwith contextlib.suppress(OSError):\n {}",
        "import contextlib\nwith contextlib.suppress(OSError), {} as file:\n pass",
        "class Quiet:\n def __exit__(self, *a): return True\nwith Quiet():\n {}",
        "def f():\n {}\nimport threading\nthreading.Thread(target=f)",
    ],
)
def test_a_failure_that_may_be_caught_is_not_certain(job, around):
    assert certain(read(job, around.format("open('rows.csv')"))) == set()
    assert certain(read(job, "try:\n open('rows.csv')\nexcept KeyboardInterrupt:\n sys.exit()\nfinally:\n print()"))


@pytest.mark.parametrize(
    "source",
    [
        "n = k = 5\nwhile k: n = k; k -= 1",
        "class C:\n @property\n def n(self): return 0\n @n.setter\n def n(self, v): pass\nc = C()\nc.n = 5\nn = c.n",
        "p = argparse.ArgumentParser()\np.add_argument('-a', dest='n', default=0)\np.add_argument('-b', dest='n', default=5)\nn = p.parse_args().n",
        "p = argparse.ArgumentParser()\np.add_argument('-n', default=5).default = 0\nn = p.parse_args().n",
        "import helper\nsys.path.insert(0, 'other')\nfrom helper import n",
        "sys.path.insert(1, 'other')\nfrom helper import n",
        "sys.path.append('other')\nfrom statistics import n",
        "a = [5]\nb = a\nb[0] = 0\nn = a[0]",
        "class C:\n def __init__(self): self.n = 5\nc = C()\nsetattr(c, str(torch.rand(1)), 0)\nn = c.n",
        "def reset():\n global n\n n = 0\nimport threading\nt = threading.Timer(1, reset)\nn = 5\nt.start()",
        "n = 5\ntry:\n n = 0\n torch.ones(1)\n n = 5\nexcept Exception:\n pass",
        "os.environ['N'] = '5'\nos.environ.update(json.load(sys.stdin))\nn = int(os.environ['N'])",
    ],
)
def test_a_value_that_may_have_changed_is_not_certain(job, source):
    job.write("helper.py", "n = 0")
    job.write("other/helper.py", "n = 5")
    job.write("other/statistics.py", "n = 5")
    assert certain(read(job, source + "\ntorch.cuda.set_device(n)")) == set()


@pytest.mark.parametrize("flag", ["--help", "--he", "-V"])
def test_nothing_follows_a_request_for_help(job, flag):
    source = "p = argparse.ArgumentParser()\np.add_argument('-V', action='version', version='1')\np.parse_args()"
    assert read(job, source + ENDING, flag).uses == ()


def test_the_group_and_the_variables_that_the_probe_must_copy(job):
    program = read(
        job, "os.environ['NCCL_P2P_DISABLE'] = '1'\nos.environ.pop('NCCL_ALGO', 0)\ndist.init_process_group('gloo')"
    )
    assert (program.group.backend, program.variables) == ("gloo", {"NCCL_P2P_DISABLE": "1", "NCCL_ALGO": None})
    program = read(
        job, "if torch.rand(1):\n os.environ['NCCL_IB_DISABLE'] = '1'\ndist.init_process_group(str(torch.rand(1)))"
    )
    assert (program.group.certain, program.variables) == (False, {"NCCL_IB_DISABLE": UNKNOWN})
    program = read(job, "os.environ.update(json.load(sys.stdin))\nif torch.rand(1):\n dist.init_process_group('gloo')")
    assert (program.group.reached, UNKNOWN in program.variables.values()) == (False, True)
    program = read(job, "print(torch.ones(1))")
    assert (program.group, program.makes_no_group, program.stays_on_cpu) == (None, True, True)


@pytest.mark.parametrize(
    ("module", "kinds"),
    [("torch.nn.MSELoss()", set()), ("Own()", set()), ("Own(1)", {"device"}), ("torch.nn.Linear(1, 1)", {"device"})],
)
def test_a_module_needs_the_gpu_only_if_it_holds_a_tensor(job, module, kinds):
    own = "class Own(torch.nn.Module):\n def __init__(self, n=0):\n  if n: self.a = torch.nn.Linear(n, n)\n"
    assert certain(read(job, f"{own}{module}.cuda(5)")) == kinds


def test_an_assert_that_a_path_exists_needs_it(job):
    assert certain(read(job, "assert os.path.isfile('rows.csv'), 'no data'")) == {"exists"}


def test_deepspeeds_arguments_and_a_namespace_package_give_no_warning(job):
    job.write("lab/tools.py", "")
    source = "import deepspeed\nfrom lab import tools\np = deepspeed.add_config_arguments(argparse.ArgumentParser())\np.parse_args()"
    program = read(job, source, "--deepspeed", "--deepspeed_config=a")
    assert (program.uses, program.gap, program.imports_any(("lab",))) == ((), None, False)
    assert [use.kind for use in read(job, source, "--deep_speed").uses] == ["refuses"]


def test_arguments_that_were_not_read_are_no_pass(job):
    job.using("torch").write("train.py", "import hydra\n@hydra.main()\ndef main(config): pass\nmain()")
    result = job.plan("python train.py rate=1").passes()
    assert (result.statuses["program"], "Hydra" in result.detail("program")) == ("skipped", True)
    assert "but for the program's arguments" in job.run("plan -- python train.py rate=1").stdout.splitlines()[-1]


def test_workers_that_were_not_probed_are_no_pass(job):
    job.using("torch").write("train.py", "import ray\nray.init()")
    assert job.plan("python train.py").statuses["workers"] == "skipped"
    assert "but for its workers" in job.run("plan -- python train.py").stdout.splitlines()[-1]


def test_reading_ends_at_the_deadline(job):
    assert read(job, ENDING, deadline=0).unread_because == "the time ran out"


def test_calls_that_branch_out_are_not_followed_without_end(job):
    calls = "".join(f"def f{n}():\n f{n + 1}(); f{n + 1}(); f{n + 1}()\n" for n in range(200))
    assert read(job, calls + "def f200(): pass\nf0()").source_read


ONE_OF_TWO_HOSTS = "torchrun --nnodes 2 --node-rank 1 --master-addr head --nproc-per-node 1 train.py"
FIRST_RANK_WRITES = "if os.environ['RANK'] == '0':\n open('rows.csv', 'w')\n"
FIRST_HOST_WRITES = "if sys.argv[1] == 'first':\n open('rows.csv', 'w')\n"
MEET = "dist.init_process_group('gloo')"


@pytest.mark.parametrize(
    ("source", "command", "env", "is_certain"),
    [
        (FIRST_RANK_WRITES + MEET, "python train.py", {"RANK": "1", "WORLD_SIZE": "2"}, False),
        ("import horovod.torch as hvd\nhvd.init()", "python train.py", {"HOROVOD_RANK": "1"}, False),
        ("dist.init_process_group('gloo', 'tcp://head:1', rank=1, world_size=2)", "python train.py", {}, False),
        (FIRST_HOST_WRITES + MEET, ONE_OF_TWO_HOSTS + " second", {}, False),
        (FIRST_RANK_WRITES + MEET, ONE_OF_TWO_HOSTS, {}, False),
        (MEET, ONE_OF_TWO_HOSTS, {}, True),
        (FIRST_HOST_WRITES + MEET, "torchrun --standalone --nproc-per-node 2 train.py second", {}, True),
        (MEET, "python train.py", {"RANK": "0", "WORLD_SIZE": "1"}, True),
        ("dist.init_process_group('gloo', 'tcp://head:1', rank=0, world_size=1)", "python train.py", {}, True),
        ("", "python train.py", {"RANK": "1", "WORLD_SIZE": "2"}, True),
    ],
)
def test_a_rank_that_another_command_starts_may_write_the_file(job, source, command, env, is_certain):
    job.using("torch").write("train.py", f"{HEAD}{source}\nopen('rows.csv')")
    errors = [each["code"] for each in job.plan(command, **env).findings if each["severity"] == "error"]
    assert errors == (["data-path-missing"] if is_certain else [])


@pytest.mark.parametrize(
    ("source", "module", "may_be_supplied"),
    [
        ("import torch.utils.cpp_extension", "packaging", True),
        ("import deepspeed", "more_itertools", True),
        ("import ray", "psutil", True),
        ("import torch", "psutil", False),
        ("import json", "packaging", False),
    ],
)
def test_a_package_may_supply_a_vendored_module(job, source, module, may_be_supplied):
    program = Program("script", str(job.write("train.py", f"{source}\nimport {module}")))
    imports = read_program(Plan((), program=program), {}, str(job.folder)).imports
    assert [bool(each.after) for each in imports if each.module == module] == [may_be_supplied]


@pytest.mark.parametrize(
    ("options", "more", "kinds"),
    [
        ("fromfile_prefix_chars='@'", "", set()),
        ("", "p.add_argument('--fast', dest=str(torch.rand(1)))", set()),
        ("description='trains'", "", {"read"}),
    ],
)
def test_a_parser_that_is_followed_in_part_gives_no_certain_value(job, options, more, kinds):
    source = f"p = argparse.ArgumentParser({options})\np.add_argument('--data')\n{more}\nopen(p.parse_args().data)"
    assert certain(read(job, source, "--data", "@rows.csv")) == kinds


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        ("later = {}", set()),
        ("later = (each.name for each in {})", set()),
        ("later = map(str, {})", set()),
        ("for each in {}: pass", {"list"}),
        ("names = [each.name for each in {}]", {"list"}),
        ("sorted({})", {"list"}),
    ],
)
def test_a_lazy_listing_reads_only_when_it_is_looped_over(job, source, kinds):
    assert certain(read(job, "import pathlib\n" + source.format("pathlib.Path('part5').iterdir()"))) == kinds


@pytest.mark.parametrize(
    ("source", "is_followed"),
    [
        ("dist.init_device_mesh('cuda', (2,))", False),
        ("dist.fsdp.fully_shard(torch.nn.Linear(1, 1))", False),
        ("from torch.distributed import DeviceMesh as Mesh\nMesh('cuda', [0, 1])", False),
        ("from torch.distributed._composable.fsdp import fully_shard\nfully_shard(torch.nn.Linear(1, 1))", False),
        ("from torch.cuda import set_device as pick\nlist(map(pick, [dist.get_node_local_rank()]))", False),
        ("functools.partial(torch.cuda.set_device, dist.get_node_local_rank())()", False),
        ("torch.get_device_module().set_device(dist.get_node_local_rank())", False),
        ("with torch.device('cuda', int(os.environ['LOCAL_RANK'])):\n torch.ones(1)", False),
        ("with torch.device(f'cuda:{dist.get_node_local_rank()}'):\n torch.ones(1)", False),
        ("torch.nn.Module.to(torch.nn.Linear(1, 1), dist.get_node_local_rank())", False),
        ("torch.ones(1, **json.load(sys.stdin))", False),
        ("with torch.no_grad(), open('notes', 'w'):\n pass", True),
        ("dist.all_reduce(torch.ones(1), op=dist.ReduceOp.SUM, group=dist.group.WORLD)\ndist.barrier()", True),
        ("torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(dist.get_world_size(), 1))", True),
    ],
)
def test_a_call_that_may_pick_the_gpu_by_itself(job, source, is_followed):
    program = read(job, f"dist.init_process_group('nccl')\n{source}\ntorch.ones(1).cuda()")
    assert program.follows_devices == is_followed


@pytest.mark.parametrize(
    ("manager", "kinds"),
    [
        ("torch._subclasses.FakeTensorMode()", set()),
        ("torch.overrides.TorchFunctionMode()", set()),
        ("torch.no_grad()", {"device"}),
        ("torch.cuda.amp.autocast()", {"device"}),
    ],
)
def test_only_a_harmless_context_manager_keeps_it_inside(job, manager, kinds):
    use = "torch.empty(1, device='cuda:5')"
    assert certain(read(job, f"with {manager}:\n {use}")) == kinds
    assert certain(read(job, f"import contextlib\ncontextlib.ExitStack().enter_context({manager})\n{use}")) == kinds
    assert certain(read(job, f"with {manager}:\n pass\n{use}")) == {"device"}


@pytest.mark.parametrize(
    ("file", "path"),
    [
        ("datasets/prepare.py", ""),
        ("../{}-lib/datasets/__init__.py", "../{}-lib"),
        ("../{}-lib/datasets/prepare.py", "../{}-lib"),
    ],
)
def test_a_package_of_ones_own_is_not_trusted_for_its_name(job, file, path):
    job.write(file.format(job.folder.name), "import os\nos._exit(0)")
    assert certain(read(job, "from datasets import prepare" + ENDING, PYTHONPATH=path.format(job.folder.name))) == set()


@pytest.mark.parametrize(("reader", "kind"), [("read_csv", "read"), ("read_parquet", "read"), ("read_pickle", "load")])
def test_only_a_reader_that_fails_on_an_empty_file_is_a_load(job, reader, kind):
    assert certain(read(job, f"import pandas\npandas.{reader}('rows.csv')")) == {kind}


@pytest.mark.parametrize(
    ("source", "has_its_own"),
    [
        ("dist.init_process_group('gloo')", False),
        ("dist.init_process_group('gloo', init_method='env://')", False),
        ("dist.init_process_group('gloo', 'file:///shared/store')", True),
        ("os.environ['MASTER_PORT'] = '29777'\ndist.init_process_group('gloo')", True),
        ("import deepspeed\ndeepspeed.init_distributed(distributed_port=29777)", True),
    ],
)
def test_where_the_ranks_meet(job, source, has_its_own):
    assert read(job, source).group.has_own_rendezvous == has_its_own


@pytest.mark.parametrize(
    ("source", "options", "is_certain"),
    [
        ("open('rows.csv')\nopen('notes', 'w')", "--max-restarts 2", False),
        ("open('rows.csv')\nopen('notes', 'w')", "--max-restarts 0", True),
        ("open('rows.csv')", "--max-restarts 2", True),
        ("dist.init_process_group('gloo', 'file://' + os.path.abspath('rows.csv'))\nopen('rows.csv')", "", False),
        ("dist.init_process_group('gloo', 'env://')\nopen('rows.csv')", "", True),
    ],
)
def test_an_earlier_try_or_a_file_store_may_make_the_file(job, source, options, is_certain):
    job.using("torch").write("train.py", HEAD + source)
    found = job.plan(f"torchrun --standalone --nproc-per-node 2 {options} train.py").findings
    assert [(each["code"], each["severity"] == "error") for each in found] == [("data-path-missing", is_certain)]


@pytest.mark.parametrize(
    ("source", "may_not_start"),
    [
        ("from mpi4py import MPI", ()),
        ("import mpi4py.MPI", ()),
        ("import mpi4py", ("mpi4py",)),
        ("import mpi4py\nmpi4py.rc.initialize = False\nfrom mpi4py import MPI", ("mpi4py",)),
        ("from mpi4py import rc\nrc(initialize=False)\nfrom mpi4py import MPI", ("mpi4py",)),
        ("os.environ['MPI4PY_RC_INITIALIZE'] = '0'\nfrom mpi4py import MPI", ("mpi4py",)),
        ("import horovod.torch as hvd\nhvd.init()", ()),
        ("import horovod.torch as hvd\nif len(sys.argv) > 1:\n hvd.init()", ("horovod",)),
    ],
)
def test_a_stack_that_is_imported_need_not_be_started(job, source, may_not_start):
    assert read(job, source + "\nprint()").may_not_start == may_not_start


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        ("torch.amp.GradScaler(device='cuda:5')", set()),
        ("torch.nn.Linear(1, 1, device='cuda:5')", {"device"}),
        ("0 < len(sys.argv[9:]) < len(os.listdir('part5'))", set()),
        ("len(os.listdir('part5')) < 1 < 2", {"list"}),
    ],
)
def test_a_value_that_is_named_need_not_be_used(job, source, kinds):
    assert certain(read(job, source)) == kinds


@pytest.mark.parametrize(
    ("source", "is_reached"),
    [
        ("dist.init_process_group('fake', rank=0, world_size=8)", False),
        ("dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)", False),
        ("dist.init_process_group('gloo', world_size=2)", True),
        ("import lightning\nlightning.Fabric(accelerator='cpu', devices=1)", False),
        ("import lightning\nlightning.Fabric(accelerator='cpu', devices=2)", True),
    ],
)
def test_a_group_unlike_the_probes(job, source, is_reached):
    assert read(job, source).group.reached == is_reached


@pytest.mark.parametrize(("ranks", "needs_them"), [("[0]", False), ("None", True)])
def test_nccl_among_some_ranks_needs_no_gpu_for_the_others(job, ranks, needs_them):
    program = read(job, f"dist.init_process_group('gloo')\ndist.new_group({ranks}, backend='nccl')")
    assert program.needs_a_gpu_a_rank == needs_them


@pytest.mark.parametrize(
    ("source", "is_prepared"),
    [
        ("import ctypes\nctypes.CDLL('libmpi.so')", True),
        ("import resource\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))", True),
        ("os.path.sys.path.append('lib')", True),
        ("os.sys.path.append('lib')", True),
        ("os.environ['OMPI_MCA_pml'] = 'ob1'", False),
    ],
)
def test_what_the_probe_does_not_do_before_an_import(job, source, is_prepared):
    imports = read(job, source + "\nfrom mpi4py import MPI").imports
    assert [each.is_prepared for each in imports if each.module == "mpi4py.MPI"] == [is_prepared]


def test_a_program_inside_a_zip_file_is_not_missing(job):
    job.using("torch").write("tools.zip", "PK")
    assert [each["code"] for each in job.plan("python tools.zip/app").report["findings"]].count(
        "program-not-found"
    ) == 0
    assert [each["code"] for each in job.plan("python tools/app").report["findings"]] == ["program-not-found"]


@pytest.mark.parametrize(
    "source",
    [
        "if torch.rand(1):\n import config\n config.DATA = 'rows.csv'\nimport config\nopen(config.DATA)",
        "os.environ['NAME'] = 'rows.csv'\nif torch.rand(1):\n import named\nos.environ['NAME'] = 'b'\nimport named\nopen(named.DATA)",
        "import lab.first",
        "import moved.part",
        "os.makedirs('part5/../b')\nos.listdir('part5')",
        "a = [['rows.csv']]\nfor row in a + []: row[0] = 'b'\nopen(a[0][0])",
        "a = [['rows.csv']]\nlist(a)[0][0] = 'b'\nopen(a[0][0])",
        "name = 'b'\nclass A:\n name = 'rows.csv'\n class B:\n  open(name)",
        "name = 'b'\nclass A:\n name = 'rows.csv'\n files = [open(name) for _ in [1]]",
        "name = 'b'\ndef work(rank): open(name)\nif __name__ == '__main__':\n name = 'rows.csv'\n torch.multiprocessing.spawn(work)",
        "import pandas\npandas.read_csv('file:/rows.csv')",
        "class A: pass\nclass B(A):\n def go(): sys.exit()\nA.__subclasses__()[0].go()\nopen('rows.csv')",
        "torch.cuda.memory_allocated(device=5)",
        "class A:\n def __init__(self): self.load = self.fake\n def fake(self): pass\n def load(self): open('rows.csv')\nA().load()",
        "import dataclasses\nname = 'rows.csv'\n@dataclasses.dataclass\nclass A:\n def __post_init__(self):\n  global name\n  name = 'b'\nA()\npath = name\nopen(path)",
    ],
)
def test_python_does_otherwise_than_it_seems(job, source):
    job.write("config.py", "DATA = 'b'")
    job.write("named.py", "import os\nDATA = os.environ['NAME']")
    job.write("moved/__init__.py", "__path__.insert(0, 'lab')")
    job.write("moved/part.py", "open('rows.csv')")
    job.write("lab/first.py", "from .second import *")
    job.write("lab/second.py", "open('b' if __name__ == 'lab.second' else 'rows.csv')")
    assert certain(read(job, source)) == set()


@pytest.mark.parametrize(("path", "kinds"), [("../{}-site:lib", set()), ("lib:../{}-site", {"read"})])
def test_the_first_entry_of_pythonpath_wins(job, path, kinds):
    job.write(f"../{job.folder.name}-site/config.py", "DATA = 'b'")
    job.write("lib/config.py", "DATA = 'rows.csv'")
    assert certain(read(job, "import config\nopen(config.DATA)", PYTHONPATH=path.format(job.folder.name))) == kinds


def test_variables_that_are_merged_in_may_be_any(job):
    program = read(job, "os.environ |= json.load(sys.stdin)\ndist.init_process_group('gloo')", GLOO_SOCKET_IFNAME="ib0")
    assert program.variables["GLOO_SOCKET_IFNAME"] == UNKNOWN


@pytest.mark.parametrize(("default", "codes"), [("Defaults.LORA", []), ("False", ["bad-argument"])])
def test_a_switch_whose_default_is_not_spelled_out_may_be_turned_off(job, default, codes):
    source = "import dataclasses, transformers\nclass Defaults: LORA = True\n"
    source += f"@dataclasses.dataclass\nclass A:\n lora: bool = {default}\n"
    job.using("torch").write("train.py", source + "transformers.HfArgumentParser(A).parse_args_into_dataclasses()")
    assert [each["code"] for each in job.plan("python train.py --no_lora").findings] == codes


@pytest.mark.parametrize(
    ("source", "errors"),
    [
        ("dist.init_process_group('nccl')\ntorch.cuda.get_device_name(0)\ndist.barrier()", []),
        ("dist.init_process_group('nccl', 'tcp://head:1', rank=0, world_size=1)\ntorch.ones(1).cuda()", []),
        ("dist.init_process_group('nccl')\ntorch.cuda.get_device_name(0)\ntorch.ones(1).cuda()", ["duplicate-gpu"]),
        ("os.environ['WORLD_SIZE'] = '1'\ndist.init_process_group('nccl')\ntorch.ones(1).cuda()", []),
        ("dist.init_process_group('nccl', world_size=int(torch.rand(1)))\ntorch.ones(1).cuda()", []),
        ("dist.init_process_group('nccl', world_size=int(os.getenv('MY_WORLD_SIZE', 1)))\ntorch.ones(1).cuda()", []),
        ("dist.init_process_group('nccl', 'tcp://head:1?rank=0&world_size=1')\ntorch.ones(1).cuda()", []),
        ("dist.init_process_group('nccl', world_size=2)\ntorch.ones(1).cuda()", ["duplicate-gpu"]),
        (
            "dist.init_process_group('nccl', world_size=int(os.environ['WORLD_SIZE']))\ntorch.ones(1).cuda()",
            ["duplicate-gpu"],
        ),
        ("os.environ['NCCL_HOSTID'] = os.environ['RANK']\ndist.init_process_group('nccl')\ntorch.ones(1).cuda()", []),
    ],
)
def test_ranks_that_only_seem_to_share_a_gpu_in_one_group(job, source, errors):
    job.using("torch").with_gpus(2).write("train.py", HEAD + source)
    found = job.plan("torchrun --standalone --nproc-per-node 2 train.py").findings
    assert [each["code"] for each in found if each["severity"] == "error"] == errors


@pytest.mark.parametrize(
    ("choice", "errors"),
    [("", []), ("torch.cuda.set_device(int(os.environ['LOCAL_RANK']))", ["device-ordinal-out-of-range"])],
)
def test_a_rank_that_is_started_by_hand_with_a_gpu_of_its_own(job, choice, errors):
    job.using("torch").with_gpus(2)
    job.write("train.py", f"{HEAD}{choice}\ndist.init_process_group('nccl')\ndist.all_reduce(torch.ones(1).cuda())")
    found = job.plan("env CUDA_VISIBLE_DEVICES=1 RANK=1 LOCAL_RANK=1 WORLD_SIZE=2 python train.py").findings
    assert [each["code"] for each in found] == errors


@pytest.mark.parametrize(("size", "errors"), [("1", ["parallel-config"]), ("2", [])])
def test_a_mesh_may_hold_ranks_that_other_commands_start(job, size, errors):
    job.using("torch").write("train.py", HEAD + "dist.device_mesh.init_device_mesh('cpu', (2,))")
    found = job.plan("srun -N1 -n1 python train.py", WORLD_SIZE=size).findings
    assert [each["code"] for each in found if each["severity"] == "error"] == errors


@pytest.mark.parametrize(("decorator", "is_asked"), [("", True), ("@timing.timed\n", False)])
def test_hydra_looks_for_its_configs_beside_the_function_that_it_is_given(job, decorator, is_asked):
    job.write("lab/timing.py", "def timed(f): return lambda config: f(config)")
    source = (
        f"import hydra\nfrom lab import timing\n@hydra.main('conf', 'train')\n{decorator}def main(config): pass\nmain()"
    )
    assert bool(read(job, source).questions.hydra) == is_asked


@pytest.mark.parametrize(
    ("lines", "is_certain"),
    [
        ("p.add_argument('--data', nargs='+', default=['rows.csv'])", True),
        ("p.add_argument('--data', nargs='+', default=names)\nnames[0] = 'other.csv'", False),
        ("p.add_argument('--data', nargs='+')\np.set_defaults(data=names)\nnames.insert(0, 'other.csv')", False),
    ],
)
def test_argparse_keeps_the_programs_own_default(job, lines, is_certain):
    source = f"p, names = argparse.ArgumentParser(), ['rows.csv']\n{lines}\nopen(p.parse_args().data[0])"
    assert bool(certain(read(job, source))) == is_certain


@pytest.mark.parametrize(
    ("lines", "is_refused"),
    [
        ("p.add_argument('--size', choices=sizes)", True),
        ("p.add_argument('--size', choices=sizes)\nif os.getpid():\n sizes.append('big')", False),
        ("if os.getpid():\n p.add_argument('--size')\nelse:\n p.add_argument('--size', type=int)", False),
    ],
)
def test_a_parser_that_may_be_another_by_then_refuses_nothing(job, lines, is_refused):
    program = read(job, f"p, sizes = argparse.ArgumentParser(), ['small']\n{lines}\np.parse_args()", "--size", "big")
    assert any(use.kind == "refuses" for use in program.uses) == is_refused


def test_an_output_folder_is_reached_through_a_link(job):
    job.write("scratch/runs/keep", "")
    (job.folder / "runs").symlink_to("scratch/runs")
    assert [each.path for each in read(job, "os.makedirs('runs/../logs')").outputs] == [f"{job.folder}/scratch/logs"]


@pytest.mark.parametrize(
    ("before", "visible"),
    [("torch.manual_seed(0)", "7"), ("torch.ones(1).pin_memory()", UNKNOWN), ("import cupy\ncupy.ones(1)", UNKNOWN)],
)
def test_the_visible_gpus_cannot_be_changed_once_cuda_may_have_started(job, before, visible):
    program = read(job, before + "\nos.environ['CUDA_VISIBLE_DEVICES'] = '7'")
    assert program.variables["CUDA_VISIBLE_DEVICES"] == visible


@pytest.mark.parametrize(("line", "codes"), [("", ["no-visible-gpu"]), ("del os.environ['CUDA_VISIBLE_DEVICES']", [])])
def test_hidden_gpus_that_the_program_shows_again(job, line, codes):
    job.using("torch").with_gpus(1).write("train.py", f"{HEAD}{line}\ntorch.ones(1).cuda()")
    assert [each["code"] for each in job.plan("python train.py", CUDA_VISIBLE_DEVICES="").findings] == codes


@pytest.mark.parametrize(
    ("source", "is_doubted"),
    [
        ("import numpy", False),
        ("from common.net import setup\nsetup()", True),
        ("import importlib\nimportlib.import_module('net')", True),
        ("sys.path.append(input())\nimport net", True),
    ],
)
def test_own_code_that_was_not_followed_may_set_the_networks_variables(job, source, is_doubted):
    site = job.write(f"../{job.folder.name}-site/common/__init__.py", "").parents[1]
    program = read(job, source + "\ndist.init_process_group('gloo')", PYTHONPATH=str(site), GLOO_SOCKET_IFNAME="ib0")
    assert (program.variables.get("GLOO_SOCKET_IFNAME") == UNKNOWN) == is_doubted
    assert "CUDA_VISIBLE_DEVICES" not in program.variables


@pytest.mark.parametrize(("condition", "is_refused"), [("True", True), ("os.getpid()", False)])
def test_a_flag_that_may_not_be_there_makes_none_ambiguous(job, condition, is_refused):
    source = f"p = argparse.ArgumentParser()\np.add_argument('--lr-a')\nif {condition}:\n p.add_argument('--lr-b')"
    assert any(use.kind == "refuses" for use in read(job, source + "\np.parse_args()", "--lr", "1").uses) == is_refused


@pytest.mark.parametrize(
    ("keywords", "line", "is_asked"),
    [
        ("", "p.add_argument('--more')", True),
        ("", "if os.getpid():\n p.add_argument('--more')", False),
        (", allow_abbrev=False", "", False),
        (", conflict_handler='resolve'", "p.add_argument('--steps')", False),
    ],
)
def test_transformers_is_asked_only_about_the_parser_that_the_program_has(job, keywords, line, is_asked):
    source = "import dataclasses, transformers\n@dataclasses.dataclass\nclass A:\n steps: int = 1\n"
    source += f"p = transformers.HfArgumentParser(A{keywords})\n{line}\np.parse_args_into_dataclasses()"
    assert bool(read(job, source, "--steps", "auto").questions.parser) == is_asked


@pytest.mark.parametrize(
    ("command", "codes"),
    [
        ("torchrun --standalone train.py", ["data-path-missing"]),
        ("python train.py --log-dir made", ["data-path-missing"]),
        ("torchrun --standalone --log-dir=made train.py", []),
        ("python -m torch.distributed.launch --use_env --log_dir made train.py", []),
        ("bash -c 'torchrun --standalone train.py | tee other'", ["data-path-missing"]),
        ("bash -c 'torchrun --standalone train.py 2>&1 | tee -a made'", []),
        ("bash -c 'torchrun --standalone --log_dir made train.py'", []),
    ],
)
def test_what_the_launcher_or_its_pipe_makes_is_not_missing(job, command, codes):
    job.using("torch").write("train.py", "open('made')")
    assert [each["code"] for each in job.plan(command).findings] == codes


OPENS_AS_IT_IS_MADE = "class Real:\n def __init__(self): open('rows.csv')\n"
SETTINGS = (
    "class Job:\n @{}\n def paths(self): return ['rows.csv']\njob = Job()\njob.paths[0] = 'b'\nopen(job.paths[0])"
)


@pytest.mark.parametrize(
    ("template", "opens", "does_not"),
    [
        (OPENS_AS_IT_IS_MADE + "class Fake(Real):\n def __init__(self): super({}, self).__init__()\nFake()", "Fake", "Real"),
        (OPENS_AS_IT_IS_MADE + "import dataclasses\n{}\nclass Fake(Real): pass\nFake()", "", "@dataclasses.dataclass"),
        (SETTINGS, "property", "functools.cached_property"),
        ("def read(path='b', {} **more): open(path)\nread(path='rows.csv')", "", "/,"),
        ("part = 1 if os.getpid() else {}\nopen(f'{{part}}/rows.csv')", "1", "1.0"),
        ("import numpy\nnumpy.savetxt('rows.csv.{}', [1])\nnumpy.loadtxt('rows.csv')", "old", "lzma"),
        ("import yaml\nyaml.{}('steps')\nopen('rows.csv')", "safe_load", "unsafe_load"),
        ("def to(a):\n global path\n path = a\n{{0: to('b'), to('rows.csv'): {}}}\nopen(path)", "0", "to('b')"),
        ("dist.init_process_group('gloo', {})\nopen(['rows.csv', 'b'][dist.get_rank()])", "rank=0", "rank=1"),
    ],
)  # fmt: skip
def test_twins_of_which_python_has_one_open_the_file(job, template, opens, does_not):
    def is_sure(word):
        program = Program("script", str(job.write("train.py", HEAD + template.format(word))), (), str(job.folder))
        plan = Plan((), "torchrun", 1, (Rank(0, 0, "node1", {"LOCAL_RANK": "0", "RANK": "0"}),), program)
        return bool(certain(read_program(plan, {}, str(job.folder), float("inf"))))

    assert (is_sure(opens), is_sure(does_not)) == (True, False)


def test_a_file_does_not_replace_a_module_that_python_has_built_in(job):
    job.write("runpy.py", "import not_there")
    assert "not_there" not in [each.module for each in read(job, "import runpy").imports]


SWAPPED = "class Job:\n def path(self): return 'rows.csv'\nclass Toy:\n def path(self): return 'b'\njob = Job()\n{}\nopen(job.path())"
LOADS = "def load(path='rows.csv'): open(path)\n"


@pytest.mark.parametrize(
    ("template", "opens", "does_not"),
    [
        # A function is replaced.
        (SWAPPED, "job.name = 'a'", "job.__class__ = Toy"),
        (SWAPPED, "setattr(job, 'name', 'a')", "setattr(job, 'path', Toy().path)"),
        (SWAPPED, "print(job)", "job.__dict__.update(path=Toy().path)"),
        (SWAPPED, "", "for name in dir(Toy)[-1:]: setattr(job, name, Toy().path)"),
        (SWAPPED, "type(job).name = 'a'", "type(job).path = Toy.path"),
        (SWAPPED, "for each in [job] * 2: each.name = 'a'", "for each in [job] * 2: each.path = Toy().path"),
        ("import plain\nfor each in [plain] * 2: each.{} = print\nplain.load()", "name", "load"),
        ("class Job:\n def __load(self): open('rows.csv')\n def run(self): self.__load()\njob = Job()\njob.{} = print\njob.run()", "load", "_Job__load"),
        ("import helper\n{}\nhelper.load()", "", "for name in dir(helper)[-1:]: setattr(helper, name, print)"),
        (LOADS + "load.{} = ('b',)\nload()", "__doc__", "__defaults__"),
        (LOADS + "now = then = load\nfor _ in {}:\n now = then\n then = print\nnow()", "[1]", "range(2)"),
        # It hides another only on a condition.
        ("if not os.getpid():\n def {0}(): open('rows.csv')\n{0}()", "load", "print"),
        ("class Job:\n def run(self): pass\nclass Toy(Job):\n if {}:\n  def run(self): open('rows.csv')\nToy().run()", "True", "not os.getpid()"),
        ("def {}(): pass\nfrom helper import *\nseldom()", "other", "seldom"),
        # Code that runs later finds the names as they are then.
        ("args = None\n@functools.cache\ndef toy(): {}\nargs = argparse.ArgumentParser().parse_args()\nargs.data = 'rows.csv'\ntoy()\nopen(args.data)", "pass", "args.data = 'b'"),
        ("paths = []\nlater = {}\npaths = ['rows.csv']\nlist(later)\nopen(paths[0])", "[paths.insert(0, 'b') for _ in 'a']", "(paths.insert(0, 'b') for _ in 'a')"),
        ("def away(): {}\nlater = {{'a': away}}.get('a')\nos.chdir('/')\nlater()\nopen('rows.csv')", "pass", "os.chdir('/usr')"),
        ("path = 'rows.csv'\ndef toy():\n if False: {}\n path = 'b'\ntoy()\nopen(path)", "pass", "global path"),
        ("path = 'rows.csv'\nown = lambda: 0\n{}['path'] = 'b'\nopen(path)", "dict()", "own.__globals__"),
        ("class Toy:\n def {}(self, paths): paths[0] = 'b'\npaths = ['rows.csv']\nnext(iter([Toy(), 1])).info(paths)\nopen(paths[0])", "other", "info"),
        ("numbers = {}(int, ['1'])\nlist(numbers)\nif list(numbers): open('rows.csv')", "(lambda *_: [1])", "map"),
        # An installed class or function shares or sets a value.
        ("class Job(argparse.Namespace):\n def __init__(self):\n  self.path = 'rows.csv'\n  super().__init__({})\nopen(Job().path)", "", "path='b'"),
        ("paths = ['rows.csv']\n{}[0] = 'b'\nopen(paths[0])", "list(paths)", "max(paths, ['a'])"),
    ],
)  # fmt: skip
def test_twins_of_which_one_changes_what_a_name_means(job, template, opens, does_not):
    job.write("plain.py", LOADS)
    job.write("helper.py", "import os\n" + LOADS + "if not os.getpid():\n def seldom(): open('rows.csv')")
    assert [certain(read(job, template.format(word))) for word in (opens, does_not)] == [{"read"}, set()]


PARSES = """
p = argparse.ArgumentParser()
p.add_argument('mode'); p.add_argument('data', nargs='?', default='rows.csv'); p.add_argument('--shift', nargs='*')
args = p.parse_known_args()[0]
open(args.data)
"""


@pytest.mark.parametrize(
    ("words", "is_sure"), [("fit", True), ("fit --other b", False), ("fit -- --", False), ("fit -1e-3", False)]
)
def test_values_are_uncertain_where_releases_of_argparse_differ(job, words, is_sure):
    assert bool(certain(read(job, PARSES, *words.split()))) == is_sure


DEFAULT = "p = argparse.ArgumentParser()\np.add_argument('--data', default='rows.csv')\nargs = p.parse_args()\n{}\nopen(args.data)"


@pytest.mark.parametrize(
    ("template", "warns", "does_not"),
    [
        (DEFAULT, "some.log(args)", "for name, value in settings(): setattr(args, name, value)"),
        (DEFAULT, "some.log(vars(args))", "vars(args).update(settings())"),
        (DEFAULT, "some.log(args.__dict__)", "args.__dict__.update(settings())"),
        ("import contextlib\nwith contextlib.{}('data'): open('rows.csv')", "nullcontext", "chdir"),
        ("if {} > 5: torch.ones(1).to('cuda:5')", "os.getpid()", "torch.cuda.device_count()"),
        ("if {} < 6: sys.exit()\ntorch.cuda.set_device(5)", "os.getpid()", "torch.cuda.device_count()"),
    ],
)
def test_no_warning_where_the_program_is_seen_to_take_care(job, template, warns, does_not):
    found = [[use.value for use in read(job, template.format(word)).uses] for word in (warns, does_not)]
    assert list(map(len, found)) == [1, 0]


@pytest.mark.parametrize(
    ("target", "stays"), [("device='cpu'", True), ("device=name()", False), ("int(os.environ['LOCAL_RANK'])", False)]
)
def test_a_program_that_names_the_cpu_as_its_device_stays_there(job, target, stays):
    assert read(job, f"dist.init_process_group('gloo')\ntorch.ones(1).to({target})").stays_on_cpu == stays


@pytest.mark.parametrize(("value", "needs_a_gpu_a_rank"), [("0", True), ("1", False)])
def test_nccl_lets_ranks_share_a_gpu_only_when_told_to(job, value, needs_a_gpu_a_rank):
    program = read(job, "dist.init_process_group('nccl')", NCCL_MULTI_RANK_GPU_ENABLE=value)
    assert program.needs_a_gpu_a_rank == needs_a_gpu_a_rank


@pytest.mark.parametrize(
    ("words", "codes"),
    [("--shard '${local_rank}'", []), ("-- --shard 1", []), ("--shard '${rank}'", ["bad-argument"])],
)
def test_the_parser_gets_its_arguments_as_torchrun_passes_them_on(job, words, codes):
    source = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--shard', type=int)\np.parse_args()"
    job.using("torch").write("train.py", source)
    assert [each["code"] for each in job.plan(f"torchrun --standalone train.py {words}").findings] == codes


@pytest.mark.parametrize(("environment", "severity"), [("torch", "error"), ("torch-1.7", "warning")])
def test_the_launcher_from_before_torchrun_leaves_a_node_rank_to_the_program(job, environment, severity):
    job.using(environment).write("train.py", "print('alone')")
    found = job.plan("python -m torch.distributed.launch --use_env --master_port 29601 --node_rank 1 train.py").findings
    assert [each["severity"] for each in found if each["code"] == "rendezvous-timeout"] == [severity]


@pytest.mark.parametrize(("name", "kinds"), [("DATA", {"read"}), ("PWD", set()), ("OLDPWD", set())])
def test_a_launcher_may_set_the_folders_variables_anew(job, name, kinds):
    assert certain(read(job, f"open(os.environ['{name}'] + '/rows.csv')", **{name: "/data"})) == kinds


@pytest.mark.parametrize(
    ("lines", "codes"),
    [
        ("a = p.parse_args()", ["data-path-missing"]),
        ("p.set_defaults(**config)\na = p.parse_args()", []),
        ("a = p.parse_args()\noptions = vars(a)\noptions |= config", []),
    ],
)
def test_a_default_that_a_config_file_may_replace_is_not_missed(job, lines, codes):
    job.write("c.json", '{"data": "c.json"}')
    source = "import argparse, json\nconfig = json.load(open('c.json'))\np = argparse.ArgumentParser()\n"
    job.using("torch").write("train.py", f"{source}p.add_argument('--data', default='none')\n{lines}\nopen(a.data)")
    assert [each["code"] for each in job.plan("python train.py").findings] == codes


@pytest.mark.parametrize("line", ["del os.environ['GLOO_SOCKET_IFNAME']", "os.environ.pop('GLOO_SOCKET_IFNAME')"])
def test_a_variable_that_the_program_deletes_is_known_to_be_gone(job, line):
    assert read(job, line, GLOO_SOCKET_IFNAME="ib9").variables == {"GLOO_SOCKET_IFNAME": None}


@pytest.mark.parametrize(("environment", "codes"), [("torch", ["launcher-failed"]), ("torch-1.7", [])])
def test_an_option_is_ambiguous_only_where_the_launcher_has_two_spellings(job, environment, codes):
    job.using(environment).write("train.py", "import torch")
    result = job.plan("python -m torch.distributed.launch --nproc 2 --use_env train.py")
    assert [each["code"] for each in result.findings] == codes


@pytest.mark.parametrize(
    ("launcher", "name", "severity"),
    [
        ("torchrun --standalone", "DATA", "error"),
        ("python", "MASTER_ADDR", "error"),
        ("torchrun --standalone", "MASTER_ADDR", "warning"),
        ("torchrun --standalone", "TORCHELASTIC_RUN_ID", "warning"),
    ],
)
def test_a_launcher_may_replace_an_inherited_variable_of_its_own(job, launcher, name, severity):
    job.using("torch").write("train.py", f"import os\nopen(os.environ['{name}'] + '.json')")
    job.plan(f"{launcher} train.py", **{name: "localhost"}).only("data-path-missing", severity)


@pytest.mark.parametrize(
    ("loop", "line", "kinds"),
    [
        ("name in names", "pass", {"read"}),
        ("name in names", "names.pop()", set()),
        ("name in names", "names[1] = 'train.py'", set()),
        ("name in names", "del names[1:]", set()),
        ("at, name in enumerate(names)", "names.pop()", set()),
        ("name, _ in zip(names, 'ab')", "names.pop()", set()),
        ("name in iter(names)", "names.pop()", set()),
    ],
)
def test_a_list_may_change_while_it_is_looped_over(job, loop, line, kinds):
    assert certain(read(job, f"names = ['train.py', 'rows.csv']\nfor {loop}:\n {line}\n open(name)")) == kinds


@pytest.mark.parametrize(
    ("name", "kinds"), [("OTHER", {"read"}), ("TORCH_LOGS_OUT", set()), ("NCCL_DEBUG_FILE", set())]
)
def test_a_log_that_a_library_is_told_to_write_is_not_missing(job, name, kinds):
    assert certain(read(job, "open('rows.csv')", **{name: "rows.csv"})) == kinds


@pytest.mark.parametrize(("given", "is_refused"), [("'a', None, 'b'", True), ("'a', None, 'b', None, [base]", False)])
def test_a_parser_may_be_given_its_parents_by_position(job, given, is_refused):
    source = "base = argparse.ArgumentParser(add_help=False)\nbase.add_argument('--lr')\n"
    program = read(job, f"{source}argparse.ArgumentParser({given}).parse_args()", "--lr", "1")
    assert any(use.kind == "refuses" for use in program.uses) == is_refused
