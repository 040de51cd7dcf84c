import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from launchcheck.model.history import PastRun
from launchcheck.model.measurements import Timing
from launchcheck.rules.judge import judge
from launchcheck.store.history import History
from launchcheck.workflows.steps.history import with_history
from tests.support.faulty_cluster import isolated, many_hosts
from tests.support.needs import ROOT


def run(job, gbps, driver="550.54.15", hosts=2):
    evidence = isolated(many_hosts(hosts, gpus=1), lambda *_: gbps)[0].evidence
    nodes = tuple(replace(node, driver=driver) for node in evidence.nodes)
    return [
        each.message.partition("\n")[0]
        for each in with_history(judge(replace(evidence, nodes=nodes)), job.env).findings
    ]


def test_a_drop_is_told_with_what_has_changed(job):
    assert [run(job, gbps) for gbps in (100, 96, 104, 100, 85)] == [[]] * 5
    assert run(job, 60, hosts=3) == []
    assert run(job, 60, "570.26") == [
        "the bandwidth is 40% below these hosts' last five runs; since then the driver changed"
    ]


def test_it_is_bounded_and_safe_for_many_at_once(job):
    def add(number):
        History(job.env, [str(number % 2 and number)]).add(PastRun(number, (Timing(8, 1.0),)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(500)))
    add(500)
    add(501)
    assert len(os.listdir(job.folder / "state/launchcheck/history")) == 200
    assert [past.time for past in History(job.env, ["0"]).read()] == list(range(482, 501, 2))


def test_a_stored_history_opens_and_damage_is_passed_over(job):
    shutil.copytree(ROOT / "tests/stored/history", job.folder / "state/launchcheck/history")
    [folder] = (job.folder / "state/launchcheck/history").iterdir()
    for name, text in (("8.json", "{"), ("9.json", '{"schema": 2}'), ("7.json", "[]")):
        (folder / name).write_text(text)
    assert run(job, 50, "570.26") == [
        "the bandwidth is 50% below these hosts' last three runs; since then the driver changed"
    ]


def test_a_real_run_is_kept_unless_that_is_turned_off(job):
    command = "python -m torch.distributed.run --standalone --nproc_per_node 2 train.py"
    job.using("horovod-gloo").write("train.py", "import torch")
    del job.env["LAUNCHCHECK_HISTORY"]
    job.check(command, "--no-history").passes()
    assert not (job.folder / "state").exists()
    job.check(command).passes()
    assert len(list(job.folder.glob("state/launchcheck/history/*/*.json"))) == 1
