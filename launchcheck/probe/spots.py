"""Reduces a Python stack to where the program stands, and says whether it may be waiting there for other ranks."""

import linecache
import os
import re
from typing import Any, Dict, List, Sequence, Tuple

from .journal import truncate

Frame = Tuple[str, int, str]  # the file, the line and the function

_ONLY_PASSES_ON = re.compile(r"launchcheck_probe|/torch/(_ops|_compile|_library/\w+|_dynamo/eval_frame)\.py")
_FRAMEWORK = re.compile(r"^<frozen|/lib(64)?/python[\d.]+t?/(?!\w+-packages)|/(torch|horovod|torchinductor_\w+)/")
_INSTALLED = re.compile(r"-packages/")
_COLLECTIVES = re.compile(r"/torch/distributed/distributed_c10d\.py|/horovod/(torch/mpi_ops|common/basics)\.py")
_NEVER_WAITS = re.compile(r"_|get_|is_|rank$|size$|local_|cross_|poll$")
_MAY_WAIT = re.compile(
    r"/torch/(autograd/(__init__|graph)|nn/parallel/distributed|cuda/(__init__|streams)"
    r"|distributed/(?!checkpoint|elastic|launch|run\.)\S+)\.py"
)
_WAITS_IN_C = re.compile(r"\.(wait|item|cpu|tolist|synchronize)\(")
_MOST_FRAMES = 6


def spot_of(frames: Sequence[Frame]) -> Dict[str, Any]:
    """`frames` has the innermost first. The result has the fields of the model's `Spot`."""
    frames = [frame for frame in frames if not _ONLY_PASSES_ON.search(frame[0])]
    outside = [frame for frame in frames if not _FRAMEWORK.search(frame[0])]
    own = [frame for frame in outside if not _INSTALLED.search(frame[0])] or outside or frames
    if not own:
        return {}
    below = frames[: frames.index(outside[0])] if outside else frames
    call, is_a_collective = _call_in(below, frames[0])
    return {
        "stack": [_place(frame) for frame in own[:_MOST_FRAMES]],
        "source": _source(own[0]),
        "inside": "" if frames[0] == own[0] else _place(frames[0], folders=2),
        "call": call,
        "is_a_collective": is_a_collective,
    }


def _call_in(framework: List[Frame], innermost: Frame) -> Tuple[str, bool]:
    names = [name for file, _, name in framework if _COLLECTIVES.search(file) and not _NEVER_WAITS.match(name)]
    if names:
        return names[-1], True
    if innermost[2] == "wait_tensor" or ".wait_tensor" in _source(innermost):  # DTensor's, also once compiled
        return "wait_tensor", True
    if _MAY_WAIT.search(innermost[0]):
        return ("backward" if "/autograd/" in innermost[0] else innermost[2]), False
    match = _WAITS_IN_C.search(_source(innermost))
    return (match.group(1) if match else ""), False


def _source(frame: Frame) -> str:
    return truncate(linecache.getline(frame[0], frame[1]).strip(), 200)


def _place(frame: Frame, folders: int = 0) -> str:
    file, line, function = frame
    name = "/".join(file.rpartition("-packages/")[2].split(os.sep)[-1 - folders :])
    return f"{name}:{line}" + ("" if function == "<module>" else f" in {function}")
