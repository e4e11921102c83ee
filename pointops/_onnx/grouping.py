"""`group` and `interpolate` in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def group(features: Tensor, idx: Tensor) -> Tensor:
    # A row of zeros is put first, for index -1 to read.
    features, rows = pad(features, (0, 0, 1, 0)), idx.long() + 1
    if features.dim() == 2:
        return features[rows]
    clouds = torch.arange(features.shape[0], device=features.device)
    return features[clouds.view(-1, *[1] * (idx.dim() - 1)), rows]


def interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    weight = weight.masked_fill(idx < 0, 0)  # An unused slot's weight may be NaN.
    terms = group(features.to(weight.dtype), idx) * weight.unsqueeze(-1)
    return terms.sum(terms.dim() - 2).to(features.dtype)
