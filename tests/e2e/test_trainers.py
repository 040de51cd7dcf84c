"""Real transformers, Lightning and Hydra: healthy jobs pass and train, and everyday mistakes in them are named."""

import pytest

# Both programs end their group. Otherwise a thread of Gloo's may free a tensor while Python exits, which aborts the rank.
TRAINER = """
    from dataclasses import dataclass, field
    from typing import Literal, Optional

    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments

    @dataclass
    class Data:
        rows: int = field(metadata={"help": "how many"})
        kind: Literal["short", "long"] = "short"
        shuffle: bool = True
        device: Optional[torch.device] = None

    @dataclass
    class Training(TrainingArguments):
        width: int = 8

    def main():
        data, training = HfArgumentParser((Data, Training)).parse_args_into_dataclasses()
        model = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_embd=training.width, n_layer=1, n_head=1, n_positions=4))
        rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * data.rows
        print(f"steps {Trainer(model, training, train_dataset=rows).train().global_step}\\n", end="")

    if __name__ == "__main__":
        main()
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
"""
TRAIN = "torchrun --standalone --nproc-per-node 2 train.py --rows 32 --output_dir out --use_cpu --max_steps 2"
LIGHTNING = """
    import hydra
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self, width):
            super().__init__()
            self.layer = torch.nn.Linear(width, 1)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    @hydra.main(version_base=None, config_path="conf", config_name="train")
    def main(cfg):
        trainer = lightning.Trainer(**cfg.trainer)
        trainer.fit(Model(cfg.model.width), torch.utils.data.DataLoader(torch.ones(8, cfg.model.width)))
        print(f"steps {trainer.global_step}\\n", end="")

    if __name__ == "__main__":
        main()
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
"""
CONFIG = """
    defaults: [{model: small}, _self_]
    trainer: {accelerator: auto, devices: 1, num_nodes: 1, max_steps: 2, default_root_dir: out, enable_progress_bar: false}
"""


@pytest.fixture
def job(job):
    job.using("trainers").write("train.py", TRAINER)
    job.write("fit.py", LIGHTNING)
    job.write("conf/train.yaml", CONFIG)
    job.write("conf/model/small.yaml", "width: 2\n")
    return job


def static(job, command, **env):
    return job.check(command, "--level static", **env)


@pytest.mark.parametrize(
    ("command", "library"),
    [(f"{TRAIN} --no_shuffle --ddp_backend gloo", "transformers"), ("python fit.py trainer.devices=2", "Hydra")],
)
def test_a_healthy_job_passes_and_trains(job, command, library):
    done = job.run(f"--engine direct --output report.json {command}")
    assert (done.status, done.stdout.count("steps 2\n")) == (0, 2), done.stderr
    assert "Gloo, 2 ranks; values verified" in done.stderr and "Check passed (" in done.stderr, done.stderr
    assert f"read, not run; {library} " in (job.folder / "report.json").read_text()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"{TRAIN} --evaluation_strategy steps", "--evaluation_strategy"),  # earlier releases had it
        (f"{TRAIN} --kind medium", "invalid choice: 'medium'"),
        (TRAIN.replace("--rows 32", ""), "required: --rows"),
        ("python fit.py model=smal", "Could not find 'model/smal'"),
        ("python fit.py +model.width=3", "Could not append"),
        ("python fit.py trainer.devices=[0,1", "no viable alternative"),
    ],
)
def test_the_library_refuses_an_argument(job, command, words):
    assert words in static(job, command).only("bad-argument")["message"]


@pytest.mark.parametrize(
    "command", [f"{TRAIN} --learing_rate=1e-3", "python fit.py model.widht=3 trainer.max_step=1 trainer.devices=1"]
)
def test_a_misspelt_name_and_the_fix(job, command):
    found = static(job, command).only("bad-argument")
    assert job.plan(command).only("bad-argument", "warning")["fix"] == found["fix"]
    static(job, found["fix"]).passes()


def test_before_the_queue_with_a_value_that_is_not_known(job):
    job.write("bin/sbatch", "#!/bin/sh\n", executable=True)
    job.write("job.sh", f"#!/bin/bash\n{TRAIN} --seed $SLURM_JOB_ID --lr_scheduler_type cosin\n")
    job.write("train.py", "import a_package_that_is_missing\n" + (job.folder / "train.py").read_text())
    result = job.check("sbatch job.sh", PATH=f"{job.folder}/bin:{job.env['PATH']}")
    messages = {each["code"]: each["message"] for each in result.findings}
    assert "'cosin'" in messages["bad-argument"] and "a_package_that_is_missing" in messages["import-failed"]


def test_hydras_values_feed_the_other_checks(job):
    job.with_cuda(4).write("conf/train.yaml", CONFIG.replace("devices: 1", "devices: 8"))
    found = static(job, "python fit.py").only("device-ordinal-out-of-range", "warning")
    assert found["fix"] == "trainer.devices=4"
    static(job, f"python fit.py {found['fix']}").passes()
    result = job.plan("srun -N1 --ntasks-per-node=2 python fit.py trainer.devices=4")
    assert "devices=4" in result.only("not-enough-slots", "warning")["message"]


def test_a_config_from_the_jobs_own_package_or_plug_in(job):
    job.write("own/model/other.yaml", "width: 4\n").with_name("__init__.py").touch()
    static(job, "python fit.py hydra.searchpath=[pkg://own] model=other trainer.devices=1").passes()
    job.write("hydra_plugins/own/__init__.py", "open('ran', 'w')\n")
    static(job, "python fit.py model=other trainer.devices=1", PYTHONPATH=str(job.folder)).passes()
    assert not (job.folder / "ran").exists()


def test_a_field_that_is_declared_again_keeps_its_default(job):
    source = """
        import dataclasses, transformers
        @dataclasses.dataclass
        class Base(transformers.TrainingArguments):
            rows: int = 1
        @dataclasses.dataclass
        class Own(Base):
            rows: int
            learning_rate: float
        transformers.HfArgumentParser(Own).parse_args_into_dataclasses()
    """
    job.write("train.py", source)
    static(job, "python train.py --output_dir out").passes()


@pytest.mark.parametrize("name", ["train", "runs/first"])
def test_none_of_the_jobs_code_runs_for_the_answer(job, name):
    job.write("own/__init__.py", "open('ran', 'w')\n")
    job.write(f"conf/{name}.yaml", CONFIG + "    hydra: {searchpath: ['pkg://own']}\n")
    result = static(job, f"python fit.py -cn {name} anything=1 trainer.devices=1", PYTHONPATH=".").passes()
    assert result.statuses["program"] == "skipped" and not (job.folder / "ran").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("from transformers import AutoModel, AutoTokeniser", "write AutoTokenizer for AutoTokeniser"),
        ("from transformers.deepspeed import HfDeepSpeedConfig", "install the release of transformers"),
    ],
)
def test_a_name_that_the_installed_release_lacks(job, line, words):
    job.write("train.py", line + "\nprint()\n")
    assert words in static(job, "python train.py").only("import-failed")["fix"]


@pytest.mark.parametrize(
    ("config", "arguments"),
    [
        ("defaults: [{model: '???'}]\nhydra: {mode: MULTIRUN, sweeper: {params: {model: 'small,wide'}}}\n", ""),
        ("defaults: [{model: '???'}]\n", "--hydra-help"),
        ("defaults:\n  - _self_\n\n  - model: ${oc.env:MODEL,small}\n", "model.depth=2"),
        ("hydra: {searchpath: ['file://${oc.env:MODEL,small}']}\n", "+size=large"),
    ],
)
def test_hydra_composes_otherwise_than_the_command_says(job, config, arguments):
    job.write("conf/train.yaml", config)
    job.write("conf/model/wide.yaml", "width: 4\ndepth: 1\n")
    job.write("wide/size/large.yaml", "width: 8\n")
    main = "hydra.main('conf', 'train', version_base=None)\ndef main(cfg): pass\nmain()\n"
    job.write("fit.py", f"import os, hydra\nos.environ['MODEL'] = 'wide'\n@{main}")
    done = job.run(f"--level static --engine direct python fit.py {arguments}")
    assert done.status == 0, done.stderr


@pytest.mark.parametrize(
    ("names", "decorator", "default"),
    [
        ("dataclass as record, field", "record", "field"),
        ("dataclass, field as option", "dataclass", "option"),
    ],
)
def test_dataclasses_by_other_names(job, names, decorator, default):
    source = f"""
        import transformers
        from dataclasses import {names}
        @{decorator}
        class Own:
            rate: float = {default}(default=1.0, metadata={{"aliases": ["--lr"]}})
        transformers.HfArgumentParser(Own).parse_args_into_dataclasses()
    """
    job.write("train.py", source)
    static(job, "python train.py --lr 0.1").passes()


def test_the_args_file_beside_a_module(job):
    source = """
        import dataclasses, transformers
        @dataclasses.dataclass
        class Own:
            name: str
        transformers.HfArgumentParser(Own).parse_args_into_dataclasses()
    """
    job.write("own/train.py", source)
    job.write("own/train.args", "--name tiny\n")
    static(job, "python -m own.train").passes()


@pytest.mark.parametrize("arguments", ["--no_lora", "--no-compile", "--no_lo"])
def test_the_negation_of_a_flag(job, arguments):
    source = """
        import argparse, dataclasses, pathlib, transformers, typing
        Flag = typing.Optional[bool]
        @dataclasses.dataclass
        class Own:
            debug: Flag
            lora: Flag = True
            logs: pathlib.Path = pathlib.Path("logs")
        parser = transformers.HfArgumentParser(Own)
        parser.add_argument("--compile", action=argparse.BooleanOptionalAction)
        parser.parse_args_into_dataclasses()
    """
    job.write("train.py", source)
    static(job, f"python train.py {arguments}").passes()


@pytest.mark.parametrize(
    ("before", "arguments"),
    [
        ("open('conf/model/made.yaml', 'w').write('width: 1')", "fit.py model=made"),
        ("", "fit.py --info plugins"),
        ("", "linked/fit.py rank=8"),
    ],
)
def test_hydra_finds_a_config_that_is_not_beside_the_script_yet(job, before, arguments):
    job.write("conf/train.yaml", "defaults: [{model: '???'}]\n")
    job.write("linked/conf/train.yaml", "rank: 4\n")
    (job.folder / "linked/fit.py").symlink_to("../fit.py")
    job.write("fit.py", f"import hydra\n{before}\n@hydra.main('conf', 'train', None)\ndef main(cfg): pass\nmain()\n")
    done = job.run(f"--level static --engine direct python {arguments}")
    assert done.status == 0, done.stderr


def test_one_process_of_a_framework_needs_no_interface(job):
    job.write("train.py", "import accelerate\naccelerate.Accelerator()\n")
    job.check("python train.py", "--engine direct", GLOO_SOCKET_IFNAME="absent0").only("network-interface", "warning")


def test_hydra_is_not_asked_where_a_variable_moves_its_configs(job):
    job.write("conf/train.yaml", "rate: 1\n")
    job.write("fit.py", "import hydra\n@hydra.main('conf', 'train', version_base=None)\ndef main(cfg): pass\nmain()\n")
    assert job.check("python fit.py depth=2", "--level static").only("bad-argument")
    assert job.check("python fit.py depth=2", "--level static", HYDRA_MAIN_MODULE="lab.fit").status == 0
    job.write(
        "fit.py", "import os\nos.environ['HYDRA_MAIN_MODULE'] = 'lab.fit'\n" + (job.folder / "fit.py").read_text()
    )
    assert job.check("python fit.py depth=2", "--level static").status == 0
