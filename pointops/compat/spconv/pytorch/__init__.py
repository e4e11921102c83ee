"""spconv 2's tensor and layers."""

from pointops.compat.spconv.core import ConvAlgo
from pointops.compat.spconv.pytorch import conv, modules, pool
from pointops.compat.spconv.pytorch.conv import *  # noqa: F403
from pointops.compat.spconv.pytorch.core import SparseConvTensor
from pointops.compat.spconv.pytorch.modules import *  # noqa: F403
from pointops.compat.spconv.pytorch.pool import *  # noqa: F403

__all__ = ["ConvAlgo", "SparseConvTensor"]
__all__ += conv.__all__
__all__ += modules.__all__
__all__ += pool.__all__
