"""Between a packed batch's values for each point, (total,), and for each cloud, (B,)."""

import torch
from torch import Tensor

from pointops._dispatch.op import Gradient, Op


def cloud_indices(offsets: Tensor, total: int) -> Tensor:
    """The cloud of each point."""
    rows = torch.arange(total, device=offsets.device)
    # Not offsets[1:]: on CUDA, Inductor ignores where a slice of the boundaries starts.
    return torch.bucketize(rows, offsets.long().contiguous(), right=True) - 1


def cloud_sums(values: Tensor, offsets: Tensor) -> Tensor:
    """Summed in float64 and in a fixed order, unlike `index_add`."""
    sums: Tensor = _reduce_packed(values, offsets, False)
    return sums


def cloud_maxima(values: Tensor, offsets: Tensor) -> Tensor:
    """Of values that are not negative. An empty cloud gets 0."""
    maxima: Tensor = _reduce_packed(values, offsets, True)
    return maxima


def _backward(
    grad: Tensor, values: Tensor, offsets: Tensor, maximum: bool, reduced: Tensor
) -> tuple[Tensor]:
    clouds = cloud_indices(offsets, values.shape[0])
    if not maximum:
        return (grad[clouds],)
    # As in `torch.amax`, ties share the gradient, and a NaN maximum has a NaN gradient.
    is_largest = (values == reduced[clouds]).to(values.dtype)
    return (grad[clouds] * is_largest / cloud_sums(is_largest, offsets)[clouds],)


_reduce_packed = Op(
    "reduce_packed",
    lambda values, offsets, maximum: values.new_empty(offsets.shape[0] - 1),
    Gradient(_backward, results=("reduced",)),
)
