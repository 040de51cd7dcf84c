"""The table of scripts/bench: each figure beside its baseline, from one run."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from launchcheck.model.enums import Collective
from tests.bench import scale
from tests.bench.measure import BARE, HEADING, peak_pss_mb, row, seconds, side_by_side
from tests.support.cluster import running_cluster
from tests.support.containers import Images
from tests.support.gpus import build_libraries
from tests.support.job import Job
from tests.support.needs import LAUNCHCHECK, ROOT

BARE_HOROVOD = "import torch, horovod.torch as hvd\nhvd.init()\nhvd.allreduce(torch.ones(1))\n"
CAREFUL_LOOP = """
    import sys, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    size, other = int(sys.argv[1]), 1 - dist.get_rank()
    whole, second, half = torch.zeros(size // 4), torch.zeros(size // 4), torch.zeros(size // 8)
    def send_and_receive():
        for request in dist.batch_isend_irecv([dist.P2POp(dist.isend, whole, other), dist.P2POp(dist.irecv, second, other)]):
            request.wait()
    calls = {
        "allreduce": lambda: dist.all_reduce(whole),
        "allgather": lambda: dist.all_gather(list(whole.chunk(2)), half),
        "reducescatter": lambda: dist.reduce_scatter_tensor(half, whole),
        "alltoall": lambda: dist.all_to_all_single(second, whole),
        "sendrecv": send_and_receive,
    }
    for name, call in calls.items():
        for repeats in (3, 30):  # the first round warms up
            dist.barrier()
            began = time.perf_counter()
            for _ in range(repeats):
                call()
            slowest = torch.tensor([(time.perf_counter() - began) / repeats])
            dist.all_reduce(slowest, op=dist.ReduceOp.MAX)
        if dist.get_rank() == 0:
            print(name, size / slowest.item() / 1e9)
    dist.destroy_process_group()
"""
TIMED_STEPS = """
    import json, os, pathlib, re, time, torch, torch.distributed as dist
    torch.set_num_threads(1)
    threads = [each for each in pathlib.Path("/proc/self/task").iterdir() if each.name != str(os.getpid())]
    dist.init_process_group("gloo")
    model, batch = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256)), torch.ones(64, 256)
    def cpu_s():
        return sum(int((each / "schedstat").read_text().split()[0]) for each in threads) / 1e9
    for steps in (300, 6000):  # the first round warms up
        began, before = time.perf_counter(), cpu_s()
        for _ in range(steps):
            model(batch).sum().backward()
        taken = time.perf_counter() - began
    beside = [each for each in pathlib.Path("/proc").glob("[0-9]*") if re.search(rb"watch.keeper|cli.watcher", (each / "cmdline").read_bytes())]
    pss_kb = sum(int(re.search(r"Pss: +(\\d+)", (each / "smaps_rollup").read_text())[1]) for each in beside)
    print(json.dumps({"step_ms": taken / steps * 1000, "others": (cpu_s() - before) / taken, "beside_mb": pss_kb / 1000}))
"""
LOG_LINES = (
    "[1,{0}]<stdout>:epoch 3 step {1} loss 0.{1} lr 0.0003 grad_norm 1.{0}\n",
    "gpu{0}:4242:4242 [{0}] NCCL INFO Channel 0{0}/0 : 0[0] -> 1[1] via P2P/CUMEM\n",
    "\x1b[32m 4{0}%|####      | {1}/9565 [00:19<50:33:46, 19.03s/it]\x1b[0m\r",
)


def torchrun(ranks, program="train.py"):
    return ["torchrun", "--standalone", "--nproc-per-node", str(ranks), *program.split()]


def start_up(job):
    job.using("torch").with_gpus(8).example("train_ddp.py")
    commands = {
        "`--help`": (job.command("--help"),),
        "`plan`": (job.command(["plan", *torchrun(4)]),),
        "a mistake in the command": (job.command(torchrun(9)), 125),
        "`prolog`, 8 stand-in GPUs": (job.command("prolog"),),
    }
    python, *times = side_by_side(job, 21, ([sys.executable, "-c", "pass"],), *commands.values())
    for what, taken in zip(commands, times, strict=True):
        row(what, taken * 1000, python * 1000, "ms", most=15 if what == "`plan`" else 10)
    row("`prolog`, memory", max(peak_pss_mb(job, job.command("prolog"), 0) for _ in range(5)), None, "MB", most=50)


def checks(job):
    job.using("torch").write("train.py", BARE)
    direct, default = (job.command(["check", "--engine", engine, *torchrun(4)]) for engine in ("direct", "ray"))
    baseline, *ours = side_by_side(job, 5, (torchrun(4),), (direct,), (default,))
    row("torchrun, 4 ranks, `--engine direct`", ours[0], baseline, "s", most=0.35)
    row("torchrun, 4 ranks, Ray", ours[1], baseline, "s", most=0.5)


def sixteen(job):
    job.using("torch").write("train.py", BARE)
    check = job.command(["check", *torchrun(16)])
    row("torchrun, 16 ranks, Ray", *side_by_side(job, 2, (check,), (torchrun(16),)), "s", most=0.25)
    row("the same, memory", *(peak_pss_mb(job, argv, 0.2) / 1000 for argv in (check, torchrun(16))), "GB", most=1)


def horovod(job):
    job.using("horovod").write("train.py", BARE_HOROVOD)
    command = ["horovodrun", "-np", "2", "python", "train.py"]
    row(
        "horovodrun, 2 ranks, Ray",
        *side_by_side(job, 5, (job.command(["check", *command]),), (command,)),
        "s",
        most=1.0,
    )


def containers(job):
    if os.geteuid() != 0:
        return
    command = "torchrun --standalone --nproc_per_node 2 train.py"
    with running_cluster(2) as cluster:
        run = Images(cluster, job).for_job(job.with_torchs_group())
        on_a_host, check = cluster.on("node1", job), [LAUNCHCHECK, "check", "--engine", "direct"]
        for name, runtime in (("apptainer", run.apptainer()), ("podman", run.podman())):
            inside, outside, start = side_by_side(
                job,
                9,
                ([*on_a_host, *check, *f"{runtime} {command}".split()],),
                ([*on_a_host, *check, *f"{job.prefix}/bin/{command}".split()],),
                ([*on_a_host, *runtime.split(), "true"],),
            )
            row(f"what {name} adds to a check of 2 ranks", inside - outside, start, "s", most=3)


def bandwidth(job):
    job.using("torch").write("loop.py", CAREFUL_LOOP)
    ours, plain = defaultdict(list), defaultdict(list)
    for _ in range(7):
        report = job.check(" ".join(torchrun(2)), "--level full").report
        for each in report["bandwidth"] + report["collectives"]:
            ours[each["collective"]] += [each["algbw_gbps"]] * (each["bytes"] == 2**23)
        printed = subprocess.check_output(
            torchrun(2, f"loop.py {2**23}"), cwd=job.folder, env=job.env, text=True, stderr=subprocess.DEVNULL
        )
        for name, gbps in re.findall(r"^([a-z]+) ([\d.]+)$", printed, re.MULTILINE):
            plain[name].append(float(gbps))
    for each in Collective:
        figures = statistics.median(ours[each]), statistics.median(plain[each])
        row(f"{each.words} of 8 MiB, 2 ranks", *figures, "GB/s", least=0.9, most=1.1)


def large(_job):
    jobs = [scale.large_job(hosts) for hosts in (2048, 205)]
    whole, tenth = map(
        statistics.median, zip(*([scale.plan_rules_and_report_s(each) for each in jobs] for _ in range(5)), strict=True)
    )
    row("plan, rules, text and JSON for 16,384 ranks", whole, None, "s", most=2)
    row("the same, against a tenth of it", whole, tenth, "s", most=12)


def cluster(job):
    _simulated(job, "cluster", "`cluster`")


def large_check(job):
    _simulated(job, "job", "`check` under mpirun")


def _simulated(job, kind, what):
    job.env["PYTHONPATH"] = str(ROOT)
    whole, tenth = ([sys.executable, "-m", "tests.bench.simulated", kind, str(hosts)] for hosts in (2048, 205))
    taken, results = [], []
    for argv in (whole, tenth):
        began = time.perf_counter()
        results.append(json.loads(subprocess.check_output(argv, cwd=job.folder, env=job.env)))
        taken.append(time.perf_counter() - began)
    row(f"{what}, 2,048 simulated hosts with 10 faults", taken[0], None, "s", most=60)
    row("the same, against a tenth of it", *taken, "s", most=12)
    row("the same, memory", peak_pss_mb(job, whole, 0.3) / 1000, None, "GB", most=2)
    sizes_kb = [each["longest_message_bytes"] / 1000 for each in results]
    row("the same, longest message to a host, against a tenth of it", *sizes_kb, "kB")
    row(
        f"the same, healthy hosts blamed ({results[0]['missed']} faulty missed)",
        results[0]["blamed"],
        None,
        "hosts",
        most=0,
    )


def isolation(_job):
    for faults in (1, 2, 10):
        rounds, missed, blamed = map(max, zip(*(scale.simulate(2048, faults, seed) for seed in range(3)), strict=True))
        row(
            f"healthy hosts blamed, with {faults} of 2,048 faulty ({rounds} rounds, {missed} missed)",
            blamed,
            None,
            "hosts",
            most=0,
        )


def explain(job):
    block = "".join(LOG_LINES[number % 3].format(number % 8, number) for number in range(150_000))
    for name, text in (("a 1 GB log", block), ("1 GB on one line", block.replace("\n", " ").replace("\r", " "))):
        with open(job.folder / "log", "w", newline="") as log:
            log.writelines([text] * (10**9 // len(text)) + ["RuntimeError: CUDA error: invalid device ordinal\n"])
        taken = min(seconds(job, job.command("explain log"), 1) for _ in range(2))
        row(f"`explain`, {name}", (job.folder / "log").stat().st_size / 1e6 / taken, None, "MB/s", least=100)
        row("the same, memory", peak_pss_mb(job, job.command("explain log"), 0.1), None, "MB", most=100)


def watch(job):
    job.using("torch").write("train.py", TIMED_STEPS)
    watched = job.command(["--level", "static", "--watch", *torchrun(1)])
    runs = [
        [json.loads(subprocess.run(argv, cwd=job.folder, env=job.env, capture_output=True).stdout) for argv in (watched, torchrun(1))]
        for _ in range(5)
    ]  # fmt: skip
    ours, plain = zip(*runs, strict=True)
    row("`--watch`, a step", *(min(each["step_ms"] for each in side) for side in (ours, plain)), "ms", most=1.01)
    row(
        "the same, CPU time of its thread in a rank",
        statistics.median(each["others"] for each in ours) * 100,
        None,
        "%",
        most=1,
    )
    row("the same, memory beside the job", max(each["beside_mb"] for each in ours), None, "MB", most=50)


def main():
    parts = (
        start_up,
        checks,
        sixteen,
        horovod,
        containers,
        bandwidth,
        large,
        cluster,
        large_check,
        isolation,
        explain,
        watch,
    )
    sections = {each.__name__: each for each in parts}
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"bench: no section is called {unknown.pop()}; there are {', '.join(sections)}")
    print(HEADING)
    for name in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            sections[name](Job(Path(folder), lambda: build_libraries(Path(folder)) or Path(folder)))


if __name__ == "__main__":
    main()
