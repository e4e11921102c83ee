"""Features on the occupied voxels of a grid, with the kernel maps that layers made for them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree

from pointops._dispatch.arguments import check_type, whole_numbers
from pointops._ops.voxel.dense import to_dense
from pointops._ops.voxel.kernel_map import KernelMap, Window, make_map


class Sites:
    """A set of voxels, which all the tensors on it share.

    It refers to the sites that it came from, but those keep only its `maps`. So there is no cycle,
    and a step's maps are freed with its last tensor.
    """

    def __init__(
        self,
        coords: Tensor,
        grid_shape: tuple[int, ...],
        maps: dict[Any, Any],
        origin: tuple["Sites", KernelMap] | None = None,
    ) -> None:
        self.coords, self.grid_shape, self.maps, self.origin = coords, grid_shape, maps, origin

    def through(self, window: Window) -> tuple[KernelMap, "Sites"]:
        m, later_maps = self._cached(
            tuple(window), lambda: make_map(self.coords, self.grid_shape, window)
        )
        if window.mode == "submanifold":
            return m, self
        return m, Sites(m.coords, m.grid_shape, later_maps, (self, m))

    def back(self) -> tuple[KernelMap, "Sites"]:
        if self.origin is None:
            raise ValueError(
                "an inverse layer must follow a layer that made new voxels and is not yet undone, "
                "got a tensor on its original voxels"
            )
        sites, m = self.origin
        return self._cached("inverse", m.inverse)[0], sites

    def _cached(self, key: Any, make: Callable[[], KernelMap]) -> tuple[KernelMap, dict[Any, Any]]:
        """A map, and the maps of its outputs."""
        found: tuple[KernelMap, dict[Any, Any]] | None = self.maps.get(key)
        if found is not None:
            return found
        if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
            found = make(), {}
        else:
            # A later training step could not save inference tensors for its backward pass.
            with torch.inference_mode(False), torch.no_grad():
                found = make(), {}
        # The tensors of an export or of a `torch.func` transform must not outlive it.
        is_lasting = type(found[0]._outputs.table) is type(self.coords)
        if is_lasting and not torch._C._are_functorch_transforms_active():
            self.maps[key] = found
        return found


# DDP looks for a model's results inside dataclasses, and the rest of PyTorch inside pytrees.
@dataclass(init=False, eq=False, repr=False)
class SparseTensor:
    """Features on the occupied voxels of a grid, for the sparse layers.

    It keeps the kernel maps that layers make for it, and so do the tensors that come from it. Leave
    `coords` unchanged while it is in use. Activations, dropout, `Linear` and `LayerNorm` act on its
    features. Tensors on the same voxels can be added, and joined by `torch.cat(..., dim=1)`.

    Args:
        features: (V, C).
        coords: (V, 1 + D) integers, with the batch index first.
        grid_shape: (B, ...), the batch size and the grid's size along each axis.

    Examples:
        >>> coords = torch.tensor([[0, 2], [0, 0]])
        >>> x = pointops.nn.SparseTensor(torch.tensor([[5.0], [-7.0]]), coords, (1, 4))
        >>> torch.relu(x).dense().tolist()
        [[[0.0, 0.0, 5.0, 0.0]]]
    """

    _features: Tensor
    _sites: Sites

    def __init__(self, features: Tensor, coords: Tensor, grid_shape: Sequence[int]) -> None:
        check_type("coords", coords, "Tensor")
        shape = whole_numbers("grid_shape", grid_shape)
        if coords.dim() != 2 or coords.shape[1] != len(shape):
            raise ValueError(
                f"coords must have shape (V, {len(shape)}) to go with grid_shape {shape}, "
                f"got {tuple(coords.shape)}"
            )
        self._place(features, Sites(coords, shape, {}))

    def _place(self, features: Tensor, sites: Sites) -> None:
        if not isinstance(features, Tensor):
            check_type("features", features, "Tensor")
        if features.dim() != 2 or features.shape[0] != sites.coords.shape[0]:
            raise ValueError(
                f"features must have shape ({sites.coords.shape[0]}, C), a row for each voxel, "
                f"got {tuple(features.shape)}"
            )
        self._features, self._sites = features, sites

    @property
    def features(self) -> Tensor:
        """(V, C)."""
        return self._features

    @property
    def coords(self) -> Tensor:
        """(V, 1 + D)."""
        return self._sites.coords

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """(B, ...)."""
        return self._sites.grid_shape

    def with_features(self, features: Tensor) -> "SparseTensor":
        """Other features, (V, C'), on the same voxels and with the same maps."""
        return on_sites(features, self._sites)

    def dense(self) -> Tensor:
        """(B, C, ...), zero where there is no voxel. A shared cell has its first row."""
        return to_dense(self._features, self.coords, self.grid_shape)

    def dim(self) -> NoReturn:
        """PyTorch's norms ask for this first."""
        raise TypeError(
            "this module cannot take a SparseTensor: use pointops.nn.BatchNorm, or "
            "x.with_features(module(x.features))"
        )

    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        return self.with_features(self._features + features_beside(self, other))

    def __repr__(self) -> str:
        rows, channels = self._features.shape
        return f"SparseTensor({rows} voxels in {self.grid_shape}, {channels} channels)"

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.cat and (args[1] if len(args) > 1 else kwargs.get("dim")) in (1, -1):
            parts = args[0]
            first = next(part for part in parts if isinstance(part, SparseTensor))
            return first.with_features(torch.cat([features_beside(first, p) for p in parts], 1))
        if function in _ROW_BY_ROW and args and isinstance(args[0], SparseTensor):
            return args[0].with_features(function(args[0].features, *args[1:], **kwargs))
        return NotImplemented


_ROW_BY_ROW = (
    functional.celu,
    functional.dropout,
    functional.elu,
    functional.gelu,
    functional.hardsigmoid,
    functional.hardswish,
    functional.hardtanh,
    functional.layer_norm,
    functional.leaky_relu,
    functional.linear,
    functional.mish,
    functional.prelu,
    functional.relu,
    functional.relu6,
    functional.selu,
    functional.silu,
    functional.softplus,
    torch.relu,
    torch.sigmoid,
    torch.tanh,
)


def _unflatten(leaves: Iterable[Any], sites: Sites) -> SparseTensor:
    """Unchecked, since PyTorch also puts other things than features here."""
    tensor = object.__new__(SparseTensor)
    (tensor._features,), tensor._sites = leaves, sites
    return tensor


_pytree.register_pytree_node(
    SparseTensor,
    lambda x: ([x._features], x._sites),
    _unflatten,
    flatten_with_keys_fn=lambda x: ([(_pytree.GetAttrKey("features"), x._features)], x._sites),
)


def on_sites(features: Tensor, sites: Sites) -> SparseTensor:
    tensor = object.__new__(SparseTensor)
    tensor._place(features, sites)
    return tensor


def features_beside(x: SparseTensor, other: Any) -> Tensor:
    """The features of a tensor that must have the rows of `x`. Comparing values would wait."""
    if not isinstance(other, SparseTensor):
        raise TypeError(f"a SparseTensor goes only with another, got {type(other).__name__}")
    if other.coords is not x.coords:
        raise ValueError(
            f"both must be on the same voxels, from one tensor of coords, got {x} and {other}"
        )
    return other.features
