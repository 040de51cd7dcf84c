import gzip
import json
import os
import pickle
import re
import subprocess

import pytest

from launchcheck.catalog.codes import CODES
from launchcheck.catalog.signatures import SIGNATURES
from launchcheck.logs.scan import Scanner
from launchcheck.rules.logs.first_cause import explain

FAILED = """\
{0}gpu1:10:10 [0] NCCL INFO NET/Plugin : libnccl-net.so: cannot open shared object file
{1}Traceback (most recent call last):
{0} 40%|####      | 4/10\r 50%|#####     | 5/10
{1}  File "/work/train.py", line 41, in step
{0}Traceback (most recent call last):
{1}    loss = model(batch)
{0}RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer
{1}  File "/env/lib/python3.11/site-packages/torch/nn/functional.py", line 9, in linear
{1}\x1b[1;35mRuntimeError\x1b[0m: CUDA out of \x1b[1mmemory\x1b[0m. Tried to allocate 2.00 GiB
{0}Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8) ran for 600026 milliseconds before timing out.
"""
HOROVOD = FAILED.format("[1,0]<stderr>:", "[1,3]<stderr>:")


def explained(text, piece_bytes=10**9):
    content = text.encode()
    report = explain(
        list(Scanner().events("log", (content[at : at + piece_bytes] for at in range(0, len(content), piece_bytes))))
    )
    return report.verdict, list(report.findings)


@pytest.mark.parametrize(
    ("prefix", "host"),
    [
        ("[1,{}]<stderr>:", None),
        ("[{}]<stdout>:", None),
        ("[rank{}]: ", None),
        ("[default{}]:", None),
        (" {}: ", None),
        ("[{}] ", None),
        ("gpu{0}: [rank{0}]: ", "gpu3"),
    ],
)
def test_the_rank_host_and_line_under_each_launchers_prefix(job, prefix, host):
    job.write("log", FAILED.format(prefix.format(0), prefix.format(3)))
    result = job.run("explain --json log")
    found = result.only("gpu-out-of-memory")
    assert (found["ranks"], found["hosts"], result.report["plan"]) == ([3], [host] * bool(host), None)
    assert "log, line 9:" in found["message"] and 'File "/work/train.py", line 41' in found["message"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(" ", "\xa0").encode(),
        lambda text: text.encode("utf-16-be"),
        lambda text: gzip.compress(text.encode("utf-16-le")),
        lambda text: gzip.compress(text.encode() + b"x" * 10**6)[:-20],
        lambda text: b"\xff\x00\xfe" + text.encode(),
    ],
)
def test_a_log_as_people_save_it_and_on_stdin(job, save):
    done = subprocess.run(job.command("explain -"), input=save(HOROVOD), capture_output=True)
    assert (done.returncode, b"error[gpu-out-of-memory]" in done.stdout, b"(rank 3)" in done.stdout) == (1, True, True)


@pytest.mark.parametrize("piece_bytes", [997, 32768, 70001])
def test_pieces_may_end_anywhere(piece_bytes):
    plain = re.sub(r"\x1b[^m]*m", "", HOROVOD)
    [found] = explained("step\n" * 40000 + plain + "done\n" * 30000, piece_bytes)[1]
    assert "line 40009:" in found.message and "line 41" in found.message


def test_one_endless_line_and_a_flood():
    assert (
        explained("x" * 3_000_000 + " CUDA error: invalid device ordinal " + "y" * 3_000_000, 2**20)[1][0].code
        == "device-ordinal-out-of-range"
    )
    flood = "ValueError: logged and survived\n" * 5000
    assert (
        explained(flood + "RuntimeError: CUDA error: device-side assert triggered")[1][0].code == "device-side-assert"
    )


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ("Found 0 tasks\nRuntimeError: CUDA error: invalid device ordinal", "device-ordinal-out-of-range", ""),
        (
            "A100 with CUDA capability sm_80 is not compatible with the current PyTorch installation.",
            "arch-unsupported",
            "",
        ),
        ("importing the extension\nIllegal instruction\n", "cpu-instruction-unsupported", ""),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", "illegal-memory-access", "2³¹ elements"),
        (
            "RuntimeError: \"nll_loss_forward_reduce_cuda_kernel_2d_index\" not implemented for 'Float'",
            "dtype-mismatch",
            "",
        ),
        (
            "[1,1]<stderr>:  what():  CUDA error: device not ready (Ready at horovod/torch/ready_event.cc:92)",
            "event-sync-failed",
            "rank 1",
        ),
        (
            "RuntimeError: radix_sort: failed on 1st step: cudaErrorInvalidDevice: invalid device ordinal",
            "known-bad-versions",
            "no index is wrong",
        ),
        ("srun: error: Node failure on gpu7\n*** JOB 4 ON gpu1 CANCELLED DUE TO NODE FAILURE", "host-lost", "(gpu7)"),
        ("train.py: error: unrecognized arguments: --epochs 3", "bad-argument", ""),
        ("OSError: [Errno 28] No space left on device", "disk-full", ""),
        ("slurmstepd: error: *** JOB 4 ON gpu1 CANCELLED DUE TO TIME LIMIT ***", "time-limit", ""),
        ("srun: error: gpu4: task 7: Out Of Memory", "host-out-of-memory", "rank 7 on gpu4"),
        ("RuntimeError: No CUDA GPUs are available\nError 802: system not yet initialized", "fabric-manager-down", ""),
        ("WARNING: ImportError: no apex, falling back\nRuntimeError: CUDA out of memory.", "gpu-out-of-memory", ""),
    ],
)
def test_first_causes(text, code, said):
    verdict, [first, *_] = explained(text)
    assert (verdict, first.code) == ("fail", code) and said in first.message


def test_an_unknown_failure_comes_before_the_timeouts_that_it_caused(job):
    job.write("rank0.log", "[Rank 0] Watchdog caught collective operation timeout")
    job.write(
        "rank1.log",
        'Traceback (most recent call last):\n  File "train.py", line 3, in f\n    g()\nOddity: it is Tuesday',
    )
    for logs in ("rank0.log rank1.log", "rank1.log rank0.log"):
        result = job.run(f"explain {logs}")
        assert (
            result.status,
            "unknown" in result.stdout,
            "line 3, in f" in result.stdout,
            "Tuesday" in result.stdout,
        ) == (3, True, True, True)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "gpu1:1:1 [0] NCCL INFO NET/IB : No device found.\ngpu1:1:1 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]",
        "[W socket.cpp:426] [c10d] The server socket cannot be initialized on [::]:29500 (errno: 97 - Address family not supported by protocol).",
        'Exception ignored in: <function X.__del__>\nTraceback (most recent call last):\n  File "x.py", line 1, in __del__\nImportError: sys.meta_path is None',
        "Validation Error: 0.12\nepoch 3 error: 0.1",
    ],
)
def test_healthy_logs(text):
    assert explained(text) == ("pass", [])


def test_files_that_cannot_be_read(job):
    (job.folder / "bad.gz").write_bytes(b"\x1f\x8b" + b"not gzip" * 9)
    assert [job.run(f"explain {name}").status for name in ("absent", ".", "bad.gz", "")] == [2] * 4


def test_every_signature_has_a_code():
    assert {signature.code for signature in SIGNATURES} <= set(CODES)


def test_a_rank_that_left_is_named_and_not_the_one_that_missed_it():
    verdict, [found] = explained(
        "[rank0]: RuntimeError: Connection closed by peer\nE1225 api.py:869] failed (exitcode: 1) local_rank: 1 (pid: 7)\n"
        "Root Cause (first observed failure):\n  host      : gpu2\n  rank      : 9 (local_rank: 1)\n"
    )
    assert (verdict, found.ranks, found.hosts) == ("inconclusive", (9,), ("gpu2",))


def test_a_job_that_recovered():
    assert explained("WARNING: CUDA out of memory; retrying with batch size 32\ndone")[0] == "warn"


STEPS = "".join(f"step {number} loss 0.{number}\n" for number in range(9))
UNCAUGHT = (
    'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nRuntimeError: CUDA out of memory.\n'
)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("RuntimeError: CUDA out of memory.\n" + STEPS, "warn"),
        ("ValueError: a bad row\nTraining completed.", "pass"),
        (STEPS + "W1226 11:47:03.1 9 x.py:1] The node has failed to shutdown the rendezvous: RendezvousConnectionError.", "warn"),
        (UNCAUGHT + "Worker group FAILED. 2/3 attempts left; will restart worker group\n" + STEPS, "warn"),
        (UNCAUGHT + STEPS + "training done", "fail"),
        (STEPS + "RuntimeError: CUDA out of memory.", "fail"),
        (STEPS + "gpu1:1:1 [0] x.cc:1 NCCL WARN something new", "inconclusive"),
        (STEPS + "ERROR: the data set has no such split", "inconclusive"),
        (UNCAUGHT.replace("RuntimeError: CUDA out of memory.", "KeyboardInterrupt"), "inconclusive"),
        (UNCAUGHT + "{'train_runtime': 4.1}", "warn"),
        (UNCAUGHT + STEPS + UNCAUGHT.replace("CUDA out of memory", "an odd one"), "inconclusive"),
        ("job.sh: line 1: module: command not found\n" + STEPS, "pass"),
        ("ERROR: one row was dropped\n" + STEPS, "pass"),
    ],
)  # fmt: skip
def test_how_the_log_ends(text, verdict):
    assert explained(text)[0] == verdict


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("DistBackendError: NCCL error in: x.cpp:1\nncclInternalError: Internal check failed.\nLast error:\nAn odd one", "An odd one"),
        ("E1225 api.py:869] failed (exitcode: -11) local_rank: 1 (pid: 7)", "SIGSEGV"),
        ("srun: error: gpu1: task 0: Exited with exit code 136", "SIGFPE"),
    ],
)  # fmt: skip
def test_what_is_said_of_an_unknown_failure(text, said):
    verdict, [found] = explained(text)
    assert verdict == "inconclusive" and said in found.message


def timed_out(rank, call="ALLREDUCE"):
    return f"[rank{rank}]:[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType={call}, NumelIn=4)\n"


def dumped(rank, begun):
    return f"[rank{rank}]:[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Last enqueued NCCL work: {begun}, last completed NCCL work: 7.\n"


def stood(rank, line):
    return f'[rank{rank}]:   File "train.py", line {line}, in f\n[rank{rank}]: RuntimeError: Timed out waiting 9ms for recv\n'


@pytest.mark.parametrize(
    ("text", "code", "ranks"),
    [
        (timed_out(0) + dumped(0, 8) + dumped(1, 7), "rank-stuck", (1,)),
        (timed_out(0) + timed_out(1, "BROADCAST") + timed_out(2), "collective-mismatch", (1,)),
        (stood(0, 5) + stood(1, 5) + stood(2, 9), "collective-mismatch", (2,)),
        (timed_out(0) + timed_out(2) + timed_out(3), "collective-timeout", (1,)),
        (timed_out(0) + timed_out(1) + dumped(0, 8) + dumped(1, 8), "collective-timeout", (0, 1)),
    ],
)
def test_the_rank_that_the_others_waited_for(text, code, ranks):
    assert [(found.code, found.ranks) for found in explained(text)[1]] == [(code, ranks)]


@pytest.mark.parametrize(
    ("text", "said", "unsaid"),
    [
        ("RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 9ms for recv", "--watch", "NCCL"),
        ("srun: error: Unable to create step for job 4: More processors requested than permitted", "Slurm", "mpirun"),
        ('  File "/env/bin/torchrun", line 8\nDistNetworkError: address already in use\nsrun: error: gpu1: tasks 1-7: Exited', "--ntasks-per-node=1", "another port"),
    ],
)  # fmt: skip
def test_the_fix_fits_the_job(text, said, unsaid):
    fix = explained(text)[1][0].fix
    assert said in fix and unsaid not in fix


def test_launchchecks_own_report(job):
    job.with_gpus(2).write(
        "log",
        job.run("torchrun --nproc-per-node 4 train.py", PATH=f"{job.write('bin/torchrun', '', True).parent}").stderr,
    )
    assert "--nproc-per-node 2" in job.run("explain --json log").only("device-ordinal-out-of-range")["fix"]
    assert explained("warning[bad-argument]: it may\n  | error: unrecognized arguments: -x\n\nStarting the job.") == (
        "pass",
        [],
    )


def test_flight_recorder_dumps(job):
    frames = [{"filename": "train.py", "line": 7, "name": "step"}]
    entries = [
        {"process_group": ("0", "default_pg"), "collective_seq_id": number, "profiling_name": "nccl:all_reduce", "retired": number < 6, "frames": frames}
        for number in range(1, 7)
    ]  # fmt: skip
    (job.folder / "trace_0").write_bytes(pickle.dumps({"entries": entries}, 2))
    job.write("trace_1.json", json.dumps({"entries": entries[:5]}))
    found = job.run("explain --json trace_0 trace_1.json").only("rank-stuck")
    assert found["ranks"] == [1] and "line 7" in found["message"]
    (job.folder / "trace_2").write_bytes(pickle.dumps({"entries": os.getcwd}, 2))
    result = job.run("explain trace_2")
    assert (result.status, "plain values" in result.stderr) == (2, True)
