"""All-gather, reduce-scatter, all-to-all and send/receive, on real Gloo."""

import pytest

THREE = "torchrun --standalone --nproc_per_node 3 train.py"
GROUP = "import torch, torch.distributed as dist\ndist.init_process_group('gloo')\nx = torch.ones(3)\n"
# Each spoils what rank 1 sends, or what it receives.
SPOIL = """
    def spoiled(tensor):
        return tensor + (tensor.numel() > 100)

    def spoil(name, side):
        @instead_of("torch.distributed." + name, on_rank=1)
        def call(real, received, sent, **options):
            real(received, spoiled(sent) if side == "sent" else sent, **options)
            for each in received if isinstance(received, list) else [received]:
                each.copy_(spoiled(each) if side == "received" else each)

    def spoil_the_ring(side):
        @instead_of("torch.distributed.batch_isend_irecv", on_rank=1)
        def call(real, operations):
            send, receive = operations
            send.tensor = spoiled(send.tensor) if side == "sent" else send.tensor
            for request in real(operations):
                request.wait()
            receive.tensor.add_(side == "received")
            return []
"""


def test_they_are_timed_at_full_as_nccl_tests_counts(job):
    result = job.using("torch").check(THREE, "--level full", PYTHONWARNINGS="error::FutureWarning").passes()
    factors = {
        row["collective"]: round(row["busbw_gbps"] / row["algbw_gbps"], 3) for row in result.report["collectives"]
    }
    assert factors == {"allgather": 0.667, "reducescatter": 0.667, "alltoall": 0.667, "sendrecv": 1}
    assert {row["collective"] for row in result.report["bandwidth"]} == {"allreduce"}
    for row in result.report["collectives"] + result.report["bandwidth"]:
        assert row["shortest_us"] <= row["latency_us"] <= row["longest_us"]
        assert row["algbw_gbps"] == pytest.approx(row["bytes"] / row["latency_us"] / 1000)
    own_times = [each["seconds"] for each in result.report["speeds"]]
    assert [set(each) for each in own_times] == [{"allreduce", *factors}] * 3 and own_times[0] != own_times[1]


@pytest.mark.parametrize("side", ["sent", "received"])
@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("all_gather", "all-gather"),
        ("reduce_scatter_tensor", "reduce-scatter"),
        ("all_to_all_single", "all-to-all"),
        ("batch_isend_irecv", "send/receive"),
    ],
)
def test_a_wrong_value_is_named_with_its_rank(job, function, words, side):
    job.with_torchs_group()
    if function == "reduce_scatter_tensor":  # the older Gloo has none
        job.using("torch")
    job.plant(SPOIL).plant(f"spoil_the_ring({side!r})" if "isend" in function else f"spoil({function!r}, {side!r})")
    job.write("train.py", f"{GROUP}dist.{function}(x, x)")
    found = job.check(THREE).only("allreduce-wrong", "warning" if "isend" in function else "error")
    assert (found["ranks"], found["check"]) == ([1], "collectives") and words in found["message"]


def test_a_job_that_may_do_without_it_is_not_stopped(job):
    job.with_torchs_group().plant(SPOIL).plant("spoil('all_to_all_single', 'sent')")
    job.write(
        "train.py", f"{GROUP}dist.all_gather([x] * 3, x)\ndist.all_to_all_single(x, x, group=dist.new_group([0, 2]))"
    )
    result = job.check(THREE)
    assert "not seen to use all-to-all" in result.only("allreduce-wrong", "warning")["message"] and result.status == 0
    job.write("train.py", f"{GROUP}dist.all_reduce(x)")
    assert "none but the all-reduce" in job.check(THREE).passes().detail("collectives")


def test_what_an_old_torch_lacks_is_said(job):
    result = job.using("torch-1.5").check("python -m torch.distributed.launch --use_env --nproc_per_node 2 train.py")
    assert (
        result.passes().detail("collectives").startswith("all-gather; values verified; not reduce-scatter: this torch")
    )
    assert result.report["collectives"] == []


def test_a_stall_is_reported_and_does_not_pass_for_a_slow_link(job):
    job.with_torchs_group().plant("""
        calls = []

        @instead_of("torch.distributed.all_reduce", on_rank=1)
        def stall_once(real, tensor, **options):
            calls.append(tensor.numel())
            if calls[-1] == 2**14 and calls.count(2**14) == 3:
                time.sleep(2)
            return real(tensor, **options)
    """)
    result = job.check(THREE)
    found = result.only("low-bandwidth", "warning")
    assert found["hosts"] == [] and "the all-reduce stalled for" in found["message"]
    row = next(row for row in result.report["bandwidth"] if row["bytes"] == 2**16)
    assert row["stall_s"] > 1.5 and row["latency_us"] < row["longest_us"]
