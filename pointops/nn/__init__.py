"""Layers with channels last, for padded and packed batches, and `accelerate` for other models."""

from pointops.nn._accelerate import _new_accelerated as _new_accelerated
from pointops.nn._accelerate import accelerate
from pointops.nn._edge_conv import EdgeConv
from pointops.nn._norm import BatchNorm
from pointops.nn._pointnet2 import FeaturePropagation, Points, SetAbstraction
from pointops.nn._sparse_layers import (
    SparseConv,
    SparseConvTranspose,
    SparseInverseConv,
    SparsePool,
    SubmanifoldConv,
)
from pointops.nn._sparse_tensor import SparseTensor

__all__ = [
    "BatchNorm",
    "EdgeConv",
    "FeaturePropagation",
    "Points",
    "SetAbstraction",
    "SparseConv",
    "SparseConvTranspose",
    "SparseInverseConv",
    "SparsePool",
    "SparseTensor",
    "SubmanifoldConv",
    "accelerate",
]
