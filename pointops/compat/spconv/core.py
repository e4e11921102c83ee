"""spconv's names for its algorithms. Layers accept them, and all run the same kernels."""

from enum import Enum

__all__ = ["ConvAlgo"]


class ConvAlgo(Enum):
    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
