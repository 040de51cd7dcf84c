"""Files of schema 1, as releases wrote them. They are never made anew: every later release must open them whole."""

import json

import pytest

from tests.support.needs import ROOT

STORED = ROOT / "tests/stored"


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("path", sorted(STORED.glob("report-*.json")), ids=lambda path: path.name)
def test_a_report(job, path):
    old, new = json.loads(path.read_text()), job.run(f"report --json {path}").report
    assert holds(new["evidence"], old["evidence"])
    assert all(holds(new[key], old[key]) for key in ("verdict", "plan", "nodes", "placements", "bandwidth"))
    assert [(each["code"], each["hosts"]) for each in new["findings"]] == [
        (each["code"], each["hosts"]) for each in old["findings"]
    ]


def test_a_snapshot(job):
    result = job.using("torch").plan("torchrun --nproc-per-node 3 train.py", f"--inventory {STORED / 'snapshot.json'}")
    assert result.only("device-ordinal-out-of-range")["ranks"] == [2]
    assert holds(result.report["evidence"]["nodes"], json.loads((STORED / "snapshot.json").read_text())["nodes"])


def test_a_report_from_before_the_readers_conclusions_keeps_its_error(job):
    job.using("torch").with_gpus(1).write("train.py", "import torch\nprint(torch.ones(1).cuda())")
    report = job.plan("torchrun --nproc-per-node 2 train.py").report
    assert report["verdict"] == "warn"
    del report["evidence"]["plan"]["program"]["needs_a_gpu_a_rank"]
    job.write("old.json", json.dumps(report))
    assert job.run("report --json old.json").report["findings"][0]["severity"] == "error"
