"""Fits a line with Horovod: horovodrun -np 2 python train_horovod.py"""

import horovod.torch as hvd
import torch

hvd.init()
device = torch.device("cuda", hvd.local_rank()) if torch.cuda.is_available() else torch.device("cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
torch.manual_seed(hvd.rank())
model = torch.nn.Linear(1, 1).to(device)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.1), model.named_parameters())
for _ in range(100):
    x = torch.randn(64, 1, device=device)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()
    optimizer.step()
if hvd.rank() == 0:
    print(f"trained on {hvd.size()} ranks: y = {model.weight.item():.2f} x + {model.bias.item():.2f}")
