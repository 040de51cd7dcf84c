from dataclasses import replace

import pytest

from launchcheck.catalog.known_bad import KNOWN_BAD
from launchcheck.model.measurements import Package, Runtime, TorchBuild
from launchcheck.model.node import FabricPort
from launchcheck.model.program import Import, TorchGroup
from launchcheck.rules.judge import judge
from tests.support.evidence import evidence, gpu, node, rank_at, trial

COMMAND = "torchrun --nproc-per-node 2 train.py"
ONE_RANK = "torchrun --nproc-per-node 1 train.py"
TWO_HOSTS = "torchrun --nnodes 2 --node-rank 0 --master-addr node1 --nproc-per-node 2 train.py"
STANDALONE = "torchrun --standalone --nproc-per-node 2 train.py"
TRAINER = f"{COMMAND} --deepspeed zero3.json --gradient_accumulation_steps"
INFINIBAND = (FabricPort("mlx5_0:1", "InfiniBand", True, 400),)


def host_with(name, capability, **changes):
    return node([gpu(index, name=f"NVIDIA {name}", capability=capability) for index in range(2)], **changes)


def stack(
    command=COMMAND, host=None, env=None, torch="2.5.1", cuda="12.4", nccl="2.21.5", python="3.11.9", loaded_nccl=None,
    built_on_site=False, probed=False, **packages,
):  # fmt: skip
    """A job that imports torch and these packages, after an inspection or, if `probed`, a trial that passed."""
    measured = {
        "python": python,
        "torch": TorchBuild(torch, cuda, nccl=nccl, targets=("sm_80", "sm_90", "sm_120")),
        "packages": tuple(Package(name, True, version, built_on_site) for name, version in packages.items()),
        "runtimes": (Runtime("nccl", "/lib/libnccl.so.2", loaded_nccl),) if loaded_nccl else (),
    }
    ranks = [rank_at(number, **measured) for number in range(2)]
    ran = trial(*ranks) if probed else trial(ranks[0], purpose="inspect")
    imports = ("torch", "torch.distributed", *packages)
    return evidence(command, host or node(2), env, imports, trials=[ran], level="quick" if probed else "static")


def known_bad(known):
    return [finding for finding in judge(known).findings if finding.code == "known-bad-versions"]


def with_program(known, **changes):
    return replace(known, plan=replace(known.plan, program=replace(known.plan.program, **changes)))


RTX_5090 = {"host": host_with("GeForce RTX 5090", 120), "nccl": "2.26.2"}

# The headline, the stack that has the fault, and changes of which each makes it healthy.
ROWS = [
    (
        "torch 1.8.1+cu111 with CUDA 11.1 is known to fail",
        {"torch": "1.8.1+cu111", "cuda": "11.1"},
        [{"torch": "1.8.2"}, {"torch": "1.8.0a0+52ea372"}, {"cuda": "10.2"}, {"cuda": None}, {"host": node()}],
    ),
    (
        "NCCL 2.25.1 is known to fail on NVIDIA GeForce RTX 5090",
        RTX_5090 | {"nccl": "2.25.1"},
        [{"nccl": "2.27.3"}, {"host": host_with("B200", 100)}, {"command": ONE_RANK}, {"probed": True}],
    ),
    (
        "NCCL 2.26.2 is known to fail on NVIDIA GeForce RTX 5090",
        RTX_5090,
        [{"loaded_nccl": "2.26.5"}, {"nccl": None}, {"host": node(2)}, {"command": ONE_RANK}, {"probed": True}],
    ),
    (
        "NCCL 2.18.1 is known to fail on NVIDIA H100 80GB HBM3",
        {"command": TWO_HOSTS, "host": host_with("H100 80GB HBM3", 90, fabrics=INFINIBAND), "nccl": "2.18.1"},
        [
            {"nccl": "2.18.3"},
            {"command": COMMAND},
            {"host": node(2, fabrics=INFINIBAND)},
            {"host": host_with("H100 80GB HBM3", 90)},
            {"env": {"NCCL_PROTO": "^LL128"}},
            {"env": {"NCCL_PROTO": "simple"}},
            {"env": {"NCCL_IB_PCI_RELAXED_ORDERING": "0"}},
        ],
    ),
    (
        "driver 545.29.06 is known to fail on NVIDIA GeForce RTX 3090",
        {"host": host_with("GeForce RTX 3090", 86, driver="545.29.06")},
        [
            {"host": host_with("GeForce RTX 3090", 86, driver="535.154.05")},
            {"host": node(2, driver="545.29.06")},
            {"env": {"NCCL_P2P_DISABLE": "1"}},
            {"command": ONE_RANK},
            {"probed": True},
        ],
    ),
    (
        "torch 2.3.0+cu121 with CUDA 12.1 is known to fail on NVIDIA H20",
        {"host": host_with("H20", 90), "torch": "2.3.0+cu121", "cuda": "12.1", "probed": True},
        [{"cuda": "12.4"}, {"cuda": "11.8"}, {"host": host_with("H200", 90)}],
    ),
    (
        "torch 2.2.1 with Python 3.12.2 is known to fail",
        {"command": STANDALONE, "torch": "2.2.1", "python": "3.12.2", "probed": True},
        [{"torch": "2.4.0"}, {"python": "3.11.9"}, {"command": COMMAND}, {"command": "python train.py --standalone"}],
    ),
    (
        "torch 2.2.2 with numpy 2.0.0 is known to fail",
        {"torch": "2.2.2", "numpy": "2.0.0", "host": node(), "probed": True},
        [{"torch": "2.3.0"}, {"torch": "2.10.0"}, {"numpy": "1.26.4"}, {"numpy": None}],
    ),
    (
        "deepspeed 0.14.3 with torch 2.4.0 is known to fail",
        {"deepspeed": "0.14.3", "torch": "2.4.0"},
        [{"deepspeed": "0.14.4"}, {"torch": "2.3.1"}, {"built_on_site": True}],
    ),
    (
        "deepspeed 0.14.3 with numpy 2.0.0 is known to fail",
        {"deepspeed": "0.14.3", "numpy": "2.0.0", "torch": "2.3.1"},
        [{"deepspeed": "0.14.4"}, {"numpy": "1.26.4"}, {"built_on_site": True}],
    ),
    (
        "deepspeed 0.15.4 with torch 2.6.0 is known to fail",
        {"command": f"{COMMAND} --resume_from_checkpoint out/500", "deepspeed": "0.15.4", "torch": "2.6.0"},
        [
            {"deepspeed": "0.16.0"},
            {"torch": "2.5.1"},
            {"command": COMMAND},
            {"command": f"{COMMAND} --resume_from_checkpoint False"},
            {"env": {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}},
        ],
    ),
    (
        "deepspeed 0.16.0 with transformers 4.46.1 and accelerate 1.0.1 is known to fail",
        {"command": f"{TRAINER} 16", "deepspeed": "0.16.0", "transformers": "4.46.1", "accelerate": "1.0.1"},
        [{"deepspeed": "0.15.4"}, {"transformers": "4.47.1"}, {"accelerate": "1.10.1"}, {"command": f"{TRAINER} 1"}],
    ),
]


@pytest.mark.parametrize(("headline", "faulty", "cures"), ROWS, ids=[headline for headline, _, _ in ROWS])
def test_a_fault_and_its_healthy_twins(headline, faulty, cures):
    (finding,) = known_bad(stack(**faulty))
    assert (finding.message.splitlines()[0], finding.severity, finding.basis) == (headline, "warning", "inferred")
    assert [cure for cure in cures if known_bad(stack(**faulty | cure))] == []


def test_every_row_is_tested_and_names_its_source_and_cure():
    faults = [known_bad(stack(**faulty))[0].message.splitlines()[1] for _, faulty, _ in ROWS]
    assert faults == [row.fault for row in KNOWN_BAD]
    assert all(row.fixes and row.source.startswith("https://") for row in KNOWN_BAD)


def test_only_a_row_with_a_gpu_has_conditions_on_the_host():
    for row in KNOWN_BAD:
        if row.peers or any(each.name == "driver" for each in row.versions):
            assert row.gpu_name or row.capability


def test_the_whole_text_of_a_finding():
    (finding,) = known_bad(stack(torch="1.8.0", cuda="11.1", MinkowskiEngine="0.5.4"))
    assert finding.severity == "error"
    assert finding.message.splitlines() == [
        "torch 1.8.0 with CUDA 11.1 is known to fail",
        "Importing a CUDA extension breaks unrelated kernels: 'invalid device ordinal' from thrust, illegal "
        "addresses, and boolean masks that come back empty with no error.",
        "Source: https://github.com/NVIDIA/MinkowskiEngine/issues/330, https://github.com/pytorch/pytorch/issues/54245",
    ]
    assert finding.fix.splitlines() == [
        "use torch 1.9.0 with CUDA 11.1",
        "use torch 1.8.1 with CUDA 10.2",
        "use torch 1.7.1 with CUDA 11.x",
    ]


def test_a_failed_all_reduce_keeps_the_warning_and_names_the_host():
    inspected = stack(**RTX_5090)
    stuck = trial(rank_at(0, "allreduce"), rank_at(1, "allreduce"), timed_out=True)
    (finding,) = known_bad(replace(inspected, trials=(*inspected.trials, stuck)))
    assert (finding.severity, finding.hosts) == ("warning", ("node1",))


def test_a_layout_that_passed_earlier_in_the_script_is_not_doubted():
    known = stack(**RTX_5090)
    assert known_bad(replace(known, request=replace(known.request, passed_before=True))) == []


@pytest.mark.parametrize(
    "changes",
    [{"group": TorchGroup("gloo", "train.py:2")}, {"group": None, "makes_no_group": True}, {"stays_on_cpu": True}],
)
def test_nccl_does_not_matter_to_a_job_without_it(changes):
    assert known_bad(with_program(stack(**RTX_5090), **changes)) == []


def test_a_package_that_may_never_be_imported_does_not_count():
    imports = (Import("torch", certain=True), Import("deepspeed", certain=False))
    assert known_bad(with_program(stack(deepspeed="0.14.3"), imports=imports)) == []


def test_the_rendezvous_may_be_named_in_place_of_standalone():
    command = "python -m torch.distributed.run --rdzv_backend=c10d --nproc-per-node 2 train.py"
    assert known_bad(stack(command, torch="2.3.0", python="3.12.3"))
