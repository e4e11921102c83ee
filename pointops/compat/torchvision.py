"""The correlation block of torchvision's RAFT: `model.corr_block = CorrBlock()`."""

from typing import Any

from torch import Tensor, nn

from pointops import CorrPyramid

__all__ = ["CorrBlock"]


class CorrBlock(nn.Module):
    """`raft_large` uses radius 4, and `raft_small` 3. `store_volume` is as in `CorrPyramid`."""

    def __init__(self, num_levels: int = 4, radius: int = 4, *, store_volume: bool = False) -> None:
        super().__init__()
        self.num_levels = num_levels
        self.radius = radius
        self.store_volume = store_volume
        self.out_channels = num_levels * (2 * radius + 1) ** 2
        self._pyramid: CorrPyramid | None = None

    def build_pyramid(self, fmap1: Tensor, fmap2: Tensor) -> None:
        self._pyramid = None  # Frees the last one first.
        self._pyramid = CorrPyramid(
            fmap1,
            fmap2,
            radius=self.radius,
            num_levels=self.num_levels,
            store_volume=self.store_volume,
        )

    def index_pyramid(self, centroids_coords: Tensor) -> Tensor:
        if self._pyramid is None:
            raise RuntimeError("call build_pyramid before index_pyramid")
        return self._pyramid(centroids_coords)

    def __getstate__(self) -> dict[str, Any]:
        """A saved or copied model leaves the last pair of images behind."""
        return {**super().__getstate__(), "_pyramid": None}
