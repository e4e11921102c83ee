"""The CPU wrappers of KPConv, OverlapPredator and RandLA-Net, which run in data loaders.

They take whatever NumPy can convert, and return its arrays: float32, and int32 but for `knn`.
"""

from typing import Any

import numpy
import torch
from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.checks import check_choice
from pointops.compat.geotransformer import assign_voxels, radius_neighbors

__all__ = ["batch_query", "knn", "knn_batch", "subsample", "subsample_batch"]


def subsample(points: Any, **options: Any) -> Any:
    """`subsample_batch` of one cloud, without the lengths. Points alone come in no tuple."""
    means, _, *others = subsample_batch(points, [len(points)], **options)
    return (means, *others) if others else means


def subsample_batch(
    points: Any,
    batches: Any,
    *,
    features: Any = None,
    classes: Any = None,
    sampleDl: float = 0.1,
    method: str = "barycenters",
    max_p: int = 0,
    verbose: int = 0,
) -> tuple[Any, ...]:
    """One point for each voxel of size `sampleDl`, and at most `max_p` a cloud unless that is 0.

    Returns the mean points and the lengths; then, if given, the mean `features`, and the most
    frequent of each column of `classes`. As in the original, `method` changes nothing.
    """
    check_choice("method", method, "barycenters", "voxelcenters")
    xyz = _floats(points)
    inverse, lengths = assign_voxels(xyz, _ints(batches), sampleDl, max_p if max_p > 0 else None)
    size = int(lengths.sum())
    results = [pointops.scatter_reduce(xyz, inverse, size, "mean"), lengths.int()]
    if features is not None:
        values = _floats(features)
        check_shape("features", values, f"{len(xyz)}, d")
        results.append(pointops.scatter_reduce(values, inverse, size, "mean"))
    if classes is not None:
        labels = _ints(classes)
        labels = labels[:, None] if labels.dim() == 1 else labels
        check_shape("classes", labels, f"{len(xyz)}, d")
        results.append(torch.stack([_most_frequent(row, inverse, size) for row in labels.T], 1))
    return tuple(result.numpy() for result in results)


def batch_query(
    queries: Any, supports: Any, q_batches: Any, s_batches: Any, *, radius: float = 0.1
) -> Any:
    """(Q, W): every support within `radius`, nearest first, and padded with `len(supports)`."""
    clouds = _floats(queries), _floats(supports), _ints(q_batches), _ints(s_batches)
    return radius_neighbors(*clouds, float(radius)).int().numpy()


def knn_batch(pts: Any, queries: Any, K: int, omp: bool = False) -> Any:
    """int64 (B, M, K): the nearest of `pts` (B, N, D) to `queries` (B, M, D). Unused slots hold 0.

    PyTorch's number of threads holds, whatever `omp`.
    """
    return pointops.knn(_floats(queries), _floats(pts), K).idx.clamp_(min=0).numpy()


def knn(pts: Any, queries: Any, K: int, omp: bool = False) -> Any:
    """`knn_batch` of one cloud."""
    return knn_batch(pts, queries, K)


def _most_frequent(labels: Tensor, inverse: Tensor, size: int) -> Tensor:
    """Each voxel's most frequent label. A tie goes to the lowest."""
    names, ranks = labels.unique(return_inverse=True)
    pairs, votes = (inverse * len(names) + ranks).unique(return_counts=True)
    _, winners = pointops.scatter_reduce(votes, pairs // len(names), size, "max", return_index=True)
    chosen: Tensor = names[pairs[winners] % len(names)]
    return chosen


def _floats(values: Any) -> Tensor:
    # A copy, since the array may be read-only or have negative strides.
    return torch.from_numpy(numpy.asarray(values, numpy.float32).copy())


def _ints(values: Any) -> Tensor:
    return torch.from_numpy(numpy.asarray(values, numpy.int32).copy())
