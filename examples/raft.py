"""Swaps the correlation block of torchvision's RAFT, and times a training step both ways."""

import argparse
import time

import torch
from torch import Tensor, nn
from torchvision.models.optical_flow import raft_large

from pointops.compat.torchvision import CorrBlock


def training_step(model: nn.Module, images: Tensor) -> Tensor:
    model.zero_grad()
    flow = model(*images)[-1]
    flow.square().mean().backward()
    return flow.detach().cpu()  # Waits for the GPU.


def report(name: str, model: nn.Module, images: Tensor) -> Tensor:
    training_step(model, images)
    if images.is_cuda:
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    flow = training_step(model, images)
    memory = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if images.is_cuda else ""
    print(f"{name}: {(time.perf_counter() - start) * 1000:.0f} ms{memory}")
    return flow


def main() -> None:
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--size", type=int, nargs=2, default=(1080, 1920) if has_gpu else (128, 160)
    )
    parser.add_argument("--device", default="cuda" if has_gpu else "cpu")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = raft_large().to(args.device)
    images = torch.rand(2, 1, 3, *args.size, device=args.device) * 2 - 1
    before = report("torchvision", model, images)

    model.corr_block = CorrBlock(num_levels=4, radius=4)  # Nothing else has to change.

    after = report("pointops", model, images)
    print(f"Flows up to {before.abs().max():.2f} px differ by {(after - before).abs().max():.1e}")


if __name__ == "__main__":
    main()
