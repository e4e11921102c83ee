"""Two compiled modules of one name, whose calls fill tensors that the caller made.

Point Transformer's and openpoints' take packed clouds. Grad-PU's takes dense batches, and is mostly
PointNet++'s under other names. Where both have a name, the dense call starts with more numbers.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

import pointops
from pointops.compat._shared.buffers import fill
from pointops.compat._shared.checks import check_shape
from pointops.compat.pcdet.pointnet2.pointnet2_batch import pointnet2_batch_cuda as _dense
from pointops.compat.pointops_cuda import packed

__all__ = [
    "aggregation_backward_cuda",
    "aggregation_forward_cuda",
    "ballquery_cuda",
    "furthestsampling_cuda",
    "gathering_backward_cuda",
    "gathering_forward_cuda",
    "grouping_backward_cuda",
    "grouping_forward_cuda",
    "grouping_int_forward_cuda",
    "interpolation_backward_cuda",
    "interpolation_forward_cuda",
    "knnquery_cuda",
    "knnquery_heap_cuda",
    "nearestneighbor_cuda",
    "subtraction_backward_cuda",
    "subtraction_forward_cuda",
]


def knnquery_heap_cuda(
    b: int, n: int, m: int, k: int, xyz: Tensor, new_xyz: Tensor, idx: Tensor, dist2: Tensor
) -> None:
    """Fills `idx` and the squared distances `dist2`, each (b, m, k), padded with 0 and 1e10."""
    check_shape("xyz", xyz, f"{b}, {n}, 3")
    check_shape("new_xyz", new_xyz, f"{b}, {m}, 3")
    dist, found = pointops.knn(new_xyz.detach(), xyz.detach(), k)
    fill("dist2", dist2, dist.masked_fill_(found < 0, packed.UNUSED_DIST))
    fill("idx", idx, found.clamp_(min=0))


def furthestsampling_cuda(*args: Any) -> None:
    _either(packed.sample, 2, _dense.farthest_point_sampling_wrapper, args)


def knnquery_cuda(*args: Any) -> None:
    _either(packed.knn, 2, knnquery_heap_cuda, args)


def ballquery_cuda(*args: Any) -> None:
    _either(packed.ball_query, 3, _dense.ball_query_wrapper, args)


def grouping_forward_cuda(*args: Any) -> None:
    _either(packed.group, 3, _dense.group_points_wrapper, args)


def grouping_backward_cuda(*args: Any) -> None:
    _either(packed.group_grad, 3, _dense.group_points_grad_wrapper, args)


def interpolation_forward_cuda(*args: Any) -> None:
    _either(packed.interpolate, 3, _dense.three_interpolate_wrapper, args)


def interpolation_backward_cuda(*args: Any) -> None:
    _either(packed.interpolate_grad, 3, _dense.three_interpolate_grad_wrapper, args)


subtraction_forward_cuda = packed.subtract
subtraction_backward_cuda = packed.subtract_grad
aggregation_forward_cuda = packed.aggregate
aggregation_backward_cuda = packed.aggregate_grad

gathering_forward_cuda = _dense.gather_points_wrapper
gathering_backward_cuda = _dense.gather_points_grad_wrapper
grouping_int_forward_cuda = _dense.group_points_wrapper
nearestneighbor_cuda = _dense.three_nn_wrapper


def _either(
    if_packed: Callable[..., Any], numbers: int, if_dense: Callable[..., Any], args: tuple[Any, ...]
) -> None:
    """`if_packed` takes so many `numbers` before its first tensor. A number may be a 0-d tensor."""
    is_packed = any(getattr(value, "ndim", 0) for value in args[: numbers + 1])
    (if_packed if is_packed else if_dense)(*args)
