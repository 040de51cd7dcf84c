"""Fits a line with gradients averaged by mpi4py: mpirun -np 2 python train_mpi.py"""

import torch
from mpi4py import MPI

world = MPI.COMM_WORLD
torch.manual_seed(world.rank)
weights = torch.zeros(2, requires_grad=True)
for _ in range(100):
    x = torch.randn(64)
    loss = torch.nn.functional.mse_loss(weights[0] * x + weights[1], 3 * x + 1)
    (gradient,) = torch.autograd.grad(loss, weights)
    weights.data -= 0.1 * world.allreduce(gradient) / world.size
if world.rank == 0:
    print(f"trained on {world.size} ranks: y = {weights[0].item():.2f} x + {weights[1].item():.2f}")
