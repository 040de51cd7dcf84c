"""Whatever a parser is given, it answers or refuses by name. scripts/fuzz runs these with many more inputs."""

import contextlib
import json
import struct
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launchcheck import InputError
from launchcheck.agent.host.binaries import read_library
from launchcheck.analysis.visibility import visible_gpus
from launchcheck.inventory.nvidia_smi import read_xml
from launchcheck.logs.scan import Scanner
from launchcheck.model.enums import Level
from launchcheck.model.evidence import Evidence, Request
from launchcheck.model.program import Program
from launchcheck.model.secrets import without_secrets
from launchcheck.model.words import host_ranges
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context
from launchcheck.plan.slurm.allocation import expand_hosts
from launchcheck.program.reader import read_program
from launchcheck.report.formats import format_for
from launchcheck.rules.judge import judge
from launchcheck.rules.logs.first_cause import explain
from launchcheck.store.saved import load_evidence
from tests.support.evidence import node
from tests.support.gpus import smi_xml
from tests.support.needs import ROOT

LAUNCHERS = [
    "horovodrun",
    "torchrun",
    "mpirun",
    "mpiexec",
    "srun",
    "deepspeed",
    "accelerate launch",
    "python",
    "env",
    "bash -c",
    "sbatch --wrap",
]
WORDS = [
    "-np",
    "-n",
    "-N",
    "-H",
    "-x",
    "-p",
    "-m",
    "-c",
    "--",
    ":",
    "--hostfile",
    "--nproc-per-node",
    "--nnodes",
    "--node-rank",
    "--master-addr",
    "--master_port",
    "--rdzv-endpoint",
    "--mca",
    "plm_rsh_args",
    "--map-by",
    "--gres",
    "--gpus-per-task",
    "--nodelist",
    "--include",
    "--num_gpus",
    "--num_processes",
    "--gloo",
    "-genv",
    "-ppn",
    "-hosts",
    "0",
    "1",
    "2",
    "-1",
    "99999999999",
    "a:1,b:2",
    "a,b",
    "a[1-3]",
    "gpu:2",
    "1:2",
    "A=1",
    "ppr:2:node",
    "python",
    "torchrun",
    "srun",
    "train.py",
    "$X",
    "$(x)",
    "'",
    "-oProxyCommand=x",
]
SLURM = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "node[1-2]", "SLURM_TASKS_PER_NODE": "2(x2)"}
PIECES = ["x = 5", "x = f(x)", "x, *y = 1, 2", "del x", "m.cuda(x)", "m.to(f'cuda:{x:3}')", "open(x)", "open()", "torch.device()", "return x",
    "p = argparse.ArgumentParser()", "p.add_argument(x)", "p.add_argument('--a', nargs=x, action=x)", "p.add_argument('a', default=x)",
    "x = p.parse_args()", "x.a = x", "x = x.a", "x = [x] + x", "x = x[x]", "x = os.environ[x]", "os.environ[x] = x", "x = -x", "f(*x, **x)",
    "x = 'CUDA_VISIBLE_DEVICES'", "x = sys.argv[x]", "x = Path(x)", "x.open(x)", "x = x.split(x)", "x = x or f", "torch.multiprocessing.spawn(f, args=x)",
    "L.Trainer(devices=x, num_nodes=x)", "torch.distributed.init_process_group()", "glob.glob(x)", "x = (x := 1)", "x = os.path.abspath()", "x = '\\ud800'"]  # fmt: skip
OPENERS = ["if x:", "def f(x=x, *, y=1):", "class f:", "for x in x:", "with x as x:", "while x:", "if 1:"]
_SCANNER_INPUT = [
    "Traceback (most recent call last):",
    '  File "a.py", line 1',
    "ValueError: x",
    "CUDA out of memory",
    "[1,9]<stderr>:",
    "\n",
    "\r",
    "Killed",
    "7: ",
    "rank : 1 (local_rank",
    "Socket Timeout",
]


@st.composite
def damaged(draw, content):
    """`content` cut short, or with some stretches replaced."""
    content = bytearray(content)
    for _ in range(draw(st.integers(0, 4))):
        at = draw(st.integers(0, len(content)))
        content[at : at + draw(st.integers(0, 8))] = draw(
            st.binary(max_size=8) | st.sampled_from([b"-1", b"1e999", b"N/A", b"\xff" * 8])
        )
    return bytes(content[: draw(st.sampled_from([len(content)] * 3 + [len(content) // 2]))])


@contextlib.contextmanager
def file_with(content):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        yield file.name


def render_all(evidence):
    report = judge(without_secrets(evidence, {}))
    assert report.verdict in ("pass", "warn", "fail", "inconclusive")
    assert all(format_for("x" + extension)(report) for extension in (".json", ".txt", ".md", ".html", ".prom"))


@given(
    st.sampled_from(LAUNCHERS),
    st.lists(st.sampled_from(WORDS) | st.text(max_size=6).filter(lambda word: "\0" not in word), max_size=9),
    st.booleans(),
)
def test_commands(launcher, words, in_allocation):
    host = node(2)
    with contextlib.suppress(InputError):
        plan = make_plan(
            [*launcher.split(), *words],
            Context({"PATH": "", **(SLURM if in_allocation else {})}, "/nowhere", host, lambda _: 2),
        )
        assert (
            not plan.remote or plan.remote.kind != "ssh" or not any(name.startswith("-") for name in plan.other_hosts)
        )
        if len(plan.ranks) < 100:
            render_all(Evidence(plan, (host,), Request(Level.PLAN)))


@given(st.text("ab01-,[] 9", max_size=14))
def test_host_lists(text):
    with contextlib.suppress(InputError):
        assert all("[" not in host and "," not in host for host in expand_hosts(text))


@given(st.sets(st.integers(0, 20), min_size=4))
def test_folded_hosts_unfold_to_themselves(numbers):
    hosts = [f"gpu{number:02}" for number in sorted(numbers)]
    assert expand_hosts(host_ranges(hosts)) == hosts


@given(
    st.lists(
        st.sampled_from(["0", "1", "7", "-1", ",", " ", "+", "GPU-", "MIG-", "00", "9" * 30]) | st.text(max_size=2),
        max_size=8,
    )
)
def test_visible_devices(parts):
    host = node(4)
    gpus = visible_gpus(host, "".join(parts)).gpus
    assert len(set(gpus)) == len(gpus) and set(gpus) <= set(host.gpus)


def elf_with_a_fatbin():
    entry = struct.pack("<HHIQ8xHHI8xQ16x", 2, 0x101, 64, 0, 0, 0, 80, 0)
    fatbin, names = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry, b"\0.nv_fatbin\0"
    sections = struct.pack("<I20xQQ24x", 0, 64, len(names)) + struct.pack("<I20xQQ24x", 1, 64 + len(names), len(fatbin))
    return (
        struct.pack("<6s34xQ10xHHH", b"\x7fELF\x02\x01", 64 + len(names) + len(fatbin), 64, 2, 0)
        + names
        + fatbin
        + sections
    )


@given(damaged(elf_with_a_fatbin()))
def test_fatbins(content):
    with file_with(content) as path:
        library = read_library(path, scan_code=True)
    assert content != elf_with_a_fatbin() or library.gpu_code[0].targets == ("sm_80",)


@given(
    damaged(
        smi_xml(
            2, inside="<ecc_errors><volatile><dram_uncorrectable>0</dram_uncorrectable></volatile></ecc_errors>"
        ).encode()
    )
)
def test_xml(content):
    with contextlib.suppress(InputError):
        assert read_xml(content.decode(errors="replace"), "x.xml", "node1").host == "node1"


@given(st.lists(st.sampled_from(_SCANNER_INPUT).map(str.encode) | st.binary(max_size=5), max_size=12))
def test_logs(parts):
    report = explain(list(Scanner().events("log", parts)))
    verdict, findings = report.verdict, report.findings
    assert (verdict == "pass") == (not findings)


@given(
    st.lists(st.tuples(st.sampled_from(OPENERS), st.lists(st.sampled_from(PIECES), min_size=1, max_size=5)), max_size=5)
)
def test_programs(blocks):
    source = "import argparse, glob, os, sys, torch, lightning as L\nfrom pathlib import Path\n"
    source += "".join(f"{opener}\n" + "".join(f" {line}\n" for line in lines) for opener, lines in blocks)
    plan = make_plan(["torchrun", "--nproc-per-node", "2", "x.py"], Context({}, "/nowhere", node(2), lambda _: 2))
    code = Program("code", source, ("python",), "/nowhere", arguments=("--a", "1"))
    program = read_program(replace(plan, program=code), {}, "/nowhere")
    assert program.source_read
    render_all(Evidence(replace(plan, program=program), (node(2),), Request(Level.PLAN)))


@given(st.data())
def test_saved_reports(data):
    document = holder = json.loads((ROOT / "tests/stored/report-four-hosts.json").read_text())
    key = "evidence"
    while isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 5)):
        holder = holder[key]
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
    holder[key] = data.draw(st.sampled_from([None, [], {}, "", "x", 0, -1, 10**9, 0.0, True]))
    with file_with(json.dumps(document).encode()) as path, contextlib.suppress(InputError):
        render_all(load_evidence(path))


@pytest.mark.parametrize(
    ("words", "content", "said"),
    [
        ("report", "[" * 10**6, "nested too deeply"),
        ("report", '{"schema": 1, "evidence": {"plan"', "not a JSON report"),
        ("report", '{"schema": 2}', "upgrade it"),
        ("plan python --inventory", "<nvidia_smi_log>" + "<a>" * 10**5, "file"),
        ("plan python --inventory", '<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><nvidia_smi_log>&c;', "file"),
        ("plan python --config", "a = " + "[" * 10**5, "file"),
        ("plan python --config", "#" * 2**21, "larger than 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_truncated_huge_and_nested_files_are_refused(job, words, content, said):
    job.write("file", content)
    command, *rest = words.split()
    result = job.run([command, *rest[1:], "file", *rest[:1]])
    assert (result.status, said in result.stderr, result.stderr.count("\n")) == (2, True, 1), result.stderr
