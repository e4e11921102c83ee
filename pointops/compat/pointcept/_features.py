"""Pointcept's grouping, interpolation and attention. Index -1 stands for a row of zeros."""

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat.pointcept._lookalikes import mistaken_for
from pointops.compat.pointcept._queries import ball_query, knn_query, with_leading_zero


@mistaken_for("group")
def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """The rows `idx` (m, k) of `feat` (n, c), in at least float32.

    `with_xyz` puts each neighbour's offset from `new_xyz`, by default `xyz`, before them.
    """
    grouped = grouping2(_at_least_float32(feat), idx)
    if not with_xyz:
        return grouped
    offsets = pointops.group(xyz, idx) - (xyz if new_xyz is None else new_xyz)[:, None]
    return torch.cat([offsets.masked_fill_(idx[..., None] < 0, 0), grouped], dim=2)


@mistaken_for("group")
def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """(m, k, c): the rows `idx` (m, k) of `input` (n, c)."""
    check_shape("the features", input, "n, c")
    check_shape("idx", idx, "m, k")
    return pointops.group(input, idx)


@mistaken_for("interpolate")
def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """`feat` (n, c) at `new_xyz`, by inverse distance. Only `feat` gets a gradient."""
    check_shape("feat", feat, f"{len(xyz)}, c")
    idx, dist = knn_query(k, xyz, offset, new_xyz, new_offset)
    # These distances are not squared, so the power 2 gives their inverse.
    weight = pointops.inverse_distance_weights(dist + 1e-8, idx, power=2)
    return pointops.interpolate(_at_least_float32(feat), idx, weight)


@mistaken_for("interpolate")
def interpolation2(
    xyz: Tensor, new_xyz: Tensor, input: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """The same as `interpolation`."""
    return interpolation(xyz, new_xyz, input, offset, new_offset, k)


def subtraction(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    """(n, k, c): each row of `input1` less its neighbours' rows of `input2`."""
    return input1[:, None] - grouping2(input2, idx)


def aggregation(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """(n, c): the sum over neighbours of `input[idx] + position`, with weights (n, k, w).

    Channel `i` takes weight `i % w`.
    """
    check_shape("weight", weight, "n, k, w")
    values = grouping2(input, idx) + position
    channels, shared = values.shape[2], weight.shape[2]
    if spare := -channels % shared:
        values = torch.nn.functional.pad(values, (0, spare))
    sums: Tensor = (values.unflatten(2, (-1, shared)) * weight[:, :, None]).sum(1)
    return sums.flatten(1)[:, :channels].contiguous()


def attention_relation_step(
    query: Tensor, key: Tensor, weight: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """(m, g): weighted dot products of `query` and `key` (n, g, c), for m pairs of their rows.

    `weight` (c,) gets no gradient.
    """
    products = _heads("query", query, index_target) * _heads("key", key, index_refer)
    return (products * weight.detach()).sum(2)


def attention_fusion_step(
    weight: Tensor, value: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """(n, g, c): each target's sum of its pairs' rows of `value`, times `weight` (m, g)."""
    terms = weight[..., None] * _heads("value", value, index_refer)
    return pointops.scatter_reduce(terms, index_target, len(value), "sum")


@mistaken_for("knn")
def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """`grouping`'s result and `idx`, which `knn_query` finds unless it is given."""
    if idx is None:
        if nsample is None or offset is None:
            raise ValueError("nsample and offset must be given unless idx is")
        idx, _ = knn_query(nsample, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


@mistaken_for("radius_neighbors")
def ball_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    max_radio: float | None = None,
    min_radio: float = 0,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """`grouping`'s result and `idx`, which `ball_query` finds unless it is given."""
    if idx is None:
        if nsample is None or offset is None or max_radio is None:
            raise ValueError("nsample, offset and max_radio must be given unless idx is")
        idx, _ = ball_query(nsample, max_radio, min_radio, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


@mistaken_for("knn")
def query_and_group(
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor | None,
    feat: Tensor,
    idx: Tensor | None,
    offset: Tensor,
    new_offset: Tensor,
    dilation: int = 0,
    with_feat: bool = True,
    with_xyz: bool = True,
) -> tuple[Tensor, Tensor] | Tensor:
    """As `knn_query_and_group`, skipping `dilation` neighbours after each that it keeps.

    In a cloud too small for that, it skips fewer. Without `with_feat` it returns only `idx`.
    """
    new_xyz = xyz if new_xyz is None else new_xyz
    if idx is None:
        span = (nsample - 1) * (dilation + 1)
        idx, _ = knn_query(span + 1, xyz, offset, new_xyz, new_offset)
        sizes = with_leading_zero("offset", offset, xyz).diff()
        queries = with_leading_zero("new_offset", new_offset, xyz).diff()
        spans = (sizes - 1).clamp(0, span).repeat_interleave(queries, output_size=len(idx))
        steps = torch.arange(nsample, device=idx.device)
        idx = idx.gather(1, spans[:, None] * steps // max(nsample - 1, 1))
    if not with_feat:
        return idx
    return grouping(idx, feat, xyz, new_xyz, True) if with_xyz else grouping2(feat, idx), idx


def _at_least_float32(features: Tensor) -> Tensor:
    return features.to(torch.promote_types(features.dtype, torch.float32))


def _heads(name: str, features: Tensor, index: Tensor) -> Tensor:
    check_shape(name, features, "n, g, c")
    return pointops.group(features.flatten(1), index).view(len(index), *features.shape[1:])
