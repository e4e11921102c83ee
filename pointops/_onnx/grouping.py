"""`group`, `interpolate` and `group_reduce` in plain PyTorch."""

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


def group_reduce(
    features: Tensor, idx: Tensor, reduce: str, repeatable: bool, finds_winners: bool
) -> tuple[Tensor, Tensor]:
    if reduce not in ("sum", "mean", "max", "min"):
        raise ValueError(f"reduce must be 'sum', 'mean', 'max' or 'min', got {reduce!r}")
    is_floating = features.is_floating_point()
    wide = torch.promote_types(features.dtype, torch.float32 if is_floating else torch.int64)
    terms, is_used, axis = group(features.to(wide), idx), (idx >= 0).unsqueeze(-1), idx.dim() - 1
    counts = is_used.long().sum(axis)
    if reduce in ("sum", "mean"):
        values = terms.sum(axis) if reduce == "sum" else terms.sum(axis) / counts.clamp(min=1)
        return values.to(features.dtype), counts
    limits = (-torch.inf, torch.inf) if is_floating else (-(2**63), 2**63 - 1)
    masked = terms.masked_fill(~is_used, limits[reduce == "min"])
    extremes = masked.amax(axis, True) if reduce == "max" else masked.amin(axis, True)
    # The runtimes' extremes need not propagate NaN, so a NaN outranks them here.
    ranks = ((terms == extremes) & is_used).int() + 2 * (terms != terms).int()
    winners = ranks.argmax(axis, keepdim=True)
    slots = torch.ones_like(idx).flatten().long().cumsum(0).view_as(idx) - 1
    slots = (slots[..., :1] + winners.squeeze(axis)).masked_fill(counts == 0, -1)
    return terms.gather(axis, winners).squeeze(axis).to(features.dtype), slots
