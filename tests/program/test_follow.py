"""The program is read, never run: each fault beside the twins that must pass."""

import os
import sys

import pytest

from tests.support.gpus import smi_xml

FOUNDING = """
    import argparse, json, os
    import torch

    def find_tasks(folder):
        return os.listdir(folder)

    def main(args):
        tasks = find_tasks(args.dataset)
        with open(args.task_list_file) as file:
            wanted = json.load(file)
        os.makedirs(args.save_dir, exist_ok=True)
        device = torch.device(f"cuda:{args.cuda}" if torch.cuda.is_available() else "cpu")
        torch.nn.Linear(2, 2).to(device)

    if __name__ == "__main__":
        parser = argparse.ArgumentParser()
        parser.add_argument("dataset")
        parser.add_argument("--task-list-file")
        parser.add_argument("--num_epochs", type=int)
        parser.add_argument("--save-dir")
        parser.add_argument("--cuda", type=int, default=5)
        main(parser.parse_args())
"""
COMMAND = "python train.py dataset/ --task-list-file tasks.json --num_epochs 101 --save-dir models"
HEAD = "import argparse, os, sys, torch\nimport torch.distributed as dist\n"
TORCHRUN = "torchrun --standalone --nproc-per-node 2 train.py"


def seen(job, source, command="python train.py", **env):
    job.using("torch").with_gpus(2).write("train.py", HEAD + source)
    return [(each["code"], each["severity"]) for each in job.plan(command, **env).findings]


def test_a_device_that_is_not_there_and_no_data(job):
    job.using("torch").with_gpus(2).write("train.py", FOUNDING)
    job.write("tasks.json", "[]")
    device, data = job.plan(COMMAND).findings
    assert (device["code"], device["severity"], device["fix"]) == ("device-ordinal-out-of-range", "error", "--cuda 0")
    assert "train.py:13 uses cuda:5" in device["message"] and "the default of --cuda (train.py:21)" in device["message"]
    assert (data["code"], data["severity"]) == ("data-path-missing", "error") and "train.py:5 reads it" in data[
        "message"
    ]

    (job.folder / "dataset").mkdir()
    assert "is empty" in job.plan(COMMAND + " --cuda 0").only("data-path-missing", "warning")["message"]
    job.write("dataset/one", "1")
    job.plan(COMMAND + " --cuda 0").passes()
    job.write("one.xml", smi_xml(1))
    job.plan(COMMAND + " --cuda 1", "--inventory one.xml").only("device-ordinal-out-of-range")


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        ("torch.cuda.set_device(3)", "error"),
        ("x = torch.zeros(1, device='cuda:2')", "error"),
        (
            "n = 1 + 4\nclass Run:\n def __init__(self, n): self.device = 'cuda:%d' % n\n def go(self): model.to(self.device)\nRun(n).go()",
            "error",
        ),
        ("torch.nn.DataParallel(model, device_ids=[0, 1, 2])", "error"),
        ("model.cuda(int(os.environ['GPU']))", "error"),
        ("ids = [int(each) for each in '0,1,5'.split(',')]\ntorch.nn.DataParallel(model, device_ids=ids)", "error"),
        ("ids = list(map(int, '0,5'.split(',')))\ntorch.nn.DataParallel(model, device_ids=ids)", "error"),
        ("ids = [0, 5]\ntrim(ids)\ntorch.nn.DataParallel(model, device_ids=ids)", "warning"),
        ("model.cuda(int(os.getenv('CARD', 5)))", "warning"),
        ("model.cuda(int(os.getenv('LOCAL_RANK', 5)))", None),
        ("os.environ['CARD'] = pick()\nmodel.cuda(int(os.getenv('CARD', 5)))", None),
        ("config = {'gpu': 5, 'rate': rate()}\nmodel.cuda(config['gpu'])", "warning"),
        ("config = {'gpu': 5}\nconfig.update(more())\nmodel.cuda(config['gpu'])", None),
        ("config = {'gpu': 5}\nmerge(config)\nmodel.cuda(config['gpu'])", None),
        ("config = {'gpu': 5, **more()}\nmodel.cuda(config['gpu'])", None),
        ("class Config:\n gpu = 5\nmodel.cuda(Config.gpu)", "warning"),
        ("class Config:\n gpu = 5\nConfig.gpu = pick()\nmodel.cuda(Config.gpu)", None),
        ("from dataclasses import dataclass\n@dataclass\nclass C:\n gpu: int = 5\nmodel.cuda(C().gpu)", "warning"),
        (
            "from dataclasses import dataclass\n@dataclass\nclass Config:\n gpu: int = 5\nmodel.cuda(Config(gpu=0).gpu)",
            None,
        ),
        ("model.cuda(1)", None),
        ("ids = [0, 5]\nids.pop()\nParallel(model, device_ids=ids)", None),
        ("device = torch.device('cuda:5')", None),
        ("n = 5\nn = pick()\nmodel.cuda(n)", None),
        ("n = 5\nif torch.cuda.device_count() < 6:\n n = 0\nmodel.cuda(n)", None),
        ("n = 5\nfor n in others():\n pass\nmodel.cuda(n)", None),
        ("if torch.cuda.device_count() > 5:\n model.cuda(5)", None),
        ("try:\n model.cuda(5)\nexcept RuntimeError:\n pass", "warning"),
        ("def unused():\n model.cuda(5)", None),
        ("import fire\ndef command():\n torch.cuda.set_device(5)\nfire.Fire()", "warning"),
        ("if dry():\n sys.exit()\nmodel.cuda(5)", "warning"),
        ("N = 5\ndef f():\n global N\n N = 0\nf()\nmodel.cuda(N)", None),
        (
            "p = argparse.ArgumentParser()\np.add_argument('--gpu', type=int, default=5)\na = p.parse_args()\nmerge(a)\nmodel.cuda(a.gpu)",
            "warning",
        ),
    ],
)
def test_a_device_index(job, source, severity):
    assert seen(job, source, GPU="7") == [("device-ordinal-out-of-range", severity)] * bool(severity)


def test_an_argument_that_names_a_gpu_to_a_parser_that_is_not_read(job):
    assert seen(job, "import click", "python train.py --gpu 5") == [("device-ordinal-out-of-range", "warning")]
    assert seen(job, "os.environ['CUDA_VISIBLE_DEVICES'] = pick()", "python train.py --gpu 1") == []


@pytest.mark.parametrize(
    ("source", "command", "env", "expected"),
    [
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '7'\nmodel.cuda()", "python train.py", {}, ("no-visible-gpu", "error")),
        (
            "os.environ['CUDA_VISIBLE_DEVICES'] = '1'\nmodel.cuda(1)",
            "python train.py",
            {},
            ("device-ordinal-out-of-range", "error"),
        ),
        (
            "os.environ['CUDA_VISIBLE_DEVICES'] = '1'\ntorch.cuda.set_device(pick())",
            TORCHRUN,
            {},
            ("device-ordinal-out-of-range", "warning"),
        ),
        (
            "os.environ['CUDA_VISIBLE_DEVICES'] = '1'\ntorch.cuda.set_device(int(os.environ['LOCAL_RANK']))",
            TORCHRUN,
            {},
            ("device-ordinal-out-of-range", "error"),
        ),
        (
            "os.environ['CUDA_VISIBLE_DEVICES'] = '0'\nmodel.cuda()",
            "python train.py",
            {"CUDA_VISIBLE_DEVICES": "1"},
            ("device-order", "warning"),
        ),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '1'\nmodel.cuda(0)", "python train.py", {}, None),
        (
            "os.environ['CUDA_VISIBLE_DEVICES'] = os.environ['LOCAL_RANK']\ndist.init_process_group('nccl')\nmodel.cuda()",
            TORCHRUN,
            {},
            None,
        ),
        ("dist.init_process_group('nccl')\nmodel.cuda()", TORCHRUN, {}, ("duplicate-gpu", "error")),
        ("dist.init_process_group('gloo')\nmodel.to('cuda:0')", TORCHRUN, {}, ("duplicate-gpu", "warning")),
        ("dist.init_process_group('nccl')\ntorch.cuda.set_device(dist.get_rank())\nmodel.cuda()", TORCHRUN, {}, None),
        (
            "from torch.cuda import set_device\ndist.init_process_group('nccl')\nset_device(int(os.getenv('LOCAL_RANK', 0)))\nmodel.cuda()",
            TORCHRUN,
            {},
            None,
        ),
        ("import accelerate\ndist.init_process_group('nccl')\nmodel.cuda()", TORCHRUN, {}, None),
    ],
)
def test_the_programs_own_choice_of_gpus(job, source, command, env, expected):
    assert seen(job, source, command, **env) == [expected] * bool(expected)


LAUNCH = "python -m torch.distributed.launch --nproc-per-node 2 train.py"


@pytest.mark.parametrize(
    ("declared", "parse", "command", "expected"),
    [
        ("'--local_rank'", "parse_args", LAUNCH, ("local-rank-argument", "error")),
        ("'--local_rank', '--local-rank'", "parse_args", LAUNCH, None),
        ("'--local_rank'", "parse_args", LAUNCH.replace("2 ", "2 --use-env "), None),
        ("'--lr'", "parse_known_args", LAUNCH, None),
        ("'--local-rank'", "parse_args", "deepspeed --num_gpus 2 train.py", ("local-rank-argument", "error")),
        ("'--local_rank', required=True", "parse_args", TORCHRUN, ("local-rank-argument", "error")),
        ("'--lr'); ([p.add_argument(each) for each in more()]", "parse_args", LAUNCH, None),
        ("'--lr'); add_more(p", "parse_args", LAUNCH, None),
        ("'--lr'", "parse_args", "python train.py --rate 1", ("bad-argument", "warning")),
    ],
)
def test_the_local_rank_argument(job, declared, parse, command, expected):
    found = seen(job, f"p = argparse.ArgumentParser()\np.add_argument({declared})\np.{parse}()", command)
    assert found == [expected] * bool(expected)


def test_a_local_rank_that_torchrun_never_passes(job):
    source = "p = argparse.ArgumentParser()\np.add_argument('--local-rank', type=int, default=0)\na = p.parse_args()\ntorch.cuda.set_device(a.local_rank)\ndist.init_process_group(backend='nccl')"
    assert (seen(job, source, TORCHRUN), seen(job, source, LAUNCH)) == ([("duplicate-gpu", "error")], [])


@pytest.mark.parametrize(
    ("trainer", "severity"),
    [
        ("devices=2, num_nodes=2", None),
        ("devices=2, num_nodes=3", "error"),
        ("devices=2", "warning"),
        ("devices='auto', num_nodes=n()", None),
    ],
)
def test_lightning_against_slurms_tasks(job, trainer, severity):
    command = "srun --nodes=2 --ntasks-per-node=2 --gpus-per-node=2 python train.py"
    assert seen(job, f"import lightning as L\nL.Trainer({trainer})", command) == [
        ("not-enough-slots", severity)
    ] * bool(severity)


@pytest.mark.parametrize(
    ("options", "env", "severity"),
    [("-n1", {}, "warning"), ("--ntasks-per-node=1", {}, "error"), ("-n1", {"SLURM_NTASKS_PER_NODE": "1"}, "error")],
)
def test_lightning_refuses_only_a_stated_number_of_tasks_a_host(job, options, env, severity):
    command = f"srun -N1 {options} --gpus-per-node=2 python train.py"
    assert ("not-enough-slots", severity) in seen(job, "import lightning as L\nL.Trainer(devices=2)", command, **env)


@pytest.mark.parametrize(("release", "severity"), [("1.9.5", "warning"), ("2.0.9", "warning"), ("2.1.0", "error")])
def test_an_old_lightning_does_not_compare_its_sizes_with_slurms(job, release, severity):
    job.write(f"env/lib/python3.11/site-packages/pytorch_lightning-{release}.dist-info/METADATA", "")
    job.write("env/pyvenv.cfg", "")
    (job.folder / "env/bin").mkdir()
    (job.folder / "env/bin/python").symlink_to(os.path.realpath(sys.executable))
    command = "srun -N1 --ntasks-per-node=1 --gpus-per-node=2 env/bin/python train.py"
    assert ("not-enough-slots", severity) in seen(job, "import lightning as L\nL.Trainer(devices=2)", command)


@pytest.mark.parametrize(
    ("before", "strategy", "words", "errors"),
    [
        ("", "", "python train.py", ["not-enough-slots"]),
        ("", "find_unused_parameters=True", "python train.py", ["not-enough-slots"]),
        ("os.environ['SLURM_JOB_NAME'] = 'bash'", "", "python train.py", []),
        ("os.environ.pop('SLURM_NTASKS_PER_NODE')", "", "python train.py", []),
        ("", "", "env SLURM_NTASKS_PER_NODE=2 python train.py", []),
        ("os.environ.pop('SLURM_NTASKS')", "", "python train.py", []),
        ("", "cluster_environment=L.pytorch.plugins.environments.LightningEnvironment()", "python train.py", []),
        ("", "", "bash -c 'unset SLURM_NTASKS; python train.py'", []),
        ("", "", "env SLURM_JOB_NAME=bash python train.py", []),
        ("", "", "--job-name=interactive python train.py", []),
    ],
)
def test_lightning_that_is_kept_from_seeing_slurm(job, before, strategy, words, errors):
    trainer = f"L.Trainer(devices=2, strategy=L.pytorch.strategies.DDPStrategy({strategy}))"
    found = seen(
        job, f"import lightning as L\n{before}\n{trainer}", f"srun -N1 --ntasks-per-node=1 --gpus-per-node=2 {words}"
    )
    assert [code for code, severity in found if severity == "error"] == errors


@pytest.mark.parametrize(
    ("later", "severities"),
    [
        ("", ["error"]),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ','.join(str(i) for i in range(2))", []),
        ("if 'LOCAL_RANK' in os.environ:\n del os.environ['CUDA_VISIBLE_DEVICES']", []),
        ("os.environ.pop('CUDA_VISIBLE_DEVICES')", []),
        ("os.environ.update(dict(each.split('=') for each in sys.stdin))", ["warning"]),
    ],
)
def test_visible_devices_that_the_program_changes_again(job, later, severities):
    source = f"os.environ['CUDA_VISIBLE_DEVICES'] = '0'\n{later}\ntorch.cuda.set_device(int(os.environ['LOCAL_RANK']))"
    assert [severity for _, severity in seen(job, source, TORCHRUN)] == severities


@pytest.mark.parametrize(
    ("source", "arguments", "severity"),
    [
        ("open('config.yaml')", "", "error"),
        ("import numpy\nnumpy.memmap('a.bin', mode='w+', shape=(8,))\nnumpy.fromfile('a.bin')", "", None),
        ("from pathlib import Path\n(Path(sys.argv[1]) / 'x.json').read_text()", "here", "error"),
        ("import torchvision\ntorchvision.datasets.ImageFolder(os.path.join('data', 'train'))", "", "error"),
        ("if training():\n open('config.yaml')", "", "warning"),
        ("import glob\nglob.glob(f'{a.data}/*.png')", "--data ./images", "warning"),
        ("load(a.data)", "--data ./corpus", "warning"),
        ("os.system('make')\nopen('config.yaml')", "", "warning"),
        ("from torchvision import datasets\ndatasets.MNIST('digits', train=True)", "", "error"),
        (
            "from torchvision import datasets\ndatasets.MNIST('digits', download=first())\ndatasets.MNIST('digits')",
            "",
            None,
        ),
        ("open('result.txt', 'w')", "", None),
        ("open('table.txt', 'w')\nopen('table.txt')", "", None),
        ("if os.path.exists('a.yaml'):\n open('a.yaml')", "", None),
        ("torch.load(a.resume)", "--resume ./last.pt", None),
        ("load(a.data)", "--data org/name", None),
        ("open(a.data)", "--data s3://bucket/x.json", None),
        ("load(a.data)", "--data './shards/*.tar'", None),
        ("load(a.data)", "--data ./text", None),
        ("MNIST(a.data, download=True)", "--data ./mnist", None),
        ("name = 'config.yaml'\nexec(text())\nopen(name)", "", "warning"),
        ("name = 'config.yaml'\nglobals().update(more())\nopen(name)", "", "warning"),
        ("a.__dict__.update(more())\nopen(a.data)", "--data x", "warning"),
        ("[setattr(a, *pair) for pair in more()]\nopen(a.data)", "--data x", "warning"),
        ("import numpy as np\nnp.save('table', x)\nnp.load('table.npy')", "", None),
        ("os.chdir(pick())\nopen('config.yaml')", "", None),
        ("os.chdir('home')\nopen('train.py')", "", "error"),
    ],
)
def test_paths(job, source, arguments, severity):
    job.write("text.bin", "a prefix of Megatron's kind")
    parser = "p = argparse.ArgumentParser()\np.add_argument('--data')\np.add_argument('--resume')\na, _ = p.parse_known_args()\n"
    assert seen(job, parser + source, f"python train.py {arguments}") == [("data-path-missing", severity)] * bool(
        severity
    )


def test_nothing_is_executed(job):
    assert (
        seen(job, "open('ran', 'w'); __import__('os').system('touch ran'); x = 'a' * 10**12; y = '%999999999999d' % 1")
        == []
    )
    assert not (job.folder / "ran").exists()


def test_a_module_that_the_jobs_python_lacks(job):
    job.with_any_torch().write("train.py", "import json\nimport helper\ntry:\n import apex\nexcept ImportError:\n pass")
    job.write("helper.py", "import os\nimport not_installed")
    assert (
        "helper.py:2 imports not_installed"
        in job.check("python train.py", "--level static").only("import-failed")["message"]
    )
    job.write("helper.py", "import sys; sys.path.append('..')\nimport not_installed")
    job.check("python train.py", "--level static").passes()


def test_a_module_that_the_jobs_own_package_lacks(job):
    job.write("own/__init__.py", "")
    job.write("own/tools/text.py", "")
    assert seen(job, "import own.tools.text\nfrom own import anything") == []
    assert seen(job, "from own.data import Set") == [("import-failed", "warning")]
    job.write("own/data.pyx", "")
    assert seen(job, "from own.data import Set") == []


def test_a_script_that_does_not_parse(job):
    job.using("torch").write("train.py", "import os\ndef broken(:")
    assert "train.py:2" in job.check("python train.py", "--level static").only("syntax-error")["message"]


@pytest.mark.parametrize(
    ("backend", "device", "expected"),
    [
        ("gloo", "dist.get_rank() % torch.cuda.device_count()", []),
        ("gloo", "int(os.environ['LOCAL_RANK']) % gpus", []),
        ("nccl", "dist.get_rank() % gpus", [("duplicate-gpu", "warning")] * 2),
        ("gloo", "int(os.environ['LOCAL_RANK'])", [("device-ordinal-out-of-range", "error")]),
    ],
)
def test_ranks_that_are_shared_out_among_fewer_gpus(job, backend, device, expected):
    source = f"dist.init_process_group('{backend}')\ngpus = torch.cuda.device_count()\ntorch.cuda.set_device({device})"
    assert seen(job, source, "torchrun --standalone --nproc-per-node 4 train.py") == expected
    assert seen(job, source, TORCHRUN) == []


@pytest.mark.parametrize(
    ("handler", "arguments", "is_warned_of"),
    [
        ("except FileNotFoundError:\n text = ''", "", False),
        ("except (OSError, ValueError):\n pass", "", False),
        ("except FileNotFoundError:\n text = ''", " --config mine.json", True),
        ("except ValueError:\n text = ''", "", True),
        ("except OSError:\n sys.exit('no config')", "", True),
        ("except OSError as error:\n raise RuntimeError from error", "", True),
    ],
)
def test_a_file_that_is_read_if_it_is_there(job, handler, arguments, is_warned_of):
    source = "p = argparse.ArgumentParser()\np.add_argument('--config', default='local.json')\na = p.parse_args()\n"
    source += f"try:\n text = open(a.config).read()\n{handler}"
    assert seen(job, source, "python train.py" + arguments) == [("data-path-missing", "warning")] * is_warned_of


@pytest.mark.parametrize(
    ("lines", "is_warned_of"),
    [
        ("with contextlib.suppress(FileNotFoundError):\n open('notes.txt')", False),
        ("with contextlib.suppress(KeyError):\n open('notes.txt')", True),
        ("logging.handlers.RotatingFileHandler('notes.txt')\nopen('notes.txt')", False),
        ("logging.handlers.RotatingFileHandler('other.txt')\nopen('notes.txt')", True),
        ("torch.profiler.tensorboard_trace_handler('traces')\nos.listdir('traces')", False),
    ],
)
def test_a_file_that_may_be_missing_or_that_a_handler_makes(job, lines, is_warned_of):
    found = seen(job, f"import contextlib, logging.handlers\n{lines}", "python train.py")
    assert found == [("data-path-missing", "warning")] * is_warned_of


@pytest.mark.parametrize(
    ("hook", "preload", "severity"),
    [
        ("import os\nos.chdir('elsewhere')", "", "warning"),
        ("import os\nos.environ['DATA'] = 'other.csv'", "", "warning"),
        ("import os\nis_first = os.environ.get('RANK') == '0'", "", "error"),
        ("", "/opt/libredirect.so", "warning"),
        ("", "/opt/libtcmalloc.so.4", "error"),
    ],
)
def test_what_runs_before_the_program_may_move_its_paths(job, hook, preload, severity):
    job.write("hooks/sitecustomize.py", hook)
    job.write("elsewhere/notes", "")
    command = f"env PYTHONPATH=hooks LD_PRELOAD={preload} python train.py"
    assert seen(job, "open(os.environ['DATA'])", command, DATA="absent.csv") == [("data-path-missing", severity)]


@pytest.mark.parametrize(("call", "severity"), [("replace(part, 'a.csv')", "warning"), ("is_file(part)", "error")])
def test_a_method_of_path_that_is_called_on_the_class(job, call, severity):
    source = f"from pathlib import Path\npart = Path('part')\nPath.{call}\nopen('a.csv')"
    assert seen(job, source) == [("data-path-missing", severity)]


@pytest.mark.parametrize(
    ("source", "command", "severity"),
    [
        ("torch.save(torch.ones(1), 'a.pt')", "python train.py", "warning"),
        ("torch.ones(1).to(pick('device'))", "python train.py --device cpu", "warning"),
        ("torch.ones(1).to(pick('device'))", "python train.py --no-cuda --epochs 1", "warning"),
        ("torch.ones(1).to(pick('device'))", "python train.py trainer.accelerator=cpu", "warning"),
        ("import accelerate", "accelerate launch --cpu train.py", "warning"),
        ("import accelerate", "accelerate launch train.py", "error"),
        ("torch.ones(1).to(pick('device'))", "python train.py --offload-device cpu --cpu 4 --use_cpu False", "error"),
        ("torch.ones(1).cuda()", "python train.py --device cpu", "error"),
        ("torch.ones(1).to('cuda' if torch.cuda.is_available() else 'cpu')", "python train.py", "error"),
    ],
)
def test_a_job_that_chooses_the_cpu_needs_no_visible_gpu(job, source, command, severity):
    job.write("bin/accelerate", "#!/usr/bin/env python3\n", executable=True)
    job.using("torch").with_gpus(2).write("train.py", HEAD + source)
    found = job.plan(command, CUDA_VISIBLE_DEVICES="7", PATH=f"{job.env['PATH']}:{job.folder}/bin").findings
    assert [each["severity"] for each in found if each["code"] == "no-visible-gpu"] == [severity]


@pytest.mark.parametrize(
    ("source", "listed", "severity"),
    [
        ("torch.ones(1).to('cuda' if torch.cuda.is_available() else 'cpu')", "", "warning"),
        ("torch.ones(1).to('cuda' if torch.cuda.is_available() else 'cpu')", "-1", "warning"),
        ("torch.ones(1).to('cuda' if torch.cuda.is_available() else 'cpu')", "7", "error"),
        ("torch.ones(1).cuda()", "", "error"),
    ],
)
def test_a_line_of_a_slurm_job_may_hide_its_gpus(job, source, listed, severity):
    job.using("torch").with_gpus(2).write("train.py", HEAD + source)
    found = job.plan("python train.py", CUDA_VISIBLE_DEVICES=listed, SLURM_JOB_ID="1", SLURM_JOB_GPUS="0,1").findings
    assert [each["severity"] for each in found if each["code"] == "no-visible-gpu"] == [severity]


@pytest.mark.parametrize(("platforms", "severity"), [("cpu", "warning"), ("cuda", "error")])
def test_jax_that_is_told_to_use_the_cpu(job, platforms, severity):
    job.using("stacks").with_gpus(2).write("train.py", "import jax.numpy\njax.numpy.ones(1)")
    job.plan("python train.py", CUDA_VISIBLE_DEVICES="7", JAX_PLATFORMS=platforms).only("no-visible-gpu", severity)


@pytest.mark.parametrize(
    "command",
    ["env -C link python train.py", "bash -c 'cd link; python train.py'", "mpirun -np 1 -wdir link python train.py"],
)
@pytest.mark.parametrize("path", ["os.path.abspath('../a.txt')", "pathlib.Path(__file__).parent.parent / 'a.txt'"])
def test_a_working_folder_that_is_reached_through_a_link(job, command, path):
    job.using("torch").write("real/code/train.py", f"import os, pathlib\nopen({path})")
    (job.folder / "link").symlink_to("real/code")
    assert f"{job.folder}/real/a.txt" in job.plan(command).only("data-path-missing")["message"]
    job.write("real/a.txt", "1")
    job.plan(command).passes()


@pytest.mark.parametrize(
    ("first", "then", "expected"),
    [
        ("open('plain').read()", "open('data.txt')", ("data-path-missing", "error")),
        ("open('fifo').read()", "open('data.txt')", ("data-path-missing", "warning")),
        ("torch.compile(abs)", "os.listdir('inductor')", ("data-path-missing", "warning")),
        ("open('plain').read()", "import found_later", ("import-failed", "error")),
        ("torch.load('plain')", "import found_later", ("import-failed", "warning")),
        ("pickle.load(open('plain', 'rb'))", "import found_later", ("import-failed", "warning")),
    ],
)
def test_a_call_that_waits_compiles_or_unpickles_may_bring_what_is_missing(job, first, then, expected):
    job.write("plain", "1")
    os.mkfifo(job.folder / "fifo")
    job.using("torch").write("train.py", f"import os, pickle, torch\n{first}\n{then}")
    job.check("python train.py", "--level static").only(*expected)
