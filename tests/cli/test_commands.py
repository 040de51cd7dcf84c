import json
import sys

import pytest

import launchcheck
from launchcheck.catalog.codes import CODES
from launchcheck.report.codes import code_manual
from tests.support.needs import ROOT


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("no-such-command", 127, "no-such-command: command not found"),
        ("./train.py", 126, "Permission denied"),
        ("--timout 5 true", 2, "did you mean --timeout?"),
        ("--timeout", 2, "--timeout needs a value"),
        ("--timeout nan true", 2, "--timeout must be a number"),
        ("--gpu-memory lots true", 2, "--gpu-memory must be a size"),
        ("--gpu-memory 40 true", 2, "needs a unit"),
        ("--ignore port-in-us true", 2, "did you mean port-in-use?"),
        ("--json true", 2, "--output"),
        ("--output report.doc true", 2, "must end in"),
        ("--config none.toml true", 2, "cannot read none.toml"),
        ("--config train.py true", 2, "train.py is not valid TOML"),
        ("check", 2, "needs a command"),
        ("report train.py", 2, "not a JSON report"),
        ("report home", 2, "Is a directory"),
        ("codes nonsense", 2, "not a finding code"),
        ("plan -- mpirun -np 2000000 true", 2, "at most 1,000,000"),
    ],
)
def test_bad_input_gets_one_line(job, words, status, message):
    result = job.run(words)
    assert (result.status, result.stdout, len(result.stderr.splitlines())) == (status, "", 1)
    assert message in result.stderr


def test_plan_needs_nothing_to_exist_and_shows_the_table(job):
    result = job.with_gpus(4).run("plan -- torchrun --nproc_per_node=2 absent.py", CUDA_VISIBLE_DEVICES="3,1")
    assert result.status == 0
    assert "cuda:0 = GPU 3 0000:4a:00.0" in result.stdout and "LOCAL_RANK=1" in result.stdout


def test_a_mistake_in_the_command_is_found_without_heavy_imports(job):
    job.command = lambda words: [sys.executable, "-X", "importtime", "-m", "launchcheck", *words.split()]
    result = job.using("horovod").run("check -- horovodrun -np 4 -H localhost:2 python train.py")
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.status == 1
    assert "json" in imported and not imported & {"ray", "rich", "torch"}


def test_the_report_has_the_contracts_shape(job):
    report = job.with_gpus(1).plan("torchrun --nproc-per-node 2 train.py").report
    assert report.keys() >= {
        "schema",
        "verdict",
        "device",
        "engine",
        "plan",
        "nodes",
        "checks",
        "findings",
        "bandwidth",
        "evidence",
    }
    assert (report["schema"], report["verdict"], report["device"], report["engine"]) == (1, "fail", "cuda", None)
    assert report["plan"]["ranks"][1].keys() == {"rank", "local_rank", "host", "env"}
    assert report["nodes"][0]["driver"] == "550.54.15"
    assert (
        report["nodes"][0]["gpus"][0].items()
        >= {"index": 0, "name": "NVIDIA A100-SXM4-40GB", "memory_total_mib": 40960}.items()
    )
    assert report["findings"][0].keys() >= {"code", "severity", "ranks", "hosts", "message", "fix"}


def test_a_saved_report_is_judged_again(job):
    job.with_gpus(1).plan("torchrun --nproc-per-node 2 train.py", "--output report.json")
    saved = json.loads((job.folder / "report.json").read_text())
    job.write("report.json", json.dumps(saved | {"verdict": "pass", "findings": []}))
    assert job.run("report report.json").status == 1
    assert job.run("report report.json --ignore device-ordinal-out-of-range").status == 0
    job.write("report.json", json.dumps(saved | {"schema": 2}))
    assert "has schema 2" in job.run("report report.json").stderr
    saved["evidence"]["plan"]["ranks"][0]["rank"] = "first"
    job.write("report.json", json.dumps(saved))
    assert "evidence.plan.ranks[0].rank cannot be 'first'" in job.run("report report.json").stderr


def test_the_report_holds_no_secret(job):
    command = "mpirun -np 1 -x WANDB_API_KEY=secret-one python train.py --hf-token secret-two --password=secret-three https://me:secret-four@host/ --tokenizer gpt2-large"
    shown = job.plan(command, NCCL_TOKEN="secret-five", UNRELATED="secret-six").stdout
    assert "secret-" not in shown
    assert "gpt2-large" in shown


def test_the_report_holds_no_secret_of_a_scripts(job):
    job.write(
        "job.sh",
        "export HF_TOKEN=secret-one\nDB_PASSWORD='secret-two'\nWANDB_API_KEY=secret-three mpirun -np 1 python train.py",
    )
    shown = job.plan("bash job.sh").stdout
    assert "HF_TOKEN" in shown and "secret-" not in shown


def test_codes(job):
    assert set(CODES) <= set(job.run("codes").stdout.split())
    assert "fix: " in job.run("codes PORT_IN_USE").stdout
    assert (ROOT / "docs/codes.md").read_text() == code_manual()


def test_output_without_a_utf8_locale(job):
    result = job.with_gpus(1).run("plan -- torchrun --nproc-per-node 2 train.py", PYTHONIOENCODING="ascii")
    assert "rank 1 -> none" in result.stdout


def test_the_python_api(job, monkeypatch):
    monkeypatch.chdir(job.folder)
    report = launchcheck.check([sys.executable, job.folder / "absent.py"], timeout=30, device="cpu")
    assert isinstance(report, launchcheck.Report)
    assert (report.verdict, report.findings[0].code, report.to_dict()["schema"]) == ("fail", "program-not-found", 1)
    with pytest.raises(launchcheck.InputError, match="list of words"):
        launchcheck.check("python train.py")
    with pytest.raises(launchcheck.InputError, match="not an option"):
        launchcheck.check(["python"], timeuot=3)
