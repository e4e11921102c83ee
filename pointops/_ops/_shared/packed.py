"""Between a packed batch's values for each point, (total,), and for each cloud, (B,)."""

import torch
from torch import Tensor


def cloud_indices(offsets: Tensor, total: int) -> Tensor:
    """The cloud of each point."""
    rows = torch.arange(total, device=offsets.device)
    # Not offsets[1:]: on CUDA, Inductor ignores where a slice of the boundaries starts.
    return torch.bucketize(rows, offsets.long().contiguous(), right=True) - 1
