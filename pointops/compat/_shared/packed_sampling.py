"""Farthest-point sampling of a packed batch, as Pointcept and torch_cluster do it."""

import torch
from torch import Tensor

import pointops

__all__ = ["sample"]


def sample(x: Tensor, offsets: Tensor, counts: Tensor, start: Tensor | None = None) -> Tensor:
    """`counts[b]` rows of each cloud. Once no new position is left, its first row repeats."""
    dist, idx = pointops.farthest_points(
        x.detach(), counts, offsets=offsets, start=start, return_dist=True
    )
    firsts = offsets[:-1].repeat_interleave(counts.to(offsets.device), output_size=len(idx))
    return torch.where(dist > 0, idx, firsts)
