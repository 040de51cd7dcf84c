"""Fits a line with DistributedDataParallel: torchrun --nproc-per-node 2 train_ddp.py"""

import os

import torch
import torch.distributed as dist
import torch.distributed.nn  # if imported after the group is made, it keeps Gloo's threads alive, and the exit can abort

local_rank = int(os.environ["LOCAL_RANK"])
device = torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
torch.manual_seed(dist.get_rank())
line = torch.nn.Linear(1, 1).to(device)
model = torch.nn.parallel.DistributedDataParallel(line)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    x = torch.randn(64, 1, device=device)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()
    optimizer.step()
if dist.get_rank() == 0:
    print(f"trained on {dist.get_world_size()} ranks: y = {line.weight.item():.2f} x + {line.bias.item():.2f}")
dist.barrier()
del model  # its reducer has to go before the group does
dist.destroy_process_group()
