"""The interface of KNN_CUDA: the reference cloud comes first, and distances are not squared."""

from torch import Tensor, nn

import pointops
from pointops.compat._shared.checks import check_shape

__all__ = ["KNN", "knn"]


class KNN(nn.Module):
    def __init__(self, k: int, transpose_mode: bool = False) -> None:
        super().__init__()
        self.k, self._t = k, transpose_mode  # As the original's pickles name them.

    def forward(self, ref: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """float32 `dist`, with no gradient, and int64 `idx`.

        They are (B, k, M) for clouds (B, D, N) and (B, D, M). In `transpose_mode` they are
        (B, M, k) for (B, N, D) and (B, M, D).
        """
        check_shape("ref", ref, "B, N, D" if self._t else "B, D, N")
        check_shape("query", query, "B, M, D" if self._t else "B, D, M")
        return _search(ref, query, self.k) if self._t else _search_columns(ref, query, self.k)


def knn(ref: Tensor, query: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`dist` and `idx`, each (k, M), for one pair of clouds (D, N) and (D, M)."""
    check_shape("ref", ref, "D, N")
    check_shape("query", query, "D, M")
    return _search_columns(ref, query, k)


def _search(ref: Tensor, query: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if k > ref.shape[-2]:
        raise ValueError(f"k must be at most the {ref.shape[-2]} points of ref, got {k}")
    targets = ref.detach().float().contiguous()
    # A search of a cloud in itself sorts it only once.
    queries = targets if query is ref else query.detach().float()
    dist, idx = pointops.knn(queries, targets, k)
    # A query that is not finite has no neighbours, but callers index with the result.
    return dist.sqrt_(), idx.clamp_(min=0)


def _search_columns(ref: Tensor, query: Tensor, k: int) -> tuple[Tensor, Tensor]:
    rows = ref.mT
    dist, idx = _search(rows, rows if query is ref else query.mT, k)
    return dist.mT.contiguous(), idx.mT.contiguous()
