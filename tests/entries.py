"""The ops that the contract suite checks. A new op joins it with one entry."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from support import assert_near

import pointops


@dataclass(frozen=True)
class Entry:
    function: Callable
    # From a batch and a size to tensors by keyword, float64 or int64, on the CPU.
    make: Callable
    # The inputs that get gradients.
    trained: tuple = ("x", "y")
    # The inputs whose type the result keeps. Other floating-point inputs are coordinates.
    features: tuple = ()
    # How far float32 results, and then gradients, may be off, as a share of their largest entry.
    tolerance: float = 1e-5
    grad_tolerance: float = 1e-5
    # False where the gradient holds fixed something that moves with the inputs.
    gradcheck: bool = True
    second_derivative: bool = False
    # False where the backward pass adds with atomics, and so raises in deterministic mode.
    repeats_on_cuda: bool = True

    def inputs(self, device="cpu", dtype=torch.float32, batch=3, size=21):
        """The same values for every device and dtype."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(size)
            made = self.make(batch, size)
        return {
            name: (value.float().to(dtype) if value.is_floating_point() else value).to(device)
            for name, value in made.items()
        }

    def __call__(self, inputs):
        results = self.function(**inputs)
        return (results,) if isinstance(results, torch.Tensor) else tuple(results)

    def tracked(self, inputs):
        return {
            name: value.detach().requires_grad_(name in self.trained)
            for name, value in inputs.items()
        }

    def gradients(self, results, inputs, **options):
        if not self.trained:
            return ()
        return torch.autograd.grad(scalar(results), [inputs[n] for n in self.trained], **options)

    def run(self, inputs, call=None):
        """The results, and the gradients of a weighted sum of them."""
        inputs = self.tracked(inputs)
        results = (self if call is None else call)(inputs)
        return tuple(result.detach() for result in results), self.gradients(results, inputs)

    def assert_agree(self, actual, expected):
        """Compares two outcomes of `run`."""
        tolerances = self.tolerance, self.grad_tolerance
        for group, wanted, tolerance in zip(actual, expected, tolerances, strict=True):
            for value, reference in zip(group, wanted, strict=True):
                assert_near(value, reference, tolerance if value.is_floating_point() else 0)


def scalar(results):
    """A sum with uneven weights, so that a misplaced gradient shows."""
    return sum(
        (result.flatten() * (torch.arange(result.numel(), device=result.device) % 7 + 1)).sum()
        for result in results
        if result.is_floating_point()
    )


def clouds(batch, size):
    return {"x": torch.rand(batch, size, 3), "y": torch.rand(batch, size + size // 3, 3)}


def ragged_clouds(batch, size):
    made = clouds(batch, size)
    for name in "xy":
        capacity = made[name].shape[1]
        made[f"{name}_lengths"] = torch.randint(capacity // 2, capacity + 1, (batch,))
    return made


def matched_clouds(batch, size):
    made = clouds(batch, size)
    return {**made, "match": torch.rand(batch, size, made["y"].shape[1])}


def sheared_lattices(batch, size):
    """Nearest neighbours collide, but no matching comes close to the best one."""
    cells = torch.arange(size)
    x = torch.stack([cells % 7, cells // 7 % 7, cells // 49], 1) + 0.05 * torch.rand(batch, size, 3)
    y = x + 0.05 * torch.rand(batch, size, 3)
    y[..., 0] += 0.7 * (-1) ** (cells // 7) * (cells % 7 < 6)
    return {"x": x, "y": y.flip(1)}


def ragged_twins(batch, size):
    x = sheared_lattices(batch, size)["x"]
    lengths = torch.randint(size // 2, size + 1, (batch,))
    return {"x": x, "y": x + 0.1 + 0.1 * torch.rand_like(x), "lengths": lengths}


def boxes_in_the_unit_cube(*count):
    return torch.rand(*count, 7) * torch.tensor([1, 1, 1, 1, 1, 1, 6.3]) + 0.2


def scenes(*names):
    def make(batch, size):
        regions = 2 * batch + 1 if batch else 0
        made = {
            "xyz": torch.rand(batch, size, 3) + 0.2,
            "features": torch.randn(batch, size, 4),
            "boxes": boxes_in_the_unit_cube(regions),
            "mask": torch.rand(regions, size) < 0.3,
        }
        indices = torch.randint(max(batch, 1), (regions,))
        return {name: made[name] for name in names} | {"batch_indices": indices}

    return make


def boxes_by_scene(batch, size):
    return {"xyz": torch.rand(batch, size, 3), "boxes": boxes_in_the_unit_cube(batch, 9)}


VOXELS = (3, 4, 40)


def voxels(batch, size):
    def points(count):
        cells = torch.stack([torch.randint(n, (count,)) for n in (max(batch, 1), *VOXELS)], 1)
        return cells[:, 1:] + torch.randint(8, (count, 3)) / 8, cells

    (xyz, coords), (new_xyz, new_coords) = points(batch * size), points(batch * (size + 2))
    return {"xyz": xyz, "coords": coords, "new_xyz": new_xyz, "new_coords": new_coords}


def dense_voxels(batch, size):
    made = voxels(batch, size)
    grid = torch.full((batch, *VOXELS), -1)
    cells = (made.pop("coords") * torch.tensor(grid.stride())).sum(1)
    grid.view(-1).scatter_reduce_(0, cells, torch.arange(len(cells)), "amax")
    return made | {"grid": grid}


query = partial(pointops.voxel_query, max_range=(1, 2, 3), radius=2.5, nsample=4)


def sparse_query(xyz, coords, new_xyz, new_coords):
    grid = pointops.VoxelGrid(coords, (70_000, *VOXELS))
    return query(xyz, grid, new_xyz, new_coords, order="nearest")


def groups(batch, size):
    return {"features": torch.randn(size, 4), "idx": torch.randint(-1, size, (batch, 7))}


def coords_around(batch, height, width):
    """In and around an image of that size. No level's window starts on a whole number."""
    whole = torch.randint(-2, max(height, width) + 2, (batch, 2, height, width))
    return whole + torch.rand(whole.shape) * 0.8 + 0.1


def volumes(batch, size):
    width = min(size, 300)
    return {
        "volume": torch.randn(batch, 2, width, 4, 7),
        "coords": coords_around(batch, 2, width) % 9 - 2,
    }


def maps(batch, size):
    width = min(size, 300)
    fmap1, fmap2 = torch.randn(batch, 7, 2, width), torch.randn(batch, 7, 4, width + 5)
    return {"fmap1": fmap1, "fmap2": fmap2, "coords": coords_around(batch, 2, width)}


def look_up(fmap1, fmap2, coords, store_volume=False):
    return pointops.CorrPyramid(fmap1, fmap2, radius=1, num_levels=2, store_volume=store_volume)(
        coords
    )


def certified_match(x, y, tolerance):
    """The bound has no gradient of its own, which gradcheck would hold against it."""
    found = pointops.certified_match(x, y, tolerance=tolerance)
    return found.cost, found.assignment, found.converged


pyramid = partial(
    Entry, trained=("fmap1", "fmap2", "coords"), features=("fmap1", "fmap2"), repeats_on_cuda=False
)
pooling = partial(Entry, trained=("features",), features=("features",))
chamfer = partial(Entry, second_derivative=True)
emd = partial(Entry, tolerance=1e-4, grad_tolerance=5e-3, gradcheck=False)

ENTRIES = {
    "nearest_neighbor": chamfer(pointops.nearest_neighbor, ragged_clouds),
    "manhattan": chamfer(partial(pointops.nearest_neighbor, norm=1), clouds),
    "chamfer_neighbors": chamfer(pointops.chamfer_neighbors, ragged_clouds),
    "chamfer_distance": chamfer(pointops.chamfer_distance, clouds),
    "chamfer_unsquared": chamfer(
        partial(pointops.chamfer_distance, squared=False, reduction="none"), ragged_clouds
    ),
    "cd_l1": chamfer(pointops.metrics.cd_l1, ragged_clouds),
    "cd_l2": chamfer(pointops.metrics.cd_l2, clouds),
    "hausdorff": chamfer(pointops.metrics.hausdorff, ragged_clouds),
    "fscore": Entry(partial(pointops.metrics.fscore, threshold=0.2), ragged_clouds, trained=()),
    "density_aware_chamfer": chamfer(
        partial(pointops.metrics.density_aware_chamfer, alpha=10), ragged_clouds
    ),
    "approx_match": emd(pointops.approx_match, clouds, trained=(), tolerance=5e-3),
    "match_cost": Entry(pointops.match_cost, matched_clouds),
    "approx_emd": emd(pointops.approx_emd, clouds),
    "approx_emd_unsquared": emd(
        partial(pointops.approx_emd, squared=False, reduction="none"), ragged_clouds
    ),
    "certified_match": Entry(partial(certified_match, tolerance=4e-6), sheared_lattices),
    "certified_emd": Entry(partial(pointops.certified_emd, squared=False), ragged_twins),
    "roi_mask": Entry(pointops.roi_mask, scenes("xyz", "boxes"), trained=()),
    "points_in_boxes": Entry(pointops.points_in_boxes, boxes_by_scene, trained=()),
    "roi_avg_pool": pooling(pointops.roi_avg_pool, scenes("features", "mask")),
    "roi_pool": pooling(pointops.roi_pool, scenes("features", "xyz", "boxes")),
    "roi_max_pool": pooling(
        partial(pointops.roi_pool, reduce="max"), scenes("xyz", "features", "boxes")
    ),
    "corr_index": Entry(
        partial(pointops.corr_index, radius=1), volumes, ("volume", "coords"), features=("volume",)
    ),
    "corr_pyramid": pyramid(look_up, maps),
    "corr_pyramid_stored": pyramid(partial(look_up, store_volume=True), maps),
    "voxel_query": Entry(sparse_query, voxels, trained=()),
    "voxel_query_dense": Entry(query, dense_voxels, trained=()),
    "voxel_group": pooling(pointops.voxel_group, groups, second_derivative=True),
}


def each_entry(keep=lambda entry: True):
    kept = {name: entry for name, entry in ENTRIES.items() if keep(entry)}
    return pytest.mark.parametrize("entry", kept.values(), ids=kept.keys())


def takes(*names):
    return lambda entry: set(names) <= set(entry.make(1, 1))


def has_gradients(entry):
    return bool(entry.trained)
