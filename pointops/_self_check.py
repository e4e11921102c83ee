"""Every public op on an input so small that its answer can be worked out on paper."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

import torch
from torch import Tensor, tensor

import pointops
from pointops import metrics, nn


class Check(NamedTuple):
    run: Callable[[], Tensor | Sequence[Tensor]]
    expected: Sequence[Any]  # A number or a nested list for each result.


def _clouds() -> tuple[Tensor, Tensor]:
    """Nearest distances are 0 and 1 from the first, and 0, 5 and 2 from the second."""
    return tensor([[0.0, 0, 0], [1, 0, 0]]), tensor([[0.0, 0, 0], [1, 3, 4], [1, 0, 2]])


def _swapped_clouds() -> tuple[Tensor, Tensor]:
    """Each point lies 0.5 below the other cloud's other point."""
    return tensor([[0.0, 0, 0], [9, 0, 0]]), tensor([[9, 0, 0.5], [0, 0, 0.5]])


def _sets() -> tuple[Tensor, Tensor]:
    """Clouds of one point on a line, whose Chamfer distance is twice the squared gap."""
    return tensor([[[0.0, 0]], [[1, 0]]]), tensor([[[3.0, 0]], [[10, 0]]])


def _scene() -> tuple[Tensor, Tensor, Tensor]:
    """A turned box that holds the first and the last of three points."""
    xyz = tensor([[[1.0, 1, 0], [1, -1, 0], [0, 0, 1]]])
    return xyz, tensor([[0, 0, 0, 4, 1, 2, math.pi / 4]]), tensor([0])


def _features() -> Tensor:
    return tensor([[[1.0], [10], [5]]])


def _image() -> Tensor:
    return tensor([[0.0, 1, 2], [10, 11, 12], [20, 21, 22]])


def _longest_edges(x: Tensor) -> Tensor:
    """How far to its right each point's farthest neighbour lies."""
    layer = nn.EdgeConv(1, [1]).eval()
    layer.get_parameter("mlp.0.weight").data = tensor([[0.0, 1]])
    longest: Tensor = layer(x, tensor([[1, 2], [0, 2], [0, 1]]))
    return longest


def _with_gradient(op: Callable[..., Tensor], first: Tensor, *others: Any) -> list[Tensor]:
    result = op(first.requires_grad_(), *others)
    return [result, *torch.autograd.grad(result.sum(), first)]


def _match_one_to_one() -> list[Tensor]:
    found = pointops.certified_match(*_swapped_clouds())
    return [found.cost, found.assignment, found.converged]


def _transport_unequal_sizes() -> list[Tensor]:
    found = pointops.certified_transport(tensor([[0.0], [1], [2]]), tensor([[0.0], [2]]))
    sixths = torch.zeros(3, 2).index_put((found.source, found.target), 6 * found.mass.float(), True)
    return [found.cost, found.converged, sixths]


def _pool_in_boxes(features: Tensor) -> Tensor:
    xyz, boxes, batch_indices = _scene()
    return pointops.roi_pool(xyz, features, boxes, batch_indices)


def _pool_in_cells(features: Tensor) -> Tensor:
    xyz, boxes, batch_indices = _scene()
    return pointops.roi_grid_pool(xyz, features, boxes, batch_indices, (3, 1, 1))


def _row_of_voxels() -> tuple[Tensor, tuple[int, int]]:
    return tensor([[0, 5], [0, 0], [0, 1]]), (1, 8)


def _halve_a_row() -> pointops.KernelMap:
    return pointops.kernel_map(*_row_of_voxels(), 2, stride=2, mode="regular")


def _convolve_a_row(weight: Tensor) -> Tensor:
    return pointops.sparse_conv(_features()[0], weight, pointops.kernel_map(*_row_of_voxels(), 3))


def _boxes() -> Tensor:
    """The second lies inside the first, turned, and fills a quarter of it."""
    return tensor(
        [[0, 0, 0, 4, 2, 2, 0], [0, 0, 0, 1.6, 2, 1.25, math.pi / 2], [9, 0, 0, 1, 1, 1, 0]]
    )


def _voxelize_a_scene() -> Sequence[Any]:
    return pointops.voxelize(_scene()[0][0], (2, 2, 4), (-2, -2, -2, 2, 2, 2), max_points=1)[:4]


def _sample_image(coords: Tensor) -> Tensor:
    return pointops.corr_index(_image().view(1, 1, 1, 3, 3), coords.view(1, 2, 1, 1), 0)


def _look_up_image(fmap1: Tensor) -> Tensor:
    pyramid = pointops.CorrPyramid(fmap1, _image().view(1, 1, 3, 3), radius=0, num_levels=2)
    return pyramid(tensor([1.0, 0]).view(1, 2, 1, 1))


def _look_up_row(fmap1: Tensor) -> Tensor:
    row = tensor([0.0, 2, 4, 6]).view(1, 1, 1, 4)
    return pointops.StereoPyramid(fmap1, row, radius=0, num_levels=2)(torch.ones(1, 1, 1, 1))


def _query_a_row_of_voxels() -> Sequence[Tensor]:
    coords = tensor([[0, 0, 0, 3], [0, 0, 0, 0], [0, 0, 0, 2]])
    xyz, grid = coords[:, 1:].float(), pointops.VoxelGrid(coords, (1, 1, 1, 4))
    return pointops.voxel_query(
        xyz, grid, xyz[:1], coords[:1], max_range=(0, 0, 3), radius=1.5, nsample=3
    )


_MEAN_SQUARES = 1 / 2 + 29 / 3
_POOLED = [3, [0.5, 0, 0.5]]

CHECKS = {
    "nearest_neighbor": Check(lambda: pointops.nearest_neighbor(*_clouds()), [[0, 1], [0, 0]]),
    "knn": Check(
        lambda: pointops.knn(*_clouds(), 4),
        [[[0, 5, 26, 0], [1, 4, 25, 0]], [[0, 2, 1, -1]] * 2],
    ),
    "radius_neighbors": Check(
        lambda: pointops.radius_neighbors(*_clouds(), 2.1, 2),
        [[[0, 0], [1, 4]], [[0, -1], [0, 2]], [1, 2]],
    ),
    "NeighborIndex": Check(
        lambda: pointops.knn(_clouds()[0], pointops.NeighborIndex(_clouds()[1]), 2),
        [[[0, 5], [1, 4]], [[0, 2]] * 2],
    ),
    "chamfer_neighbors": Check(
        lambda: pointops.chamfer_neighbors(*_clouds()), [[0, 1], [0, 25, 4], [0, 0], [0, 1, 1]]
    ),
    "chamfer_distance": Check(
        lambda: _with_gradient(pointops.chamfer_distance, *_clouds()),
        [_MEAN_SQUARES, [[0, 0, 0], [1, -2, -4]]],
    ),
    "approx_match": Check(lambda: pointops.approx_match(*_swapped_clouds()), [[[0, 1], [1, 0]]]),
    "match_cost": Check(
        lambda: _with_gradient(pointops.match_cost, *_swapped_clouds(), 1 - torch.eye(2)),
        [0.5, [[0, 0, -1]] * 2],
    ),
    "approx_emd": Check(
        lambda: _with_gradient(pointops.approx_emd, *_swapped_clouds()), [0.25, [[0, 0, -0.5]] * 2]
    ),
    "certified_match": Check(_match_one_to_one, [0.25, [1, 0], True]),
    "certified_emd": Check(
        lambda: _with_gradient(pointops.certified_emd, *_swapped_clouds()),
        [0.25, [[0, 0, -0.5]] * 2],
    ),
    "certified_transport": Check(_transport_unequal_sizes, [1 / 3, True, [[2, 0], [1, 1], [0, 2]]]),
    "cd_l1": Check(lambda: metrics.cd_l1(*_clouds()), [(1 / 2 + 7 / 3) / 2]),
    "cd_l2": Check(lambda: metrics.cd_l2(*_clouds()), [_MEAN_SQUARES]),
    "hausdorff": Check(lambda: metrics.hausdorff(*_clouds()), [5]),
    "fscore": Check(lambda: metrics.fscore(*_clouds(), threshold=3), [0.8, 1, 2 / 3]),
    "density_aware_chamfer": Check(lambda: metrics.density_aware_chamfer(*_clouds()), [2 / 3]),
    "pairwise": Check(lambda: metrics.pairwise(*_sets()), [[[18, 200], [8, 162]]]),
    "generative_scores": Check(
        lambda: tensor(astuple(metrics.generative_scores(*_sets()))), [[85, 0.5, 0.75]]
    ),
    "farthest_points": Check(
        lambda: pointops.farthest_points(_clouds()[1], 4, return_dist=True),
        [[math.inf, 26, 5, 0], [0, 1, 2, -1]],
    ),
    # Each set has half of its points at a node that the other does not reach.
    "jsd": Check(
        lambda: tensor(metrics.jsd(torch.eye(3)[None, :2] / 2, torch.eye(3)[None, 1:] / 2, 3)),
        [0.5],
    ),
    "group": Check(
        lambda: _with_gradient(pointops.group, _features(), tensor([[2, -1, 2]])),
        [[5, 0, 5], [0, 0, 2]],
    ),
    "interpolate": Check(
        lambda: _with_gradient(
            pointops.interpolate, _features(), tensor([[[1, -1, 2]]]), tensor([[[0.5, 7, 2]]])
        ),
        [15, [0, 0.5, 2]],
    ),
    "group_reduce": Check(
        lambda: _with_gradient(pointops.group_reduce, _features(), tensor([[[0, -1, 2]]]), "max"),
        [5, [0, 0, 1]],
    ),
    "scatter_reduce": Check(
        lambda: _with_gradient(
            pointops.scatter_reduce, _features()[0], tensor([1, -1, 1]), 2, "mean"
        ),
        [[0, 3], [0.5, 0, 0.5]],
    ),
    "segment_reduce": Check(
        lambda: _with_gradient(pointops.segment_reduce, _features()[0], tensor([0, 1, 3]), "min"),
        [[1, 5], [1, 0, 1]],
    ),
    "scatter_softmax": Check(
        lambda: pointops.scatter_softmax(_features()[0].log(), tensor([0, -1, 0]), 1),
        [[1 / 6, 0, 5 / 6]],
    ),
    "segment_softmax": Check(
        lambda: pointops.segment_softmax(_features()[0].log(), tensor([0, 1, 3])),
        [[1, 2 / 3, 1 / 3]],
    ),
    "inverse_distance_weights": Check(
        lambda: pointops.inverse_distance_weights(tensor([1.0, 9, 0]), tensor([0, 1, -1])),
        [[0.75, 0.25, 0]],
    ),
    "pack": Check(lambda: pointops.pack([tensor([7.0]), tensor([8.0, 9])]), [[7, 8, 9], [0, 1, 3]]),
    "cloud_indices": Check(lambda: pointops.cloud_indices(tensor([0, 2, 2, 3]), 3), [[0, 0, 2]]),
    "roi_mask": Check(lambda: pointops.roi_mask(*_scene()), [[True, False, True]]),
    "points_in_boxes": Check(
        lambda: pointops.points_in_boxes(_scene()[0], _scene()[1][None]), [[0, -1, 0]]
    ),
    "roi_avg_pool": Check(
        lambda: _with_gradient(
            pointops.roi_avg_pool, _features(), tensor([[True, False, True]]), tensor([0])
        ),
        _POOLED,
    ),
    "roi_pool": Check(lambda: _with_gradient(_pool_in_boxes, _features()), _POOLED),
    "roi_grid_pool": Check(
        lambda: _with_gradient(_pool_in_cells, _features()), [[0, 5, 1], [1, 0, 1]]
    ),
    "roi_points": Check(lambda: pointops.roi_points(*_scene(), 3), [[0, 2, -1], 2]),
    "box_iou": Check(
        lambda: _with_gradient(pointops.box_iou, _boxes()[:1], _boxes()[1:]),
        [[0.25, 0], [0, 0, 0, -1 / 16, -1 / 8, -1 / 8, 0]],
    ),
    "nms": Check(lambda: pointops.nms(_boxes(), tensor([1.0, 3, 2]), 0.1), [[1, 2, -1], 2]),
    "voxelize": Check(_voxelize_a_scene, [[[0, 0, 1, 1], [0, 0, 0, 1]], [0, 1, 0], [2, 1], [0, 1]]),
    "corr_index": Check(lambda: _with_gradient(_sample_image, tensor([0.5, 1.25])), [13, [1, 10]]),
    # The second level is one pixel of 5.5, and the centre lies half a pixel beside it.
    "CorrPyramid": Check(
        lambda: _with_gradient(_look_up_image, torch.full((1, 1, 1, 1), 2.0)), [[2, 5.5], 3.75]
    ),
    "StereoPyramid": Check(
        lambda: _with_gradient(_look_up_row, torch.full((1, 1, 1, 1), 2.0)), [[4, 6], 5]
    ),
    "BatchNorm": Check(
        lambda: _with_gradient(nn.BatchNorm(1, eps=9, relu=True), tensor([[1.0], [9]])),
        [[0, 0.8], [-0.036, 0.036]],
    ),
    "kernel_map": Check(lambda: _halve_a_row().coords, [[0, 0, 0, 2]]),
    "KernelMap": Check(
        lambda: pointops.sparse_conv(
            tensor([[1.0], [2]]), tensor([[[10.0], [1]]]), _halve_a_row().inverse()
        ),
        [[2, 10, 1]],
    ),
    "sparse_conv": Check(
        lambda: _with_gradient(_convolve_a_row, tensor([[[100.0], [10], [1]]])),
        [[10, 105, 1050], [10, 16, 5]],
    ),
    "sparse_pool": Check(
        lambda: _with_gradient(pointops.sparse_pool, _features()[0], _halve_a_row(), "max"),
        [[10, 1], [1, 1, 0]],
    ),
    "EdgeConv": Check(
        lambda: _with_gradient(_longest_edges, tensor([[0.0], [2], [7]])), [[7, 5, 0], [-1, -1, 2]]
    ),
    "voxel_query": Check(_query_a_row_of_voxels, [[2, 0, 2], 2]),
}


def _verify(check: Check) -> None:
    found = check.run()
    results = [found] if isinstance(found, Tensor) else found
    for result, expected in zip(results, check.expected, strict=True):
        got, wanted = result.detach().flatten().float(), tensor(expected).flatten().float()
        if got.shape != wanted.shape or not torch.allclose(got, wanted, rtol=1e-5, atol=1e-5):
            raise ValueError(f"expected {wanted.tolist()}, got {got.tolist()}")


def failures(device: str) -> dict[str, str]:
    """The ops that raise or answer wrongly on `device`, each with what happened."""
    failed = {}
    for name, check in CHECKS.items():
        try:
            with torch.device(device):
                _verify(check)
        except Exception as error:
            failed[name] = f"{type(error).__name__}: {error}"
    return failed
