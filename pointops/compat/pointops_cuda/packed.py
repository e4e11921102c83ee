"""Point Transformer's kernels. An `offset` holds the end of each cloud, and indices are global.

The sizes that come first are those of the tensors: n points or m queries, with k neighbours each,
and c channels. Gradients are added to the caller's tensors.
"""

import torch
from torch import Tensor

import pointops
from pointops._ops.grouping import _group_backward
from pointops.compat import pointcept
from pointops.compat._shared.buffers import add, check_unseeded, fill
from pointops.compat._shared.checks import check_shape
from pointops.compat.pointcept._queries import search_arguments

UNUSED_DIST = 1e10


def sample(
    b: int, n_max: int, xyz: Tensor, offset: Tensor, new_offset: Tensor, temp: Tensor, idx: Tensor
) -> None:
    """Fills `idx` with a sample of each cloud, starting at its first point."""
    check_shape("offset", offset, f"{b}")
    check_unseeded(temp)
    fill("idx", idx, pointcept.farthest_point_sampling(xyz, offset, new_offset))


def knn(
    m: int,
    k: int,
    xyz: Tensor,
    new_xyz: Tensor,
    offset: Tensor,
    new_offset: Tensor,
    idx: Tensor,
    dist2: Tensor,
) -> None:
    """Fills `idx` and `dist2` (m, k). Unused slots get the cloud's first point, and 1e10."""
    check_shape("new_xyz", new_xyz, f"{m}, 3")
    clouds = search_arguments(xyz, offset, new_xyz, new_offset)
    dist, found = pointops.knn(k=k, **clouds)
    firsts = clouds["y_offsets"][:-1].repeat_interleave(clouds["x_offsets"].diff(), output_size=m)
    fill("dist2", dist2, dist.masked_fill_(found < 0, UNUSED_DIST))
    fill("idx", idx, found.clamp_(min=firsts[:, None]))


def ball_query(
    m: int,
    radius: float,
    k: int,
    xyz: Tensor,
    new_xyz: Tensor,
    offset: Tensor,
    new_offset: Tensor,
    idx: Tensor,
) -> None:
    """Fills the rows of `idx` (m, k) whose balls are not empty. Unused slots repeat the first."""
    check_shape("new_xyz", new_xyz, f"{m}, 3")
    clouds = search_arguments(xyz, offset, new_xyz, new_offset)
    found = pointops.radius_neighbors(radius=radius, max_neighbors=k, order="index", **clouds).idx
    fill("idx", idx, found.clamp(min=found[:, :1]), found[:, :1] >= 0)


def group(m: int, k: int, c: int, input: Tensor, idx: Tensor, out: Tensor) -> None:
    fill("out", out, pointcept.grouping2(input, idx))


def group_grad(m: int, k: int, c: int, grad: Tensor, idx: Tensor, grad_input: Tensor) -> None:
    _add_to_rows(grad_input, grad, idx)


def interpolate(
    n: int, c: int, k: int, input: Tensor, idx: Tensor, weight: Tensor, out: Tensor
) -> None:
    add("out", out, pointops.interpolate(input, idx, weight))


def interpolate_grad(
    n: int, c: int, k: int, grad: Tensor, idx: Tensor, weight: Tensor, grad_input: Tensor
) -> None:
    _add_to_rows(grad_input, grad, idx, weight)


def subtract(n: int, k: int, c: int, a: Tensor, b: Tensor, idx: Tensor, out: Tensor) -> None:
    fill("out", out, pointcept.subtraction(a, b, idx))


def subtract_grad(
    n: int, k: int, c: int, idx: Tensor, grad: Tensor, grad_a: Tensor, grad_b: Tensor
) -> None:
    add("grad_a", grad_a, grad.sum(1))
    _add_to_rows(grad_b, -grad, idx)


def aggregate(
    n: int,
    k: int,
    c: int,
    w_c: int,
    input: Tensor,
    position: Tensor,
    weight: Tensor,
    idx: Tensor,
    out: Tensor,
) -> None:
    add("out", out, pointcept.aggregation(input, position, weight, idx))


def aggregate_grad(
    n: int,
    k: int,
    c: int,
    w_c: int,
    input: Tensor,
    position: Tensor,
    weight: Tensor,
    idx: Tensor,
    grad: Tensor,
    grad_input: Tensor,
    grad_position: Tensor,
    grad_weight: Tensor,
) -> None:
    input, position, weight = (t.detach().requires_grad_() for t in (input, position, weight))
    with torch.enable_grad():
        out = pointcept.aggregation(input, position, weight, idx)
    grads = torch.autograd.grad(out, (input, position, weight), grad)
    add("grad_input", grad_input, grads[0])
    fill("grad_position", grad_position, grads[1])
    add("grad_weight", grad_weight, grads[2])


def _add_to_rows(out: Tensor, grad: Tensor, idx: Tensor, weight: Tensor | None = None) -> None:
    check_shape("the gradient to add to", out, "n, c")
    add("the gradient to add to", out, _group_backward(grad, idx, weight, tuple(out.shape)))
