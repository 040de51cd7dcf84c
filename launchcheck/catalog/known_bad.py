"""Version combinations that are known to fail."""

from typing import NamedTuple


class KnownBad(NamedTuple):
    torch: str  # a regular expression for the start of the version
    cuda: str  # likewise, for the CUDA that torch was built with
    certain_with: tuple[str, ...]  # importing one of these makes it an error, not a warning
    fault: str
    good: tuple[str, ...]  # nearest first
    source: str


KNOWN_BAD = (
    KnownBad(
        torch=r"1\.8\.[01]\b",
        cuda=r"11\.",
        certain_with=("MinkowskiEngine",),
        fault="Importing a CUDA extension breaks unrelated kernels: 'invalid device ordinal' from thrust, illegal "
        "addresses, and boolean masks that come back empty with no error.",
        good=("torch 1.9.0 with CUDA 11.1", "torch 1.8.1 with CUDA 10.2", "torch 1.7.1 with CUDA 11.x"),
        source="https://github.com/NVIDIA/MinkowskiEngine/issues/330, https://github.com/pytorch/pytorch/issues/54245",
    ),
)
