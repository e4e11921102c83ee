"""Batch norm with channels last."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from pointops._dispatch.arguments import check_type
from pointops._ops.norm.modules import normalize
from pointops.nn._sparse_tensor import SparseTensor, features_beside

Rows = TypeVar("Rows", Tensor, SparseTensor)


class BatchNorm(_NormBase):
    """Batch norm over all axes but the last, then an optional residual and an optional ReLU.

    Its parameters and buffers are those of `torch.nn.BatchNorm1d`, whose checkpoints it loads.
    After `SyncBatchNorm.convert_sync_batchnorm` it trains on the statistics of all processes.

    Args:
        num_features: C, the size of the last axis.
        eps: Added to the variance.
        momentum: The share of each batch in the running statistics, or None for a plain average.
        affine: Whether it learns a weight and a bias.
        track_running_stats: If not, `eval()` too uses each batch's own statistics.
        relu: Whether a ReLU ends it.

    Examples:
        >>> norm = pointops.nn.BatchNorm(1, relu=True)
        >>> norm(torch.tensor([[1.0], [5.0]])).round().tolist()
        [[0.0], [1.0]]
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        relu: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        self.relu = relu
        # `convert_sync_batchnorm` replaces every `_BatchNorm` with a module that has no ReLU and
        # takes channels second. So this class is none, and has a child for it to replace instead.
        self.sync = _empty_norm()

    def forward(self, x: Rows, residual: Rows | None = None, *, mask: Tensor | None = None) -> Rows:
        """Normalises `x`.

        Args:
            x: (..., C), of any floating type, or a `SparseTensor`.
            residual: Shaped as `x`, and added before the ReLU.
            mask: (...), bool. Rows where it is False, such as padding, may hold anything. They do
                not count in the statistics, give 0 and take no gradient.

        Returns:
            (..., C), of the type of `x`, or of `x + residual`.
        """
        if isinstance(x, SparseTensor):
            added = None if residual is None else features_beside(x, residual)
            return x.with_features(BatchNorm.forward(self, x.features, added, mask=mask))
        if not isinstance(x, Tensor) or residual is not None or mask is not None:
            check_type("x", x, "Tensor")
            check_type("residual", residual, "Optional[Tensor]")
            check_type("mask", mask, "Optional[Tensor]")
        if x.dim() < 2 or x.shape[-1] != self.num_features:
            raise ValueError(f"x must have shape (..., {self.num_features}), got {tuple(x.shape)}")
        if self.training and isinstance(self.sync, nn.SyncBatchNorm):
            return self._synchronized(x, residual, mask)
        return normalize(self, x, self.relu, residual, mask)

    def _synchronized(self, x: Tensor, residual: Tensor | None, mask: Tensor | None) -> Tensor:
        """Runs PyTorch's `SyncBatchNorm` with this module's parameters, buffers and options."""
        twin = copy.copy(self.sync)
        vars(twin).update(vars(self))
        rows = twin.forward(x.flatten(0, -2) if mask is None else x[mask])
        y = rows.view(x.shape) if mask is None else torch.zeros_like(x).index_put((mask,), rows)
        if residual is not None:
            y = y + (residual if mask is None else torch.where(mask[..., None], residual, 0))
        return y.relu() if self.relu else y

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, relu={self.relu}"


def _empty_norm() -> nn.Module:
    """It has no checkpoint keys, and gives code that initialises every norm something to fill."""
    norm: Any = _BatchNorm(0, affine=False, track_running_stats=False)
    del norm.weight, norm.bias
    norm.weight = norm.bias = torch.empty(0, device="cpu")
    return norm  # type: ignore[no-any-return]
