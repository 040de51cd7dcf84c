"""Secrets on their whole way: from a command, a rank's output or a log into a report."""

import json

import pytest

KEY = "Zq7xZq7xZq7xZq7xZq7xZq7x"


@pytest.mark.parametrize("name", ["r.json", "r.html", "r.md", "r.txt", "r.prom"])
def test_no_format_holds_one(job, name):
    arguments = (
        f"--api-keys {KEY}1 {KEY}2 -H 'Authorization: Bearer {KEY}3' https://{KEY}4@host/x s3://me:{KEY}/5@6@host"
    )
    result = job.with_gpus(1).run(
        f'plan --output {name} -- bash -c "wandb login {KEY}7; torchrun --nproc-per-node 2 train.py {arguments} --max-tokens 512"'
    )
    saved = (job.folder / name).read_text()
    assert "device-ordinal-out-of-range" in saved and "Zq" not in saved + result.stdout + result.stderr
    assert name != "r.json" or "--max-tokens 512" in saved


def test_a_scripts_commands_leave_none(job):
    job.write(
        "job.sh",
        f"tool --token {KEY}1\ntorchrun train.py -H 'Cookie: a' --wandb_key {KEY}2 --x \"it's\" --token {KEY}3",
    )
    assert "Zq" not in job.plan("bash job.sh").stdout


def test_a_log_is_quoted_without_them_wherever_its_lines_are_cut(job):
    for padding in (250, 355, 560, 575, 1500):
        pad = ("so on " * 300)[:padding]
        job.write(
            "log",
            f"api_key = '{KEY}1' {pad} RuntimeError: CUDA out of memory. {pad} https://me:{KEY}2@host {{'hf_token': '{KEY}3'}}\n"
            f"RuntimeError: CUDA out of memory. {pad} {KEY}4\n",
        )
        result = job.run("explain --json log", HF_TOKEN=KEY + "4")
        assert result.findings[0]["code"] == "gpu-out-of-memory" and "Zq" not in result.stdout


def test_a_ranks_output_is_cut_without_leaving_one(job):
    job.with_any_torch().plant(f"""
        @instead_of("torch.distributed.all_reduce")
        def dies(real, *args, **kwargs):
            os.write(2, b"api_key = '" + b"{KEY}" * 20 + b"' " + b"so on " * 950 + os.environ["HF_TOKEN"].encode())
            os._exit(3)
    """)
    result = job.check("python -m torch.distributed.launch --use_env train.py", HF_TOKEN=KEY + "4")
    assert result.findings[0]["code"] == "rank-crashed" and "so on" in result.stdout and "Zq" not in result.stdout


def test_a_secret_that_equals_what_the_rules_go_by_changes_no_verdict(job):
    job.with_gpus(2)
    visible = ",".join(gpu["uuid"] for gpu in json.loads(job.run("snapshot").stdout)["nodes"][0]["gpus"])
    for ranks, verdict in ((2, "pass"), (3, "fail")):
        command = f"torchrun --nproc-per-node {ranks} train.py"
        plain = job.using("torch").plan(command, CUDA_VISIBLE_DEVICES=visible)
        secret = job.plan(command, CUDA_VISIBLE_DEVICES=visible, MY_TOKEN=visible)
        assert (plain.report["verdict"] == "pass") == (verdict == "pass")
        assert (secret.report["verdict"], secret.statuses) == (plain.report["verdict"], plain.statuses)
        assert visible not in secret.stdout


def test_an_error_of_launchchecks_own_quotes_none(job):
    result = job.run(f"report https://me:{KEY}@host/report.json")
    assert result.status == 2 and "***@host" in result.stderr
