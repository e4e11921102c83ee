"""Random, valid calls of every op, with what must hold of their results whatever the values."""

import math
import random
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial

import torch
from support import assert_same

import pointops
from pointops import metrics
from pointops.compat import droid, emd, pointnet2

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

# Vector widths, warps, tiles, and the sizes at which kernels hand over to others.
EDGES = (8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)


@dataclass(frozen=True)
class Case:
    function: Callable
    inputs: dict  # Tensors by keyword, on the CPU.
    trained: tuple = ()
    # Takes the results, on the CPU, and asserts what only this op promises.
    check: Callable = lambda *results: None
    # Whether CUDA's results are the CPU's to the bit.
    same_on_all_devices: bool = False
    # False where tame inputs may give NaN.
    finite: bool = True
    # As in `Entry`.
    repeats_on_cuda: bool = True


class Draw(random.Random):
    """Random sizes, types and tensors. Unless it is `tame`, tensors hold extreme values."""

    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(self.getrandbits(32))
        self.tame = self.chance(0.4)
        self._double = self.chance(0.3)

    def chance(self, probability):
        return self.random() < probability

    def size(self, most, least=0):
        edges = [edge for edge in EDGES if edge < most]
        if self.chance(0.04):
            return least
        if edges and self.chance(0.4):
            return self.choice(edges) + self.randint(-1, 1)
        if self.chance(0.2):
            return self.randint(most // 2 + 1, most)
        return max(least, int((most + 1) ** self.random()))

    def features(self, *shape, dtype=None):
        return self._spoilt(torch.randn(shape).to(dtype or self.choice(FLOATS)))

    def coordinates(self, values):
        """All of one call's are float64, or none is."""
        narrow = self.choice(FLOATS[:2]) if self.chance(0.2) else torch.float32
        return self._spoilt(values.to(torch.float64 if self._double else narrow))

    def points(self, *shape):
        values = torch.rand(shape)
        tied, equal, on_a_line = (values * 4).round() / 4, values * 0, values[..., :1].expand(shape)
        return self.coordinates(self.choice([values, values, values * 30, tied, equal, on_a_line]))

    def integers(self, low, high, *shape):
        values = torch.randint(low, max(high, low + 1), shape)
        return values.int() if self.chance(0.5) else values

    def spoil(self, values, extremes):
        if not self.tame and values.numel():
            for extreme in self.sample(extremes, self.randint(0, 3)):
                count = self.choice([1, 1, 3, values.numel() // 8, 2 * values.numel()])
                values.view(-1)[torch.randint(values.numel(), (count,))] = extreme
        return values

    def _spoilt(self, values):
        limits = torch.finfo(values.dtype)
        large = [limits.max, limits.min, limits.max**0.5, min(2.0**31, limits.max)]
        return self.spoil(values.contiguous(), [math.nan, math.inf, -math.inf, limits.tiny, *large])


def assert_within(values, low, high):
    """`high` is excluded, and may be a tensor."""
    assert ((low <= values) & (values < high)).all()


def clouds(draw, most, ragged=True):
    n, m = draw.size(most), draw.size(most)
    batch = draw.size(max(2, min(70, 2 * most // max(n, m, 1))))
    dims = draw.choice([1, 2, 3, 3, 3, 4, 5, 9, 17])
    if dims not in (2, 3, 4):  # These have no shortcuts.
        n, m = min(n, 1100), min(m, 1100)
    inputs = {"x": draw.points(batch, n, dims), "y": draw.points(batch, m, dims)}
    for name, capacity in [("x_lengths", n), ("y_lengths", m)]:
        if ragged and draw.chance(0.4):
            inputs[name] = draw.integers(0, capacity + 1, batch)
    return inputs


def usable(inputs, side):
    """Which points are neither padding nor non-finite."""
    cloud = inputs[side]
    lengths = inputs.get(f"{side}_lengths", torch.tensor([cloud.shape[1]]))
    return (torch.arange(cloud.shape[1]) < lengths[:, None]) & cloud.isfinite().all(-1)


def check_neighbors(inputs, own, other, dist, idx, norm=2):
    assert_within(idx, -1, inputs[other].shape[1])
    targets = usable(inputs, other)
    assert_same(idx >= 0, usable(inputs, own) & targets.any(1, keepdim=True))
    pair, query = (idx >= 0).nonzero().T
    assert targets[pair, idx[pair, query]].all()
    offsets = inputs[own].to(dist)[pair, query] - inputs[other].to(dist)[pair, idx[pair, query]]
    # Near overflow, the order of rounding decides between the largest number and infinity.
    largest = torch.finfo(dist.dtype).max
    expected = offsets.abs().pow(norm).sum(-1).clamp(max=largest)
    torch.testing.assert_close(dist[pair, query].clamp(max=largest), expected)


def nearest_neighbor(draw):
    inputs, norm = clouds(draw, 9000), draw.choice([1, 2])
    check = partial(check_neighbors, inputs, "x", "y", norm=norm)
    function = partial(pointops.nearest_neighbor, norm=norm)
    return Case(function, inputs, ("x", "y"), check, same_on_all_devices=True)


def chamfer_neighbors(draw):
    def check(dist1, dist2, idx1, idx2):
        check_neighbors(inputs, "x", "y", dist1, idx1)
        check_neighbors(inputs, "y", "x", dist2, idx2)

    inputs = clouds(draw, 9000)
    return Case(pointops.chamfer_neighbors, inputs, ("x", "y"), check, same_on_all_devices=True)


def never_negative(*results):
    assert not any((result < 0).any() for result in results)


def loss(function, most, draw):
    options = {"squared": draw.chance(0.5), "reduction": draw.choice(["mean", "sum", "none"])}
    return Case(partial(function, **options), clouds(draw, most), ("x", "y"), never_negative)


def metric(draw):
    scores = [metrics.cd_l1, metrics.cd_l2, metrics.hausdorff, metrics.density_aware_chamfer]
    function = draw.choice([*scores, metrics.fscore])
    return Case(function, clouds(draw, 600), ("x", "y") * (function in scores), finite=False)


def approx_match(draw):
    inputs = clouds(draw, 600, ragged=False)
    with_whole_masses = draw.chance(0.3)

    def function(x, y):
        return (emd.approxmatch_forward if with_whole_masses else pointops.approx_match)(x, y)

    return Case(function, inputs, check=never_negative)


def match_cost(draw):
    inputs = clouds(draw, 600, ragged=False)
    match = draw.coordinates(torch.rand(*inputs["x"].shape[:2], inputs["y"].shape[1]))
    function = partial(pointops.match_cost, squared=draw.chance(0.5))
    return Case(function, inputs | {"match": match}, ("x", "y"))


def equal_clouds(draw, most):
    batch, size, dims = draw.size(4), draw.size(most), draw.choice([1, 2, 3, 3, 3, 4, 5, 9])
    inputs = {name: draw.points(batch, size, dims) for name in "xy"}
    return inputs | ({"lengths": draw.integers(0, size + 1, batch)} if draw.chance(0.4) else {})


def certified_match(draw):
    def check(cost, lower_bound, assignment, converged):
        x, y = inputs["x"], inputs["y"]
        for pair, length in enumerate(inputs.get("lengths", [x.shape[1]] * len(x))):
            assert_within(assignment[pair], -1, length)
            assert (assignment[pair, length:] == -1).all()
            if x[pair, :length].isfinite().all() and y[pair, :length].isfinite().all():
                assert assignment[pair, :length].sort().values.tolist() == list(range(length))
            else:
                assert cost[pair].isnan()
        assert not (lower_bound > cost * (1 + 1e-5)).any()
        assert (cost <= (1 + tolerance + 1e-5) * lower_bound)[converged].all()
        assert converged.all() or not draw.tame

    inputs, tolerance = equal_clouds(draw, 1100), draw.choice([1e-4, 0.01, 0.01, 1])
    function = partial(pointops.certified_match, squared=draw.chance(0.5), tolerance=tolerance)
    return Case(function, inputs, ("x", "y"), check)


def certified_emd(draw):
    options = {"squared": draw.chance(0.5), "reduction": draw.choice(["mean", "sum", "none"])}
    function = partial(pointops.certified_emd, **options)
    return Case(function, equal_clouds(draw, 300), ("x", "y"), never_negative)


def sets_of_clouds(draw, least=0):
    distance = draw.choice(["chamfer", "approx_emd", "certified_emd"])
    dims = draw.choice([1, 2, 3, 3, 3, 4, 5])
    most = 5000 if distance == "chamfer" and dims in (2, 3, 4) else 300
    n = draw.size(most)
    m = n if distance == "certified_emd" else draw.size(most)
    inputs = {
        "samples": draw.points(draw.size(4, least), n, dims),
        "references": draw.points(draw.size(4, least), m, dims),
    }
    return inputs, {"distance": distance, "squared": draw.chance(0.5)}


def pairwise(draw):
    inputs, options = sets_of_clouds(draw)
    return Case(partial(metrics.pairwise, **options), inputs, check=never_negative)


def generative_scores(draw):
    def function(samples, references):
        return torch.tensor(astuple(metrics.generative_scores(samples, references, **options)))

    def check(scores):
        never_negative(scores)
        assert not (scores[1:] > 1).any()

    inputs, options = sets_of_clouds(draw, least=1)
    return Case(function, inputs, check=check)


def boxes(draw, *count):
    return draw.coordinates(torch.rand(*count, 7) * draw.choice([0.3, 1, 7]))


def scenes(draw, *names):
    batch, points = draw.size(5), draw.size(9000)
    regions = draw.size(1100 if points < 1100 else 70) if batch else 0
    mask = torch.rand(regions, points) < draw.choice([0.01, 0.5, 1])
    made = {
        "xyz": draw.points(batch, points, 3),
        "features": draw.features(batch, points, draw.size(300 if points < 300 else 20)),
        "boxes": boxes(draw, regions),
        "mask": mask if draw.chance(0.5) else mask.byte() * draw.choice([1, 2, 128, 255]),
    }
    return {name: made[name] for name in names} | {
        "batch_indices": draw.integers(0, batch, regions)
    }


def roi_mask(draw):
    def check(mask):
        assert not (mask & ~inputs["xyz"].isfinite().all(-1)[inputs["batch_indices"]]).any()
        assert_within(mask.view(torch.uint8), 0, 2)

    def as_in_pointnet2(xyz, boxes, batch_indices):
        return pointnet2.roi_mask(boxes, batch_indices, xyz).view(torch.bool)

    inputs = scenes(draw, "xyz", "boxes")
    return Case(as_in_pointnet2 if draw.chance(0.3) else pointops.roi_mask, inputs, check=check)


def points_in_boxes(draw):
    def check(first):
        assert_within(first, -1, count)
        assert (first[~xyz.isfinite().all(-1)] == -1).all()

    xyz, count = draw.points(draw.size(5), draw.size(9000), 3), draw.size(300)
    return Case(
        pointops.points_in_boxes, {"xyz": xyz, "boxes": boxes(draw, len(xyz), count)}, check=check
    )


def pooling(function, inputs, mask):
    def check(pooled):
        assert not pooled[~mask.bool().any(1)].any()

    return Case(function, inputs, ("features",), check)


def roi_avg_pool(draw):
    inputs = scenes(draw, "features", "mask")
    return pooling(pointops.roi_avg_pool, inputs, inputs["mask"])


def roi_pool(draw):
    inputs = scenes(draw, "xyz", "features", "boxes")
    mask = pointops.roi_mask(inputs["xyz"], inputs["boxes"], inputs["batch_indices"])
    function = partial(pointops.roi_pool, reduce=draw.choice(["mean", "sum", "max"]))
    return pooling(function, inputs, mask)


def window_centres(draw, batch, size, reach):
    """Scattered, or a smooth flow, whose windows share their cells."""
    scattered = torch.rand(batch, 2, *size) * (reach + 8) - 4
    pixels = torch.stack(torch.meshgrid(*map(torch.arange, size), indexing="ij")).flip(0)
    return draw.coordinates(draw.choice([scattered, scattered.round(), pixels + scattered / reach]))


def lookup(function, inputs, **options):
    def check(samples):
        lost = ~inputs["coords"].isfinite().all(1)
        assert samples.movedim((-2, -1), (1, 2))[lost].isnan().all()

    return Case(function, inputs, tuple(inputs), check, **options)


RADII = (0, 1, 2, 3, 4, 4, 5, 9)


def corr_index(draw):
    batch, first, second = (
        draw.size(3),
        (draw.size(9), draw.size(35)),
        (draw.size(20), draw.size(35)),
    )
    inputs = {
        "volume": draw.features(batch, *first, *second),
        "coords": window_centres(draw, batch, first, max(*second, 1)),
    }
    return lookup(partial(pointops.corr_index, radius=draw.choice(RADII)), inputs)


def corr_pyramid(draw):
    levels, dtype = draw.randint(1, 4), draw.choice(FLOATS)
    batch, channels, first = draw.size(3), draw.size(140), (draw.size(9), draw.size(35))
    second = [2 ** (levels - 1) + draw.size(20) for _ in range(2)]
    inputs = {
        "fmap1": draw.features(batch, channels, *first, dtype=dtype),
        "fmap2": draw.features(batch, channels, *second, dtype=dtype),
        "coords": window_centres(draw, batch, first, max(second)),
    }
    options = {"radius": draw.choice(RADII), "num_levels": levels, "store_volume": draw.chance(0.5)}

    def function(fmap1, fmap2, coords):
        return pointops.CorrPyramid(fmap1, fmap2, **options)(coords)

    return lookup(function, inputs, repeats_on_cuda=False)


def corr_between_frames(draw):
    frames, edges, radius = draw.size(5, 1), draw.size(6), draw.choice(RADII)
    size = 2 + draw.size(9), 2 + draw.size(20)
    inputs = {
        "fmaps": draw.features(1, frames, draw.size(70), *size),
        "coords": window_centres(draw, edges, size, max(size)).movedim(1, -1)[None].contiguous(),
        "ii": draw.integers(0, frames, edges),
        "jj": draw.integers(0, frames, edges),
    }

    def function(fmaps, coords, ii, jj):
        return droid.AltCorrBlock(fmaps, num_levels=2, radius=radius)(coords, ii, jj)

    return Case(function, inputs, ("fmaps",), repeats_on_cuda=False)


def voxel_query(draw):
    def cells(count, margin):
        axes = [torch.randint(-margin, side + margin, (count,)) for side in sides]
        made = torch.stack([torch.randint(batch, (count,)), *axes], 1)
        return made.int() if draw.chance(0.5) else made

    batch, sides = draw.size(3, 1), [draw.size(most, 1) for most in (5, 12, 140)]
    coords, new_coords = cells(draw.size(5000), 0), cells(draw.size(300), 3)
    inputs = {
        name: draw.coordinates(voxels[:, 1:] + torch.rand(len(voxels), 3))
        for name, voxels in [("xyz", coords), ("new_xyz", new_coords)]
    }
    limits = torch.iinfo(new_coords.dtype)
    far = draw.spoil(new_coords[:, 1:].contiguous(), [limits.min, limits.max, limits.max // 2, -1])
    inputs["new_coords"] = torch.cat([new_coords[:, :1], far], 1)
    dense = draw.chance(0.5)
    inputs["grid"] = (
        draw.integers(-len(coords) - 2, len(coords), batch, *sides) if dense else coords
    )
    options = {
        "max_range": [draw.choice([0, 1, 2, 4, 40, 2**31, 2**63 - 1]) for _ in sides],
        "radius": draw.choice([0, 1, 3, 3, 50, 1e30, math.inf]),
        "nsample": draw.size(140, 1),
        "order": draw.choice(["scan", "nearest"]),
    }

    def function(xyz, grid, new_xyz, new_coords):
        grid = grid if dense else pointops.VoxelGrid(grid, (batch, *sides))
        return pointops.voxel_query(xyz, grid, new_xyz, new_coords, **options)

    def check(idx, count):
        assert_within(count, 0, options["nsample"] + 1)
        assert (idx[count == 0] == -1).all()
        assert_within(idx[count > 0], 0, len(coords))
        assert ((idx == idx[:, :1]) | (torch.arange(idx.shape[1]) < count[:, None])).all()
        offsets = inputs["xyz"].double()[idx[count > 0]] - inputs["new_xyz"][count > 0, None]
        assert offsets.isfinite().all()
        assert (offsets.norm(dim=-1) <= options["radius"] * (1 + 1e-6)).all()

    return Case(function, inputs, check=check, same_on_all_devices=True)


def voxel_group(draw):
    def check(grouped):
        assert_same(grouped, torch.cat([features, features.new_zeros(1, channels)])[idx])

    channels = draw.size(140)
    features = draw.features(draw.size(600), channels)
    idx = draw.integers(-1, len(features), draw.size(300), draw.size(35))
    return Case(pointops.voxel_group, {"features": features, "idx": idx}, ("features",), check)


CASES = {
    "nearest_neighbor": nearest_neighbor,
    "chamfer_neighbors": chamfer_neighbors,
    "chamfer_distance": partial(loss, pointops.chamfer_distance, 9000),
    "metric": metric,
    "approx_match": approx_match,
    "match_cost": match_cost,
    "approx_emd": partial(loss, pointops.approx_emd, 1100),
    "certified_match": certified_match,
    "certified_emd": certified_emd,
    "pairwise": pairwise,
    "generative_scores": generative_scores,
    "roi_mask": roi_mask,
    "points_in_boxes": points_in_boxes,
    "roi_avg_pool": roi_avg_pool,
    "roi_pool": roi_pool,
    "corr_index": corr_index,
    "corr_pyramid": corr_pyramid,
    "corr_between_frames": corr_between_frames,
    "voxel_query": voxel_query,
    "voxel_group": voxel_group,
}
