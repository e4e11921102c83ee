"""The point networks' adapters beside the ops that they call, to show what converting costs."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import pointops
from benchmarks.cases.neighbors import Clouds, first
from benchmarks.data import Data
from benchmarks.measure import Case, with_backward
from benchmarks.scenes import lidar_batch
from pointops.compat import knn_cuda, pointcept, pytorch3d
from pointops.compat.pointnet2 import pointnet2_utils

CENTRES = 4096


def sampling_case(clouds: Clouds, count: int, device: str) -> Case:
    x = clouds().to(device)
    native = partial(pointops.farthest_points, x, count)
    return Case(partial(pointnet2_utils.furthest_point_sample, x, count), {"native": native})


def packed_sampling_case(data: Data, device: str) -> Case:
    x, offsets = (part.to(device) for part in data.packed_scans())
    counts = offsets.diff() // 4
    return Case(
        partial(pointcept.farthest_point_sampling, x, offsets[1:], counts.cumsum(0)),
        {"native": partial(pointops.farthest_points, x, counts.tolist(), offsets=offsets)},
    )


def ball_case(clouds: Clouds, queries: int, radius: float, most: int, device: str) -> Case:
    y = clouds().to(device)
    x = first(y, queries)
    return Case(
        partial(pointnet2_utils.ball_query, radius, most, y, x),
        {"native": partial(pointops.radius_neighbors, x, y, radius, most, order="index")},
    )


def knn_points_case(clouds: Clouds, queries: int | None, k: int, device: str) -> Case:
    y = clouds().to(device)
    x = first(y, queries)
    return Case(
        partial(pytorch3d.knn_points, x, y, K=k), {"native": partial(pointops.knn, x, y, k)}
    )


def knn_cuda_case(clouds: Clouds, queries: int | None, k: int, device: str) -> Case:
    y = clouds().to(device)
    x = first(y, queries)
    ref = y.mT.contiguous()
    query = ref if queries is None else x.mT.contiguous()
    return Case(partial(knn_cuda.KNN(k), ref, query), {"native": partial(pointops.knn, x, y, k)})


def packed_knn_case(data: Data, device: str) -> Case:
    x, offsets = (part.to(device) for part in data.packed_scans())
    native = partial(pointops.knn, x, x, 16, x_offsets=offsets, y_offsets=offsets)
    return Case(partial(pointcept.knn_query, 16, x, offsets[1:]), {"native": native})


def three_nn_case(data: Data, device: str) -> Case:
    x = lidar_batch(data).to(device)
    y = first(x, CENTRES)
    return Case(partial(pointnet2_utils.three_nn, x, y), {"native": partial(pointops.knn, x, y, 3)})


def with_gather(features: Tensor, idx: Tensor) -> Tensor:
    columns = idx.long().flatten(1)[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, columns).unflatten(2, idx.shape[1:])


def with_transposes(features: Tensor, idx: Tensor) -> Tensor:
    return pointops.group(features.mT, idx).movedim(-1, 1).contiguous()


def both_ways(function: Callable[..., Tensor], features: Tensor, *others: Tensor) -> Callable:
    grad = torch.randn_like(function(features, *others))
    return with_backward(lambda tracked: function(tracked, *others), features, grad=grad)


def grouping_case(data: Data, device: str) -> Case:
    xyz = lidar_batch(data).to(device)
    idx = pointops.knn(xyz[:, :CENTRES], xyz, 32).idx.int()
    features = torch.randn(len(xyz), 64, xyz.shape[1], device=device)
    return Case(
        both_ways(pointnet2_utils.grouping_operation, features, idx),
        {
            "native": both_ways(pointops.group, features.mT.contiguous(), idx),
            "transposed": both_ways(with_transposes, features, idx),
            "PyTorch": both_ways(with_gather, features, idx),
        },
    )


def interpolation_case(data: Data, device: str) -> Case:
    xyz = lidar_batch(data).to(device)
    dist, idx = pointnet2_utils.three_nn(xyz, xyz[:, :CENTRES])
    weight, features = (-dist).softmax(2), torch.randn(len(xyz), 256, CENTRES, device=device)
    return Case(
        both_ways(pointnet2_utils.three_interpolate, features, idx, weight),
        {"native": both_ways(pointops.interpolate, features.mT.contiguous(), idx, weight)},
    )


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    def surfaces(batch: int, points: int) -> Clouds:
        return partial(data.surfaces, batch, points)

    lidar = partial(lidar_batch, data)
    for name, clouds, count in [
        ("32 x 1024", surfaces(32, 1024), 512),
        ("32 x 2048", surfaces(32, 2048), 512),
        ("16 x 16384", surfaces(16, 16384), 4096),
        ("LiDAR", lidar, 4096),
        ("a scan", data.shuffled_scan, 4096),
    ]:
        case = partial(sampling_case, clouds, count, device)
        yield f"compat furthest_point_sample, {count} of {name}", case
    for name, clouds, queries, radius, most in [
        ("32 x 4096", surfaces(32, 4096), 512, 0.1, 64),
        ("LiDAR", lidar, 4096, 0.5, 32),
        ("a scan", data.shuffled_scan, 31167, 0.4, 32),
    ]:
        case = partial(ball_case, clouds, queries, radius, most, device)
        yield f"compat ball_query, {most} within {radius}, the first {queries} of {name}", case
    for name, clouds, queries, k in [
        ("32 x 2048", surfaces(32, 2048), None, 16),
        ("16 x 16384", surfaces(16, 16384), None, 16),
        ("a scan", data.shuffled_scan, None, 16),
        ("the first 64 of 128 x 1024", surfaces(128, 1024), 64, 32),
        ("32 x 1024, 64D", partial(data.point_features, 32, 1024, 64), None, 20),
        ("16 x 2048, 128D", partial(data.point_features, 16, 2048, 128), None, 40),
    ]:
        for call, make_case in [("knn_points", knn_points_case), ("KNN", knn_cuda_case)]:
            yield f"compat {call}, k = {k}, {name}", partial(make_case, clouds, queries, k, device)
    for name, make_case in [
        ("farthest_point_sampling, a quarter of eight packed scans", packed_sampling_case),
        ("knn_query, k = 16, eight packed scans", packed_knn_case),
        ("three_nn, among the first 4096 of LiDAR", three_nn_case),
        ("grouping_operation and backward, 64 channels", grouping_case),
        ("three_interpolate and backward, 256 channels", interpolation_case),
    ]:
        yield f"compat {name}", partial(make_case, data, device)
