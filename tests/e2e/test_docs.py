"""The manual's examples run as they are written and print what it shows, and its links lead somewhere.

In a `console` block, a line that starts with `$ ` is typed on node1 and the lines below it are its output, in which `…`
stands for any lines, or for the rest of its line. Commands with a host in the prompt (`node2$ `) run at the same time.
A block whose introduction ends in "`NAME`:" is saved as that file. SCENES says what each section's reader has in front
of them. No option is set behind the reader's back, except that the cluster accepts any bandwidth and keeps no history.
"""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.needs import LAUNCHCHECK, ROOT, need_program
from tests.support.traces import wait_for

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PAGES = [page for page in PAGES if page.name != "architecture.md"]
HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<heading>[^\n]*)|(?:`(?P<file>[\w.]+)`:\n\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```",
    re.MULTILINE | re.DOTALL,
)
PROMPT = re.compile(r"^(node\d|)\$ (.*)\n", re.MULTILINE)
# Measurements, versions, job numbers and places in a log. Counts of ranks, GPUs and hosts are compared.
FIGURE = re.compile(
    r"[\d.]+ (?:[µm]?s|GB/s|[GT]FLOP/s|[KMG]iB|B)\b|\d+\.\d+\.\d+(?:\+\w+)?|(?<=batch job )\d+|(?<=log, line )\d+"
)
# Whether these appear depends on how busy the machine is.
PROGRESS = re.compile(r"^launchcheck: (?:probing|starting Ray|asking|looking at).*\n", re.MULTILINE)
# scripts/check-package covers the first, and the others start this very test.
NOT_RUN = {"pip install .", "scripts/demo", "scripts/test", "scripts/test --quick"}

PROGRAM_WITH_A_BAD_LABEL = """
    import os
    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    labels = torch.tensor([0, 2 + int(os.environ["RANK"])])
    for _ in range(100):
        loss = torch.nn.functional.cross_entropy(model(torch.ones(2, 4)), labels)
        loss.backward()
        optimizer.step()
"""


@dataclass(frozen=True)
class Block:
    section: str
    file: str | None
    language: str
    text: str


@dataclass(frozen=True)
class Command:
    host: str
    line: str
    shown: str


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def blocks_of(page):
    for match in HEADING_OR_BLOCK.finditer(page.read_text()):
        if match["heading"]:
            section = f"{page.name}#{anchor(match['heading'])}"
        else:
            yield Block(section, match["file"], match["language"], match["text"])


BLOCKS = [block for page in EXAMPLE_PAGES for block in blocks_of(page)]


def commands_of(block):
    before, *parts = PROMPT.split(block.text)
    assert not before, f"{block.section} has output with no command"
    return [Command(*parts[start : start + 3]) for start in range(0, len(parts), 3)]


def pattern_of(line):
    if line == "…\n":
        return r"(?:.*\n)*"
    if line.endswith(" …\n"):
        return re.escape(line.removesuffix("…\n")) + r".*\n"
    return re.escape(line)


def is_shown(output, shown):
    def lines(text):
        return [" ".join(FIGURE.sub("#", line).split()) + "\n" for line in PROGRESS.sub("", text).splitlines()]

    return re.fullmatch("".join(map(pattern_of, lines(shown))), "".join(lines(output))) is not None


class Reader:
    """Does what the manual says. A command that two of a scene's sections show is run once."""

    def __init__(self, job, cluster):
        self._job, self._cluster = job, cluster
        self._done = {}
        self._status = 0

    def follow(self, block):
        if block.file:
            self._job.write(block.file, block.text)
            return
        commands = commands_of(block)
        at_once = len(commands) if commands[0].host else 1
        with ThreadPoolExecutor(at_once) as pool:
            results = list(pool.map(self._type, commands))
        next_lines = [command.line for command in commands[1:]] + [None]
        for command, done, next_line in zip(commands, results, next_lines, strict=True):
            told = f"{block.section}\n$ {command.line}\n{done.stdout}"
            assert is_shown(done.stdout, command.shown), told
            if next_line != "echo $?":
                assert done.returncode == (125 if "Job not started" in command.shown else 0), told

    def _type(self, command):
        if command.line == "echo $?" or command.line not in self._done:
            script = f"exec 2>&1; (exit {self._status})\n{command.line}"
            self._done[command.line] = self._cluster.shell(self._job, script, command.host or "node1")
        done = self._done[command.line]
        self._status = done.returncode
        if "Submitted batch job" in done.stdout:
            wait_for(lambda: not self._cluster.shell(self._job, "sleep 0.5; squeue --noheader").stdout, 300)
        return done


def no_gpu(job, cluster):
    job.using("torch").example("train_ddp.py")


def four_gpus(job, cluster):
    job.using("torch").example("train_ddp.py").with_cuda(4)


def two_gpus_on_each_host(job, cluster):
    job.using("torch").example("train_ddp.py").with_cuda(2)


def a_gpu_off_the_bus(job, cluster):
    job.with_gpus([{}, {"nvmlDeviceGetMemoryInfo": 15}])


def a_program_that_fails(job, cluster):
    job.using("torch").write("train.py", PROGRAM_WITH_A_BAD_LABEL)
    assert cluster.shell(job, "torchrun --nproc-per-node 2 train.py >job.log 2>&1").returncode == 1


def horovod(job, cluster):
    job.using("horovod-gloo").example("train_horovod.py")


def horovod_with_node3_down(job, cluster):
    horovod(job, cluster)
    cluster.of(job).do("node3", "ip link set eth0 down")


def open_mpi(job, cluster):
    need_program("orterun")
    job.using("torch").example("train_mpi.py")


def launchchecks_own_python(job, cluster):
    """The job's torchrun is still found, but `python` is the one that has launchcheck."""
    four_gpus(job, cluster)
    job.env["PATH"] = f"{Path(LAUNCHCHECK).parent}:{job.env['PATH']}"


SCENES = {
    no_gpu: [
        "README.md#install-run-and-test",
        "first-run.md#check-a-job-and-start-it",
        "hosts.md#one-torchrun-on-each-host",
        "scripts.md#running-a-script",
    ],
    four_gpus: [
        "README.md#when-something-is-wrong",
        "first-run.md#check-without-starting-the-job",
        "first-run.md#see-where-each-rank-will-run",
        "stopped.md#read-the-report",
        "stopped.md#start-the-job-anyway",
        "stopped.md#report-a-false-alarm",
    ],
    two_gpus_on_each_host: [
        "slurm-jobs.md#add-it-to-the-script",
        "slurm-jobs.md#catch-mistakes-before-the-queue",
        "slurm-jobs.md#check-against-the-real-hardware-from-a-login-node",
        "slurm.md#try-the-node-check",
    ],
    a_gpu_off_the_bus: ["slurm.md#what-drains-a-node"],
    a_program_that_fails: ["stopped.md#the-check-passed-and-the-job-failed"],
    horovod: ["hosts.md#start-from-one-host"],
    horovod_with_node3_down: ["hosts.md#when-a-host-is-at-fault", "cluster.md#accepting-a-cluster"],
    open_mpi: ["hosts.md#put-launchcheck-inside-the-job"],
    launchchecks_own_python: ["reports.md#from-python"],
}


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.__name__)
def test_the_examples(job, request, scene):
    # The shared cluster has to stay whole, so the scene that breaks a host gets one of its own.
    cluster = request.getfixturevalue("hosts" if scene is horovod_with_node3_down else "cluster")
    scene(job, cluster)
    shutil.copytree(ROOT / "examples", job.folder / "examples")
    (job.folder / "bin").mkdir()
    (job.folder / "bin/launchcheck").symlink_to(LAUNCHCHECK)
    job.env["PATH"] += f":{job.folder}/bin"
    reader = Reader(job, cluster)
    for section in SCENES[scene]:
        for block in BLOCKS:
            if block.section == section and block.language != "sh":
                reader.follow(block)


def test_every_example_is_in_a_scene():
    listed = [line for block in BLOCKS if block.language == "sh" for line in block.text.splitlines()]
    assert {line.partition("#")[0].strip() for line in listed} <= NOT_RUN
    examples = [block for block in BLOCKS if block.language not in ("sh", "text")]  # text is a command's form
    assert all(block.file or block.language == "console" for block in examples)
    assert {block.section for block in examples} == {section for sections in SCENES.values() for section in sections}


@pytest.mark.parametrize(
    ("shown", "agrees"),
    [
        ("2 ranks\nwarning\npassed (9.9 s)\n", True),
        ("…\npassed (9.9 s)\n", True),
        ("2 …\nwarning\n…\n", True),
        ("2 ranks\npassed (9.9 s)\n", False),
        ("3 ranks\n…\n", False),
        ("", False),
    ],
)
def test_only_figures_and_marked_gaps_may_differ(shown, agrees):
    assert is_shown("2 ranks\nwarning\npassed (0.1 s)\n", shown) == agrees


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, wanted in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if wanted:
            headings = [match["heading"] for match in HEADING_OR_BLOCK.finditer(target.read_text())]
            assert wanted in map(anchor, filter(None, headings)), f"{name}#{wanted}"
