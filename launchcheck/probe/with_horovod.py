"""The job's own Horovod, under the job's own launcher."""

import inspect
import sys
from typing import Any, List

import torch

from .group import TensorGroup
from .journal import Journal, WrongValues
from .values import Contributions

_FEATURES = ("mpi", "gloo", "nccl", "cuda")


class Group(TensorGroup):
    def __init__(self, hvd: Any, device: Any, journal: Journal) -> None:
        self._hvd, self.device, self.journal, self.size = hvd, device, journal, hvd.size()

    def reduce_in_place(self, tensor: Any) -> None:
        self._hvd.allreduce_(tensor, name=f"launchcheck{tensor.numel()}", op=self._hvd.Sum)

    def gather(self, number: float) -> List[float]:
        self.journal.step()
        return [float(each) for each in self._hvd.allgather(torch.tensor([float(number)]), name="gather")]


def verify(hvd: Any, device: Any, journal: Journal, thorough: bool) -> None:
    journal.measure("starting_nccl", device.backend == "nccl" and getattr(hvd, "nccl_built", bool)() != 0)
    hvd.init()
    journal.measure(
        "horovod",
        {
            "version": getattr(sys.modules["horovod"], "__version__", "unknown"),
            "rank": hvd.rank(),
            "local_rank": hvd.local_rank(),
            "size": hvd.size(),
            "built_with": [name for name in _FEATURES if getattr(hvd, name + "_built", bool)()],
        },
    )
    _verify_ready_events(hvd, device, journal, rounds=200 if thorough else 25)
    _verify_optimizer_step(hvd, device, journal)


def _verify_ready_events(hvd: Any, device: Any, journal: Journal, rounds: int) -> None:
    """Horovod must wait for a tensor that is still being written. It fails to only at times, hence many rounds."""
    parts = Contributions(4_099, hvd.size())
    own = parts.of(hvd.rank()).to(device.torch_device)
    tensor = torch.zeros_like(own)
    for turn in range(rounds):
        journal.step()
        if turn > 0:  # the first round runs on an idle device: a fault there is a wrong sum, not a missed wait
            tensor.zero_()
            device.keep_busy()
        handle = hvd.allreduce_async(tensor.copy_(own), name="launchcheck", op=hvd.Sum)
        fault = parts.fault(hvd.synchronize(handle).cpu())
        if turn == 0:
            journal.measure("starting_nccl", False)
        if fault:
            out_of_order = turn > 0 and device.backend == "nccl"
            when = " while the device was busy" if out_of_order else ""
            raise WrongValues(
                f"Horovod's all-reduce{when}: {fault.message}", fault.suspects or [hvd.rank()], out_of_order
            )


def _plain_sgd() -> Any:
    """SGD with a learning rate of 1. torch.optim.SGD would import torch's compiler, which takes a second."""

    def step(optimizer: Any, closure: Any = None) -> None:
        for weight in optimizer.param_groups[0]["params"]:
            weight.data.sub_(weight.grad.data)

    base = torch.optim.Optimizer
    methods = {"__init__": lambda optimizer, weights: base.__init__(optimizer, weights, {}), "step": step}
    return type("Descent", (base,), dict(methods, add_param_group=inspect.unwrap(base.add_param_group)))


def _verify_optimizer_step(hvd: Any, device: Any, journal: Journal) -> None:
    journal.step()
    weight = torch.zeros(64, device=device.torch_device, requires_grad=True)
    optimizer = hvd.DistributedOptimizer(_plain_sgd()([weight]), named_parameters=[("weight", weight)])
    device.keep_busy()
    (weight * (hvd.rank() + 1)).sum().backward()
    optimizer.step()
    seen, expected = weight.detach().cpu(), -(hvd.size() + 1) / 2
    if not torch.allclose(seen, torch.full_like(seen, expected), rtol=1e-3):
        message = f"a DistributedOptimizer step moved a weight to {seen[0].item():g}, not to {expected:g}"
        raise WrongValues(message, [hvd.rank()])
