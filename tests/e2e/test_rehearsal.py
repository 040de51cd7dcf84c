"""--rehearse, on real programs."""

import textwrap

import pytest

from tests.support.job import with_enough_time

TORCHRUN = "torchrun --standalone --nproc_per_node 2 train.py"
GRAPH = """
    import os, sys
    import torch
    import torch.nn.functional as F
    fault = sys.argv[1] if os.environ.get("RANK", "1") == "1" else ""
    features = torch.ones(10, 4)
    edges = torch.tensor([0, 10 if fault == "index" else 9])
    labels = torch.tensor([0, 3 if fault == "label" else 2])
    loader = torch.utils.data.DataLoader([] if fault == "empty" else [0] * 99)
    model = torch.nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    try:
        for _ in loader:
            if fault == "huge":
                torch.zeros(1, 4).expand(2**30, 4).index_select(0, edges)
            scores = model(features[edges])
            F.cross_entropy(scores, labels.float() if fault == "float" else labels).backward()
            optimizer.step()
            schedule.step()
            print("step", file=open("steps", "a"))
    finally:
        open("saved", "w")
"""
IN_STEP = "import atexit, time\ntorch.distributed.init_process_group('gloo')\ntorch.distributed.barrier()\n"
WITH_A_HELPER = """
    import subprocess, sys, time, torch
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    helper = subprocess.run([sys.executable, "-c", "1 / 0"])
"""


def rehearse(job, command, options=""):
    return job.check(command, f"--rehearse {options}")


@pytest.mark.parametrize(
    ("fault", "code", "severity", "said"),
    [
        ("index", "index-out-of-range", "error", "index 10 is outside dimension 0, of size 10\ntrain.py:16: scores"),
        (
            "label",
            "index-out-of-range",
            "error",
            "cross_entropy on rank 0: label 3 is outside the 3 classes\ntrain.py:17",
        ),
        ("float", "dtype-mismatch", "error", "train.py:17"),
        ("huge", "int32-overflow", "warning", "4,294,967,296 elements"),
        ("empty", "data-path-missing", "error", "train.py:8"),
    ],
)
def test_what_cuda_reports_late(job, fault, code, severity, said):
    job.using("torch").write("train.py", GRAPH)
    assert said in rehearse(job, f"python train.py {fault}").only(code, severity)["message"]


def test_the_first_failing_rank_though_it_lingers_and_another_makes_its_steps(job):
    source = textwrap.dedent(GRAPH).replace("try:", IN_STEP + "atexit.register(time.sleep, 999)\ntry:")
    job.using("horovod-gloo").write("train.py", source)
    assert rehearse(job, TORCHRUN + " index").only("index-out-of-range")["ranks"] == [1]


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("time.sleep(4)\nwhile True: optimizer.step()", None),
        ("raise KeyError('own')", "KeyError: 'own'"),
        ("helper.check_returncode()", "ZeroDivisionError"),
    ],
)
def test_a_helper_process_that_fails_counts_only_if_the_rank_fails_of_it(job, rest, said):
    job.with_any_torch().write("train.py", textwrap.dedent(WITH_A_HELPER) + rest)
    result = rehearse(job, "python train.py")
    assert said in result.only("rank-crashed")["message"] if said else result.passes().report["rehearsal"]


def test_it_stops_after_its_steps_and_the_jobs_own_hook_runs(job, traces):
    job.using("horovod-gloo").write(
        "train.py",
        "import os; assert os.environ['OWN_HOOK'] == os.environ['CUDA_LAUNCH_BLOCKING'] == '1'\n"
        + job.write("x", GRAPH).read_text(),
    )
    result = rehearse(job.plant("os.environ['OWN_HOOK'] = '1'"), "python train.py none", "--rehearse-steps 4").passes()
    [rank] = result.report["rehearsal"]
    assert (
        (rank["steps"], rank["device"]) == (4, "cpu")
        and rank["step_s"] > 0
        and 0 < rank["host_peak_bytes"] < rank["host_total_bytes"]
    )
    assert (job.folder / "steps").read_text() == "step\n" * 3 and not (job.folder / "saved").exists()
    assert "is real" in result.stderr and not traces.left()


def test_horovod_on_two_hosts(job, hosts):
    job.using("horovod-gloo").example("train_horovod.py")
    report = hosts.check("horovodrun -np 2 -H node1:1,node3:1 python train.py", "--rehearse").passes().report
    assert [(rank["rank"], rank["host"], rank["steps"]) for rank in report["rehearsal"]] == [
        (0, "node1", 3),
        (1, "node3", 3),
    ]


def test_what_a_rank_on_another_host_leaves_in_shared_memory_is_removed(job, hosts):
    hold = "import os\nheld = open(f'/dev/shm/batches-{os.getpid()}', 'w')\n"
    program = job.using("horovod-gloo").example("train_horovod.py").folder / "train.py"
    program.write_text(hold + program.read_text())
    hosts.check("horovodrun -np 2 -H node1:1,node3:1 python train.py", "--rehearse").passes()
    assert not hosts.do("node3", "ls -A /dev/shm")


def test_any_other_exception_and_a_program_that_never_steps(job):
    job.using("horovod-gloo").write("train.py", "import torch\ntorch.ones(2, 3) @ torch.ones(2, 3)")
    assert "failed first, in matmul\ntrain.py:2" in rehearse(job, "python train.py").only("rank-crashed")[
        "message"
    ].replace("__matmul__", "matmul")
    job.write("train.py", "import time; time.sleep(99)")
    said = "time ran out in the rehearsal"
    result = with_enough_time(
        lambda timeout: rehearse(job, "python train.py", timeout), 8, lambda each: said in each.stdout
    )
    assert result.report["verdict"] == "inconclusive" and said in result.only("check-incomplete", "warning")["message"]


def test_the_gpu_that_a_rank_really_used(job):
    job.using("horovod-gloo").with_cuda(2).write(
        "train.py",
        "import torch\ntorch.cuda.set_device(1)\ntorch.cuda.synchronize()\nweight = torch.zeros(1, requires_grad=True)\noptimizer = torch.optim.SGD([weight], lr=1)\nwhile True: optimizer.step()",
    )
    [rank] = rehearse(job, "python train.py").report["rehearsal"]
    assert (rank["device"], rank["gpu_index"], rank["gpu_peak_bytes"], rank["gpu_total_bytes"]) == (
        "cuda:1",
        1,
        2**30,
        40 * 2**30,
    )


def test_only_the_flag_turns_it_on(job):
    job.with_any_torch().write("train.py", "open('ran', 'w')")
    job.write("launchcheck.toml", "rehearse = true")
    job.check("python train.py", LAUNCHCHECK_REHEARSE="1").passes()
    assert not (job.folder / "ran").exists()


def test_an_exit_and_a_data_loaders_worker(job):
    job.using("horovod-gloo").write(
        "train.py",
        "import os, sys, time\nif os.environ['RANK'] == '1':\n print('no tokenizer', flush=True); sys.exit(1)\ntime.sleep(99)",
    )
    found = rehearse(job, "python -m torch.distributed.run --standalone --nproc_per_node 2 train.py").only(
        "rank-crashed"
    )
    assert found["ranks"] == [1] and "train.py:3" in found["message"] and "no tokenizer" in found["message"]
    source = "import torch\nclass Shards(list):\n def __getitem__(self, n): return torch.load(f'shard{n}.pt')\nlist(torch.utils.data.DataLoader(Shards([0]), num_workers=1))"
    job.write("train.py", source)
    assert "shard0.pt" in rehearse(job, "python train.py").only("data-path-missing")["message"]
