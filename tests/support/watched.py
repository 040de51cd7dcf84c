"""Training loops that go wrong on rank 1, for torch.distributed and for Horovod."""

from typing import NamedTuple


class Fault(NamedTuple):
    code: str
    line: str  # that the report must name


FAULTS = {
    "loader": Fault("rank-stuck", "time.sleep(999)"),
    "pause": Fault("rank-stuck", "time.sleep(9)"),
    "skip": Fault("collective-mismatch", "# the last collective"),
    "stopped": Fault("rank-stuck", "signal.SIGSTOP"),
    "slow": Fault("slow-rank", "time.sleep(0.5)"),
    "raises": Fault("index-out-of-range", "torch.zeros(2)[5]"),
}
_TORCH = """
for name, slurms in (("RANK", "SLURM_PROCID"), ("WORLD_SIZE", "SLURM_NTASKS")):
    os.environ.setdefault(name, os.environ.get(slurms, ""))
os.environ.setdefault("MASTER_ADDR", "node1"), os.environ.setdefault("MASTER_PORT", "29412")
import torch.distributed as group
group.init_process_group("gloo")
rank, total = group.get_rank(), group.all_reduce
model = torch.nn.parallel.DistributedDataParallel(model)
"""
_HOROVOD = """
import horovod.torch as group
group.init()
rank, total = group.rank(), group.allreduce
optimizer = group.DistributedOptimizer(optimizer, model.named_parameters())
"""
_LOOP = """
import os, signal, time, torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
{start}
def planted(fault):
    if (fault, rank) == ({fault!r}, 1):
        return open("planted", "w").write(str(os.getpid()))

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 28
    def __getitem__(self, index):
        if index == 4 and planted("loader"):
            time.sleep(999)
        if index == 4 and planted("pause"):
            time.sleep(9)
        if index == 4 and planted("stopped"):
            time.sleep(2), os.kill(os.getpid(), signal.SIGSTOP)
        if index == 4 and planted("raises"):
            torch.zeros(2)[5]
        if planted("slow"):
            time.sleep(0.5)
        return torch.ones(2)

for batch in torch.utils.data.DataLoader(Rows()):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
if not planted("skip"):
    total(torch.ones(1))
group.barrier()  # the last collective
"""
HEALTHY = """
import os, random, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, size, tensor = dist.get_rank(), dist.get_world_size(), torch.ones(8)

def save_checkpoint():
    time.sleep(5)

for step in range(12):
    time.sleep(random.uniform(0, 0.15))
    if rank > 0:
        dist.recv(tensor, rank - 1)
    if rank < size - 1:
        dist.send(tensor, rank + 1)
    dist.all_reduce(tensor)
    if step == 3:
        time.sleep(4)  # all pause
    if step == 7:
        if rank == 0:
            save_checkpoint()
        dist.barrier()
print("done")
dist.destroy_process_group()  # a Gloo thread that still holds a tensor as Python exits aborts the process
"""


def write_program(job, command, fault):
    job.using("horovod-gloo")
    job.write("train.py", _LOOP.format(start=_HOROVOD if "horovodrun" in command else _TORCH, fault=fault))
    return job


def line_of(job, fault):
    lines = (job.folder / "train.py").read_text().splitlines()
    return f"train.py:{next(number for number, line in enumerate(lines, 1) if FAULTS[fault].line in line)}"
