"""Draws the guides' pictures, each from generated data by the ops that it shows."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize, pad

import pointops

RED, BLUE, GOLD, GREY = "#d1495b", "#30638e", "#edae49", "#c9ccd0"


def dots(axes: Axes, points: Tensor, colour: str | Tensor, size: float = 9) -> None:
    axes.scatter(*points[:, :2].T, s=size, c=colour, linewidths=0, zorder=2)


def links(axes: Axes, starts: Tensor, ends: Tensor, colour: str) -> None:
    segments = torch.stack(torch.broadcast_tensors(starts, ends), -2).view(-1, 2, 2)
    axes.add_collection(LineCollection(segments.numpy(), colors=colour, linewidths=0.8, zorder=1))


def outline(axes: Axes, box: Tensor, colour: str, width: float = 1.5) -> None:
    x, y, _, dx, dy, _, heading = box.tolist()
    turn = {"angle": math.degrees(heading), "rotation_point": "center"}
    corner = x - dx / 2, y - dy / 2
    axes.add_patch(Rectangle(corner, dx, dy, **turn, fill=False, ec=colour, lw=width, zorder=3))
    axes.autoscale_view()


def flower(count: int, petals: int = 5, depth: float = 0.25) -> Tensor:
    angle = torch.arange(count) * 2 * math.pi / count
    radius = 1 + depth * (petals * angle).cos()
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1)


def thinning(panels: Sequence[Axes]) -> Sequence[str]:
    cloud = flower(4000) * torch.rand(4000, 1) ** 1.2
    idx = pointops.farthest_points(cloud, 128)
    for axes, picks in zip(panels, [torch.randperm(4000)[:128], idx, idx[:32]], strict=True):
        dots(axes, cloud, GREY, 3)
        dots(axes, pointops.group(cloud, picks), RED, 14)
    return "128 points at random", "farthest_points(x, 128)", "Its first 32 picks"


def neighbors(panels: Sequence[Axes]) -> Sequence[str]:
    y = torch.cat([torch.rand(60, 2), torch.randn(120, 2) * 0.11 + torch.tensor([0.3, 0.65])])
    x = torch.tensor([[0.3, 0.65], [0.75, 0.25]])
    within = [pointops.radius_neighbors(x, y, 0.17, 8, order=o) for o in ("nearest", "index")]
    for axes, found in zip(panels, [pointops.knn(x, y, 8), *within], strict=True):
        dots(axes, y, GREY)
        for query, idx in zip(x, found.idx, strict=True):
            links(axes, query, y[idx[idx >= 0]], BLUE)
            dots(axes, y[idx[idx >= 0]], BLUE, 14)
            if axes is not panels[0]:
                axes.add_patch(Circle(query.tolist(), 0.17, color=RED, alpha=0.12, lw=0))
        dots(axes, x, RED, 24)
    return "knn(x, y, 8)", "radius_neighbors(x, y, 0.17, 8)", 'The same with order="index"'


def grouping(panels: Sequence[Axes]) -> Sequence[str]:
    cloud = flower(5000) * torch.rand(5000, 1).sqrt()
    colours = (cloud @ torch.tensor([[2.0, -1, 0.5], [0.5, 2, -2]])).sin() * 0.4 + 0.5
    noisy = (colours + torch.randn(5000, 3) * 0.2).clamp(0, 1)
    centres = pointops.group(cloud, pointops.farthest_points(cloud, 100))
    pooled = pointops.group_reduce(noisy, pointops.knn(centres, cloud, 32).idx, "mean")
    dist, idx = pointops.knn(cloud, centres, 3)
    spread = pointops.interpolate(pooled, idx, pointops.inverse_distance_weights(dist, idx))
    dots(panels[0], cloud, noisy, 6)
    dots(panels[1], cloud, "#eeeeee", 6)
    dots(panels[1], centres, pooled, 60)
    dots(panels[2], cloud, spread, 6)
    return "Features, as colours", "group, then a mean", "interpolate"


def chamfer(panels: Sequence[Axes]) -> Sequence[str]:
    x, y = flower(50, depth=0) * 0.55 + 0.1, flower(70)
    found = pointops.chamfer_neighbors(x, y)
    links(panels[0], x, y[found.idx1], RED)
    links(panels[1], y, x[found.idx2], BLUE)
    fitted = x.clone().requires_grad_()
    for _ in range(50):
        [grad] = torch.autograd.grad(pointops.chamfer_distance(fitted, y), fitted)
        fitted = fitted - 3 * grad
    for axes, cloud in zip(panels, [x, x, fitted.detach()], strict=True):
        dots(axes, y, BLUE, 14)
        dots(axes, cloud, RED, 14)
    return "dist1: from x (red) to y", "dist2: from y (blue) to x", "x after gradient descent"


def transport(panels: Sequence[Axes]) -> Sequence[str]:
    x, y = flower(9, depth=0) * 0.45, flower(60)
    weights = 1.2 + x[:, 0] * 2
    plan = pointops.certified_transport(x, y, x_weights=weights, tolerance=1e-4)
    used = plan.mass > 0
    sizes = weights / weights.sum() * 60 * 14
    links(panels[1], x[plan.source[used]], y[plan.target[used]], GREY)
    for axes in panels[:2]:
        axes.scatter(*x.T, s=sizes, c=RED, linewidths=0, zorder=2)
        dots(axes, y, BLUE, 14)
    panels[2].scatter(*x.T, s=sizes, c=plan.x_potential, cmap="autumn", linewidths=0)
    panels[2].scatter(*y.T, s=14, c=plan.y_potential, cmap="winter", linewidths=0)
    return "x (red), sized by weight, and y", "source to target", "x_potential and y_potential"


def metrics(panels: Sequence[Axes]) -> Sequence[str]:
    y = flower(150)
    noise = torch.randn(150, 2)
    strays = torch.cat([y[4:] + noise[4:] * 0.01, noise[:4] * 0.1])
    titles = []
    cases = {"Noisy": y + noise * 0.07, "A part missing": y[:115], "A few strays": strays}
    for axes, (name, x) in zip(panels, cases.items(), strict=True):
        dots(axes, y, GREY, 30)
        dots(axes, x, RED)
        _, precision, recall = pointops.metrics.fscore(x, y, threshold=0.06)
        cd_l1, hausdorff = pointops.metrics.cd_l1(x, y), pointops.metrics.hausdorff(x, y)
        titles.append(
            f"{name}\ncd_l1 {cd_l1:.3f}, hausdorff {hausdorff:.2f}\n"
            f"precision {precision:.2f}, recall {recall:.2f}"
        )
    return titles


def cars() -> Tensor:
    places = [(2.5, 7.5, 0.4), (7.5, 6, -1.1), (3.5, 2.2, -0.2)]
    return torch.tensor([[x, y, 0, 4, 2, 2, heading] for x, y, heading in places])


def boxes(panels: Sequence[Axes]) -> Sequence[str]:
    a, b = torch.tensor([[0, 0, 0, 4, 2, 2, 0.2], [0.6, 0.2, 0, 4, 2, 2, 0.9]])
    outline(panels[0], a, BLUE)
    outline(panels[0], b, RED)
    noise = torch.randn(45, 7) * torch.tensor([0.3, 0.3, 0, 0.2, 0.1, 0, 0.12])
    proposals = cars().repeat(15, 1) + noise
    keep, count = pointops.nms(proposals, -noise.norm(dim=1), 0.1)
    for box in proposals:
        outline(panels[1], box, BLUE, 0.5)
        outline(panels[2], box, GREY, 0.5)
    for box in proposals[keep[:count]]:
        outline(panels[2], box, RED, 2)
    iou = pointops.box_iou(a[None], b[None]).item()
    return f"box_iou: {iou:.2f}", f"{len(proposals)} proposals", f"nms keeps {count}"


def regions(panels: Sequence[Axes]) -> Sequence[str]:
    xyz = pad(torch.rand(1, 2500, 2) * 10, (0, 1))
    features = (xyz[..., :1] + xyz[..., 1:2]).mul(0.9).sin()
    style = {"linewidths": 0, "cmap": "viridis", "vmin": -1, "vmax": 1, "zorder": 2}
    holder = pointops.points_in_boxes(xyz, cars()[None])[0]
    dots(panels[0], xyz[0], GREY, 5)
    for number, colour in enumerate([RED, BLUE, GOLD]):
        dots(panels[0], xyz[0, holder == number], colour)
    panels[1].scatter(*xyz[0, :, :2].T, s=9, c=features[0, :, 0], **style)
    scenes = torch.zeros(3, dtype=torch.int64)
    pooled = pointops.roi_grid_pool(xyz, features, cars(), scenes, (4, 2, 1), reduce="mean")
    dots(panels[2], xyz[0], GREY, 5)
    corners = torch.complex(torch.arange(-2.0, 3)[:, None], torch.arange(-1.0, 2))
    for box, cells in zip(cars(), pooled, strict=True):
        turned = corners * (1j * box[6]).exp() + torch.complex(box[0], box[1])
        panels[2].pcolormesh(turned.real, turned.imag, cells[:, :, 0, 0], **style)
        for axes in panels:
            outline(axes, box, "black", 1)
    return "points_in_boxes", "A feature of each point", "roi_grid_pool, 4 x 2 cells"


def voxelization(panels: Sequence[Axes]) -> Sequence[str]:
    xyz = pad(flower(700)[torch.randperm(700)] * 5.5 + torch.randn(700, 2) * 0.3 + 8, (0, 1))
    voxels = pointops.voxelize(xyz, (1, 1, 1), (0, 0, 0, 16, 16, 1), max_points=4)
    counts = torch.full((16, 16), torch.nan)
    counts[voxels.coords[:, 2], voxels.coords[:, 3]] = voxels.count.float()
    dots(panels[0], xyz, BLUE, 5)
    panels[1].pcolormesh(counts, cmap="Blues", vmin=-3)
    dots(panels[2], xyz, GREY, 5)
    dots(panels[2], xyz[voxels.idx[voxels.idx >= 0]], RED, 6)
    for axes in panels:
        axes.hlines(range(17), 0, 16, GREY, linewidths=0.4)
        axes.vlines(range(17), 0, 16, GREY, linewidths=0.4)
        axes.use_sticky_edges = False
    return "Points", "coords, shaded by count", "idx, with max_points=4"


def voxel_query(panels: Sequence[Axes]) -> Sequence[str]:
    coords = pad((torch.rand(11, 11) < 0.6).nonzero(), (2, 0))
    xyz, query = coords[:, 1:].flip(1) + 0.5, torch.tensor([[5.2, 5.8, 0.5]])
    search = xyz, pointops.VoxelGrid(coords, (1, 1, 11, 11)), query, torch.tensor([[0, 0, 5, 5]])
    cases = [(49, "scan"), (8, "scan"), (8, "nearest")]
    for axes, (nsample, order) in zip(panels, cases, strict=True):
        found = pointops.voxel_query(
            *search, max_range=(0, 3, 3), radius=3.2, nsample=nsample, order=order
        )
        axes.hlines(range(12), 0, 11, GREY, linewidths=0.4)
        axes.vlines(range(12), 0, 11, GREY, linewidths=0.4)
        axes.add_patch(Rectangle((2, 2), 7, 7, fill=False, ec=RED))
        axes.add_patch(Circle(query[0, :2].tolist(), 3.2, color=RED, alpha=0.12, lw=0))
        dots(axes, xyz, GREY, 24)
        dots(axes, xyz[found.idx[0]], BLUE, 30)
        dots(axes, query, RED, 30)
    return "Within max_range and radius", 'nsample=8, order="scan"', 'nsample=8, order="nearest"'


def correlation(panels: Sequence[Axes]) -> Sequence[str]:
    fmap1 = normalize(avg_pool2d(avg_pool2d(torch.randn(1, 256, 52, 52), 3, 1), 3, 1))
    fmap2 = fmap1.roll((-3, 7), (2, 3))
    pyramid = pointops.CorrPyramid(fmap1, fmap2, radius=4, num_levels=3, scale=1)
    windows = pyramid(torch.full((1, 2, 48, 48), 24.0))[0, :, 24, 24].view(3, 9, 9)
    for axes, window in zip(panels, windows, strict=True):
        axes.imshow(window.T, cmap="Blues", vmin=-0.2, vmax=0.7, extent=(-4.5, 4.5, 4.5, -4.5))
        dots(axes, torch.zeros(1, 2), RED, 30)
    return [f"Level {level}: {4 * 2**level} pixels each way" for level in range(3)]


def sparse_convolution(panels: Sequence[Axes]) -> Sequence[str]:
    cells = (flower(300, 3, 0.3) * 7 + 12).long().unique(dim=0)
    strided = {"stride": 2, "padding": 1, "mode": "regular"}
    for axes, options in zip(
        panels, [{}, strided, {"padding": 1, "mode": "transposed"}], strict=True
    ):
        m = pointops.kernel_map(pad(cells, (1, 0)), (1, 24, 24), 3, **options)
        side = 24 / m.grid_shape[1]
        for corner in (m.coords[:, 1:] * side - side / 2).tolist():
            axes.add_patch(Rectangle(corner, side, side, fc=GOLD, ec="white", lw=0.8))
        dots(axes, cells, BLUE, 12)
        axes.set(xlim=(0, 24), ylim=(0, 24))
    return "Submanifold, 3 x 3", "Regular, with stride 2", "Transposed, with stride 1"


PICTURES = [
    boxes,
    chamfer,
    correlation,
    grouping,
    metrics,
    neighbors,
    regions,
    sparse_convolution,
    thinning,
    transport,
    voxel_query,
    voxelization,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "pictures")
    into = parser.parse_args().into
    for draw in PICTURES:
        torch.manual_seed(0)
        figure = Figure(figsize=(9, 3.2), layout="constrained")
        panels = figure.subplots(1, 3)
        for axes, title in zip(panels, draw(panels), strict=True):
            axes.set_title(title, fontsize=11)
            axes.set_aspect(1, anchor="N")
            axes.set_axis_off()
        path = into / f"{draw.__name__}.png"
        figure.savefig(path, dpi=100)
        # A palette makes the file much smaller.
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path)


if __name__ == "__main__":
    main()
