"""The interface of PyTorch Geometric's point ops, most of which are torch_cluster's.

From version 2.8 on, its layers and `voxel_grid` call pyg-lib's registered ops themselves, behind
flags in `torch_geometric.typing`. Importing this module registers those that are missing.
"""

import torch
from torch import Tensor

from pointops.compat import torch_cluster
from pointops.compat.torch_cluster import (
    _edges,
    _knn,
    knn,
    knn_graph,
    nearest,
    radius,
    radius_graph,
)

__all__ = [
    "WITH_GRID_CLUSTER",
    "WITH_KNN",
    "fps",
    "knn",
    "knn_graph",
    "nearest",
    "radius",
    "radius_graph",
]

WITH_GRID_CLUSTER = WITH_KNN = True


def fps(
    x: Tensor,
    batch: Tensor | None = None,
    ratio: float = 0.5,
    random_start: bool = True,
    batch_size: int | None = None,
) -> Tensor:
    """torch_cluster's `fps`, whose first argument has another name."""
    return torch_cluster.fps(x, batch, ratio, random_start, batch_size)


def _knn_op(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    return _edges(_knn(x, y, k, ptr_x, ptr_y, cosine=cosine))


_OPS = {
    "knn": (
        "(Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None, int k=1, "
        "bool cosine=False, int num_workers=1) -> Tensor",
        _knn_op,
    ),
    "grid_cluster": (
        "(Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None) -> Tensor",
        torch_cluster.grid_cluster,
    ),
}

_library = torch.library.Library("pyg", "FRAGMENT")
for _name, (_schema, _function) in _OPS.items():
    if not hasattr(torch.ops.pyg, _name):
        _library.define(_name + _schema)
        _library.impl(_name, _function, "CompositeImplicitAutograd")
