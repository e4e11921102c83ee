"""As much of `cumm.tensorview` as spconv's voxel generator takes and gives."""

from typing import Any

__all__ = ["Tensor", "from_numpy"]


class Tensor:
    """A NumPy array under cumm's names."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape = array, list(array.shape)

    def numpy(self) -> Any:
        """A copy."""
        return self._array.copy()

    def numpy_view(self) -> Any:
        return self._array

    def cpu(self) -> "Tensor":
        return self


def from_numpy(array: Any) -> Tensor:
    return Tensor(array)
