"""From sparse voxels to a dense grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pointops._ops.voxel.kernel_map import is_first_of_cell


def to_dense(features: Tensor, coords: Tensor, grid_shape: Sequence[int]) -> Tensor:
    """(B, C, ...), contiguous. A cell has its first row, as in a convolution."""
    firsts = is_first_of_cell(coords, grid_shape)
    cells = torch.zeros_like(firsts, dtype=torch.int64)
    for axis, size in enumerate(grid_shape[1:], 1):
        cells = cells * size + coords[:, axis]
    channels, volume = features.shape[1], math.prod(grid_shape[1:])
    planes = coords[:, :1].long() * channels + torch.arange(channels, device=features.device)
    # Later rows add zeros, so the order of the additions cannot show.
    grid = features.new_zeros(grid_shape[0] * channels * volume)
    terms = torch.where(firsts[:, None], features, 0)
    grid.scatter_add_(0, (planes * volume + cells[:, None]).flatten(), terms.flatten())
    return grid.view(grid_shape[0], channels, *grid_shape[1:])
