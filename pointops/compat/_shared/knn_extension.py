"""The compiled module under KNN_CUDA's wrapper."""

from torch import Tensor

from pointops.compat import knn_cuda

__all__ = ["knn"]


def knn(ref: Tensor, query: Tensor, k: int) -> list[Tensor]:
    """As `knn_cuda.knn`, but the indices count from 1."""
    dist, idx = knn_cuda.knn(ref, query, k)
    return [dist, idx.add_(1)]
