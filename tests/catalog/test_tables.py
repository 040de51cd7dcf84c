import pytest

from launchcheck.catalog import cuda
from launchcheck.catalog.codes import CODES
from launchcheck.catalog.gpus import capability_of
from launchcheck.catalog.signatures import SIGNATURES


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA A10", 86), ("NVIDIA A100-PCIE-40GB", 80), ("Tesla T4", 75), ("NVIDIA T400", None), ("Quadro RTX 6000", 75),
        ("NVIDIA RTX 6000 Ada Generation", 89), ("NVIDIA RTX 5000 Ada Generation", 89), ("NVIDIA GeForce RTX 5090", 120),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 120), ("Quadro RTX 4000", 75), ("NVIDIA GB300", 103),
        ("Tesla V100S-PCIE-32GB", 70), ("NVIDIA RTX A4500", 86), ("Graphics Device", None),
    ],
)  # fmt: skip
def test_capability_by_name(name, capability):
    assert capability_of(name) == capability


@pytest.mark.parametrize(
    ("target", "runs", "does_not"),
    [
        ("sm_80", [80, 86, 89], [75, 87, 90]),
        ("sm_86", [86, 89], [80]),
        ("compute_75", [75, 87, 120], [70]),
        ("sm_90a", [90], [100]),
        ("compute_90a", [90], [100]),
        ("compute_100f", [100, 103], [120]),
    ],
)
def test_which_code_runs_where(target, runs, does_not):
    assert [capability for capability in runs + does_not if cuda.runs_on(target, capability)] == runs


@pytest.mark.parametrize(
    ("driver", "built", "runs"),
    [
        ("535.54.03", "12.8", True),
        ("470.82", "12.1", False),
        ("418.43", "10.2", False),
        ("595.1", "10.2", True),
        ("450.80.02", "11.8", True),
    ],
)
def test_minor_version_compatibility(driver, built, runs):
    assert cuda.driver_runs(cuda.cuda_of_driver(driver), cuda.version(built)) == runs


def test_every_signature_has_an_explained_code():
    assert {signature.code for signature in SIGNATURES} <= set(CODES)
