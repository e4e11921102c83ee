"""Slow and obvious versions of the ops, in float64."""

import math
import operator

import torch


def distances(x, y, norm=2):
    difference = x[:, None].double() - y[None].double()
    return difference.abs().sum(-1) if norm == 1 else difference.square().sum(-1)


def root(squared):
    """A square root whose gradient at zero is zero."""
    return torch.where(squared > 0, torch.where(squared > 0, squared, 1).sqrt(), 0)


def nearest_neighbor(x, y, norm=2):
    table = distances(x, y, norm)
    idx = table.argmin(1)
    return table.gather(1, idx[:, None])[:, 0], idx


def chamfer_distance(x, y, squared=True):
    ways = nearest_neighbor(x, y)[0], nearest_neighbor(y, x)[0]
    return sum((dist if squared else root(dist)).mean() for dist in ways)


def trimmed_size(cloud):
    left_out = 0 if len(cloud) < 16 else -(-len(cloud) // 128)
    ordered = cloud.detach().double().sort(0).values
    return (ordered[-1 - left_out] - ordered[left_out]).max().item()


def approx_match(x, y):
    """The original's match of the clouds at the size that they are matched at."""
    size = max(trimmed_size(x), trimmed_size(y)) or 1
    octaves = math.log2(size)
    matched = octaves if abs(octaves) <= 3 else math.copysign(3 * max(4 - abs(octaves), 0), octaves)
    return original_match(x, y, scale=2**matched / size)


@torch.no_grad()
def original_match(x, y, rounds=10, scale=1):
    table = distances(x, y) * scale**2
    n, m = table.shape
    left, right = table.new_full((n,), max(n, m) / n), table.new_full((m,), max(n, m) / m)
    match = torch.zeros_like(table)
    for sharpness in [*(4.0**power for power in range(7, -2, -1)), 0.0][:rounds]:
        kernel = torch.exp(-sharpness * table)
        u = left / (1e-9 + kernel @ right)
        asked = right * (u @ kernel)
        v = (right / (asked + 1e-9)).clamp(max=1) * right
        right = (right - asked).clamp(min=0)
        moved = kernel * u[:, None] * v
        match += moved
        left = (left - moved.sum(1)).clamp(min=0)
    return match


def match_cost(x, y, match, squared=True):
    table = distances(x, y)
    return (match * (table if squared else root(table))).sum()


def roi_mask(xyz, boxes, batch_indices):
    boxes = boxes.double()[:, None]
    x, y, z = (xyz.double()[batch_indices] - boxes[..., :3]).unbind(-1)
    local = torch.complex(x, y) * torch.exp(-1j * boxes[..., 6])
    dx, dy, dz = boxes[..., 3:6].unbind(-1)
    footprint = (local.real.abs() < dx / 2 + 1e-5) & (local.imag.abs() < dy / 2 + 1e-5)
    return footprint & (z.abs() <= dz / 2)


def pool(features, mask, batch_indices, reduce):
    def over(members):
        if len(members) == 0 or reduce == "sum":
            return members.sum(0)
        return members.mean(0) if reduce == "mean" else members.max(0).values

    wide = features.double()
    return torch.stack([over(wide[b][row]) for row, b in zip(mask, batch_indices, strict=True)])


def voxel_query(xyz, coords, new_xyz, new_coords, max_range, radius, nsample, order):
    """Lists of the rows of `idx`, and of the counts."""
    owners = {tuple(cell): i for i, cell in reversed(list(enumerate(coords.tolist())))}
    rows, counts = [], []
    for squared, (batch, *centre) in zip(
        distances(new_xyz, xyz).tolist(), new_coords.tolist(), strict=True
    ):
        axes = [range(c - r, c + r + 1) for c, r in zip(centre, max_range, strict=True)]
        window = [[batch], *axes]
        met = [i for cell, i in sorted(owners.items()) if all(map(operator.contains, window, cell))]
        hits = [i for i in met if squared[i] <= radius**2]
        hits = (sorted(hits, key=squared.__getitem__) if order == "nearest" else hits)[:nsample]
        rows.append(hits + (hits[:1] or [-1]) * (nsample - len(hits)))
        counts.append(len(hits))
    return rows, counts


def corr_index(volume, coords, radius):
    """The lookup by `grid_sample`, in its inputs' type."""
    batch, height, width, height2, width2 = volume.shape
    steps = torch.arange(-radius, radius + 1, device=coords.device)
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1)
    at = coords.permute(0, 2, 3, 1).reshape(-1, 1, 1, 2) + offsets
    grid = (2 * at + 1) / at.new_tensor([width2, height2]) - 1
    # Half precision is too coarse for the grid, so the slices take the grid's type.
    slices = volume.reshape(-1, 1, height2, width2).to(grid.dtype)
    samples = torch.nn.functional.grid_sample(slices, grid, align_corners=False).to(volume.dtype)
    return samples.view(batch, height, width, *offsets.shape[:2]).permute(0, 3, 4, 1, 2)


def corr_pyramid(fmap1, fmap2, coords, radius, num_levels, scale=None):
    volume = torch.einsum("nchw,ncyx->nhwyx", fmap1, fmap2) * (scale or fmap1.shape[1] ** -0.5)
    levels = []
    for level in range(num_levels):
        if level:
            volume = torch.nn.functional.avg_pool2d(volume.flatten(0, 1), 2).unflatten(
                0, volume.shape[:2]
            )
        levels.append(corr_index(volume, coords / 2**level, radius).flatten(1, 2))
    return torch.cat(levels, 1)


def stereo_index(volume, coords, radius):
    """Weights each cell of a volume (N, H, W1, W2) by the hat function around each sample."""
    at = coords + torch.arange(-radius, radius + 1, device=coords.device).view(-1, 1, 1)
    gaps = at[..., None] - torch.arange(volume.shape[3], device=coords.device)
    return ((1 - gaps.abs()).relu() * volume[:, None]).sum(4)


def stereo_pyramid(fmap1, fmap2, coords, radius, num_levels, scale=None):
    volume = torch.einsum("nchw,nchx->nhwx", fmap1, fmap2) * (scale or fmap1.shape[1] ** -0.5)
    levels = [volume.unfold(3, 2**n, 2**n).mean(4) for n in range(num_levels)]
    return torch.cat([stereo_index(v, coords / 2**n, radius) for n, v in enumerate(levels)], 1)
