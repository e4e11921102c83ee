"""BEVFusion's pooling of camera features into a grid."""

from pointops.compat.pcdet.bev_pool.bev_pool import bev_pool

__all__ = ["bev_pool"]
