"""Layers with channels last, for padded and packed batches, and `accelerate` for other models."""

from pointops.nn._accelerate import accelerate
from pointops.nn._edge_conv import EdgeConv
from pointops.nn._norm import BatchNorm

__all__ = ["BatchNorm", "EdgeConv", "accelerate"]
