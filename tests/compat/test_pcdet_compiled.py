"""OpenPCDet's compiled modules, called as its wrappers call them, against loops and indexing."""

import itertools
import math

import pytest
import torch
from support import assert_near, assert_same, on_a_grid, reference
from support.boxes_reference import exact_iou
from support.compiled_calls import (
    UNTOUCHED,
    ball,
    farthest,
    floats,
    gradient,
    ints,
    squared_distances,
)

from pointops.compat.pcdet.bev_pool import bev_pool_ext
from pointops.compat.pcdet.ingroup_inds import ingroup_inds_cuda
from pointops.compat.pcdet.iou3d_nms import iou3d_nms_cuda
from pointops.compat.pcdet.pointnet2.pointnet2_batch import pointnet2_batch_cuda as batch
from pointops.compat.pcdet.pointnet2.pointnet2_stack import _vector_pool_buffers
from pointops.compat.pcdet.pointnet2.pointnet2_stack import pointnet2_stack_cuda as stack
from pointops.compat.pcdet.roiaware_pool3d import roiaware_pool3d_cuda as roiaware
from pointops.compat.pcdet.roipoint_pool3d import roipoint_pool3d_cuda as roipoint


def test_batched_searches(call):
    xyz, centres = on_a_grid(2, 40, 3, cells=5), on_a_grid(2, 6, 3, cells=5)
    centres[1, 2] = 50
    idx = ints(2, 6, 5)
    call(batch.ball_query_wrapper, 2, 40, 6, 0.5, 5, centres, xyz, idx)
    balls = [[ball(c, xyz[b], 0.5, 5) or [UNTOUCHED] * 5 for c in centres[b]] for b in range(2)]
    assert idx.tolist() == balls

    dist2, idx = floats(2, 6, 3), ints(2, 6, 3)
    call(batch.three_nn_wrapper, 2, 6, 40, centres, xyz, dist2, idx)
    nearest = squared_distances(centres, xyz).sort(stable=True)
    assert_same(idx, nearest.indices[..., :3].int())
    torch.testing.assert_close(dist2, nearest.values[..., :3])

    for module in (batch, stack):
        out = ints(2, 9)
        call(module.farthest_point_sampling_wrapper, 2, 40, 9, xyz, floats(2, 40, value=1e10), out)
        assert out.tolist() == [farthest(cloud, 9) for cloud in xyz]


@pytest.mark.parametrize("name", ["gather_points", "group_points", "three_interpolate"])
def test_batched_features(call, name):
    features, slots = torch.randn(2, 4, 10), () if name == "gather_points" else (3,)
    idx, weight = torch.randint(10, (2, 6, *slots)).int(), torch.rand(2, 6, 3)

    def expected(features):
        grouped = torch.stack([features[b][:, idx[b]] for b in range(2)])
        return (grouped * weight[:, None]).sum(3) if name == "three_interpolate" else grouped

    sizes = grad_sizes = 2, 4, 10, 6, *slots
    inputs = (idx,)
    if name == "three_interpolate":
        sizes, grad_sizes, inputs = (2, 4, 10, 6), (2, 4, 6, 10), (idx, weight)
    out, sums = floats(*expected(features).shape), floats(2, 4, 10, value=1)
    call(getattr(batch, f"{name}_wrapper"), *sizes, features, *inputs, out)
    assert_near(out, expected(features), 1e-6)
    grad = torch.randn_like(out)
    call(getattr(batch, f"{name}_grad_wrapper"), *grad_sizes, grad, *inputs, sums)
    assert_near(sums, 1 + gradient(expected, features, grad), 1e-6)


COUNTS, NEW_COUNTS = torch.tensor([[90, 30], [4, 3]]).int()
CLOUDS = [range(90)] * 4 + [range(90, 120)] * 3  # Of each query.


@pytest.fixture
def scene():
    xyz, new_xyz = on_a_grid(120, 3, cells=5), on_a_grid(7, 3, cells=5)
    new_xyz[1] = 50
    return xyz, COUNTS.clone(), new_xyz, NEW_COUNTS.clone()


def test_stacked_searches(call, scene):
    xyz, counts, new_xyz, new_counts = scene
    idx = ints(7, 5)
    call(stack.ball_query_wrapper, 2, 7, 0.5, 5, new_xyz, new_counts, xyz, counts, idx)
    balls = [ball(q, xyz[rows], 0.5, 5) for q, rows in zip(new_xyz, CLOUDS, strict=True)]
    assert idx.tolist() == [hits or [-1] + [UNTOUCHED] * 4 for hits in balls]

    dist2, idx = floats(7, 3), ints(7, 3)
    call(stack.three_nn_wrapper, new_xyz, new_counts, xyz, counts, dist2, idx)
    for query, rows in enumerate(CLOUDS):
        nearest = squared_distances(new_xyz, xyz[rows])[query].sort(stable=True)
        assert idx[query].tolist() == (nearest.indices[:3] + rows[0]).tolist()
        torch.testing.assert_close(dist2[query], nearest.values[:3])

    out, temp = ints(7), floats(120, value=1e10)
    call(stack.stack_farthest_point_sampling_wrapper, xyz, temp, counts, out, new_counts)
    assert out.tolist() == farthest(xyz[:90], 4) + [90 + row for row in farthest(xyz[90:], 3)]


def test_stacked_features(call):
    features, idx, weight = torch.randn(120, 4), torch.randint(30, (7, 3)).int(), torch.rand(7, 3)
    rows = idx + torch.tensor([[cloud[0]] for cloud in CLOUDS]).int()
    out, grad, sums = floats(7, 4, 3), torch.randn(7, 4, 3), floats(120, 4, value=1)
    call(stack.group_points_wrapper, 2, 7, 4, 3, features, COUNTS, idx, NEW_COUNTS, out)
    assert_same(out, features[rows].mT)
    call(stack.group_points_grad_wrapper, 2, 7, 4, 120, 3, grad, idx, NEW_COUNTS, COUNTS, sums)
    assert_near(sums, 1 + gradient(lambda f: f[rows].mT, features, grad), 1e-6)

    def mixed(features):
        return (features[rows] * weight[..., None]).sum(1)

    out, grad, sums = floats(7, 4), torch.randn(7, 4), floats(120, 4, value=1)
    call(stack.three_interpolate_wrapper, features, rows, weight, out)
    assert_near(out, mixed(features), 1e-6)
    call(stack.three_interpolate_grad_wrapper, grad, rows, weight, sums)
    assert_near(sums, 1 + gradient(mixed, features, grad), 1e-6)


def test_voxel_query(call):
    dense = torch.tensor([2, -1, 0, 1, -1, -1, -1]).int().view(1, 1, 1, 7)
    xyz = torch.tensor([[x, 0.0, 0] for x in (2, 3, 0)])
    coords = torch.tensor([[0, 0, 0, x] for x in (1, 6, 3)]).int()
    idx, centres = ints(3, 3), coords[:, 1:].flip(1).float()
    call(stack.voxel_query_wrapper, 3, 1, 1, 7, 3, 1.0, 0, 0, 2, centres, xyz, coords, dense, idx)
    assert idx.tolist() == [[2, 0, 2], [-1, UNTOUCHED, UNTOUCHED], [0, 1, 0]]


def near(scene, reach, is_ball):
    """For each query, the rows of its cloud within reach."""
    local = scene[0] - scene[2][:, None]
    inside = (local.norm(dim=2) if is_ball else local.abs().amax(2)) <= reach
    return [[row for row in rows if inside[query, row]] for query, rows in enumerate(CLOUDS)]


@pytest.mark.parametrize(("nsample", "is_ball"), [(-1, 0), (-1, 1), (2, 0)])
def test_lists_of_neighbours_and_the_three_nearest(call, scene, nsample, is_ball, monkeypatch):
    monkeypatch.setattr(_vector_pool_buffers, "_SLOTS_AT_ONCE", 100)
    expected = [rows[: nsample if nsample > 0 else None] for rows in near(scene, 0.5, is_ball)]
    for length in (1, 120):  # The first buffer is too short.
        lists, start_len, total = ints(7 * length), ints(7, 2), ints(1, value=0)
        search = stack.query_stacked_local_neighbor_idxs_wrapper_stack
        call(search, *scene, lists, start_len, total, length, 0.5, nsample, is_ball)
        assert total == sum(map(len, expected))
    assert [lists[start : start + size].tolist() for start, size in start_len] == expected

    xyz, _, new_xyz, _ = scene
    centres = new_xyz[:, None] + on_a_grid(2, 3, cells=3)
    idx, dist2 = ints(7, 2, 3), floats(7, 2, 3)
    search = stack.query_three_nn_by_stacked_local_idxs_wrapper_stack
    call(search, xyz, new_xyz, centres, idx, dist2, lists[: int(total)], start_len, 7, 2)
    for query, cell in itertools.product(range(7), range(2)):
        distances = squared_distances(centres[query], xyz)[cell].tolist()
        best = sorted((distances[row], row) for row in expected[query])
        best = (best + (best[:1] or [(math.inf, -1)]) * 3)[:3]
        assert (
            list(zip(dist2[query, cell].tolist(), idx[query, cell].tolist(), strict=True)) == best
        )


@pytest.mark.parametrize(("nsample", "is_ball", "first"), [(-1, 0, 0), (5, 1, 0), (-1, 0, 1)])
def test_vector_pooling(call, scene, nsample, is_ball, first):
    xyz, counts, new_xyz, new_counts = scene
    features, used = torch.randn(120, 2 if first else 4), torch.zeros(7, 4, 120)
    for query, rows in enumerate(near(scene, 0.6, is_ball)):
        for row in rows:
            x, _, z = (xyz[row] >= new_xyz[query]).tolist()
            if not (first and used[query, 2 * x + z].any()) and used[query].sum() != nsample:
                used[query, 2 * x + z, row] = 1

    def summed(features):
        return used @ features.unflatten(1, (-1, 2)).sum(1)

    for room in (3, 500):  # The first buffer is too short.
        sums, local, sizes = floats(7, 8, value=0), floats(7, 12, value=0), ints(7, 4, value=0)
        members = ints(room, 3)
        buffers, options = (sums, local, sizes, members), (0.6, 1, room, nsample, is_ball, first)
        inputs = xyz, counts, features, new_xyz, new_counts
        assert call(stack.vector_pool_wrapper, *inputs, *buffers, 2, 1, 2, *options) == used.sum()
    assert_same(sizes, used.sum(2).int())
    assert_near(sums, summed(features).flatten(1), 1e-6)
    assert_near(local, (used @ (xyz - new_xyz[:, None])).flatten(1), 1e-6)
    members = members[: int(used.sum())]
    assert sorted(members[:, [1, 2, 0]].tolist()) == used.nonzero().tolist()

    grad, grads = torch.randn(7, 8), torch.zeros_like(features)
    call(stack.vector_pool_grad_wrapper, grad, sizes, members, grads)
    shares = grad.view(7, 4, 2) / sizes.clamp(min=1)[..., None]
    assert_near(grads, gradient(summed, features, shares), 1e-6)


@pytest.fixture
def boxes():
    """The last is empty."""
    boxes = torch.cat([torch.rand(3, 3), torch.rand(3, 3) + 0.5, torch.rand(3, 1) * 6], 1)
    boxes[2, 0] = 50
    return boxes


def masks(points, boxes):
    return reference.roi_mask(points[None], boxes, torch.zeros(len(boxes)).long())


def test_points_in_boxes(call, boxes):
    points, first, mask = torch.rand(50, 3) * 2, ints(1, 50), ints(3, 50)
    call(roiaware.points_in_boxes_gpu, boxes[None], points[None], first)
    inside, lowest = masks(points, boxes).max(0)
    assert_same(first[0], torch.where(inside, lowest, UNTOUCHED).int())
    roiaware.points_in_boxes_cpu(boxes, points, mask)
    assert_same(mask, masks(points, boxes + torch.tensor([0, 0, 0, 0.02, 0.02, 0, 0])).int())


@pytest.mark.parametrize("method", [0, 1])
def test_pooling_over_cells(call, boxes, method):
    points, features, grid = torch.rand(200, 3), on_a_grid(200, 2, cells=3), (2, 3, 1)
    cells = {}
    for box, row in masks(points, boxes).nonzero().tolist():
        shift = complex(*(points[row] - boxes[box, :3])[:2].tolist())
        local = shift * complex(math.cos(boxes[box, 6]), -math.sin(boxes[box, 6]))
        x, y = (local.real / boxes[box, 3] + 0.5) * 2, (local.imag / boxes[box, 4] + 0.5) * 3
        cells.setdefault((box, int(x), int(y), 0), []).append(row)

    def expected(features):
        pooled = floats(3, *grid, 2)
        for cell, rows in cells.items():
            pooled[cell] = (
                features[rows[:4]].mean(0) if method else features[rows[:4]].max(0).values
            )
        return pooled

    argmax, lists, pooled = ints(3, *grid, 2), ints(3, *grid, 5, value=0), floats(3, *grid, 2)
    call(roiaware.forward, boxes, points, features, argmax, lists, pooled, method)
    assert_near(pooled, expected(features), 1e-6)
    for cell in itertools.product(*map(range, (3, *grid))):
        rows = cells.get(cell, [])[:4]
        assert lists[cell].tolist() == [len(rows), *rows, 0, 0, 0, 0][:5]
        if not method:
            winners = [rows[i] for i in features[rows].argmax(0)] if rows else [-1, -1]
            assert argmax[cell].tolist() == winners
    grad, sums = torch.randn_like(pooled), floats(200, 2, value=1)
    call(roiaware.backward, lists, argmax, grad, sums, method)
    assert_near(sums, 1 + gradient(expected, features, grad), 1e-6)


def test_pooling_with_no_boxes_or_no_points(call, boxes):
    for rois, points in ((boxes[:0], torch.rand(9, 3)), (boxes, torch.rand(0, 3))):
        for method in (0, 1):
            cells = len(rois), 1, 1, 1, 3
            argmax, lists, pooled, sums = ints(*cells), ints(*cells), floats(*cells), points.clone()
            call(roiaware.forward, rois, points, points, argmax, lists, pooled, method)
            call(roiaware.backward, lists, argmax, pooled, sums, method)
            assert_same((pooled, sums), (floats(*cells), points))


def test_pooling_of_points(call, boxes):
    points, features = torch.rand(1, 30, 3), torch.randn(1, 30, 2)
    pooled, empty = floats(1, 3, 40, 5), ints(1, 3, value=0)
    call(roipoint.forward, points, boxes[None], features, pooled, empty)
    rows = [mask.nonzero()[:, 0].tolist() for mask in masks(points[0], boxes)]
    assert empty.tolist() == [[0, 0, 1]]
    for box in range(2):
        assert_same(pooled[0, box], torch.cat([points, features], 2)[0, (rows[box] * 40)[:40]])
    assert_same(pooled[0, 2], floats(40, 5))


def test_bev_pool(call):
    x, grad = torch.randn(7, 2), torch.randn(2, 1, 3, 4, 2)
    coords = torch.tensor([[0, 3, 0, 1]] * 3 + [[1, 1, 0, 0]] + [[2, 0, 0, 0]] * 3).int()
    runs = torch.tensor([[3, 2], [0, 4]]).int()  # Rows 3 and 6 lie in neither.

    def expected(x):
        out = torch.zeros_like(grad)
        out[1, 0, 0, 3], out[0, 0, 2, 0] = x[:3].sum(0), x[4:6].sum(0)
        return out

    sizes = 2, torch.tensor(1), 3, 4
    assert_near(call(bev_pool_ext.bev_pool_forward, x, coords, *runs, *sizes), expected(x), 1e-6)
    found = call(bev_pool_ext.bev_pool_backward, grad, coords, *runs, *sizes)
    assert_same(found, gradient(expected, x, grad))


def test_ingroup_inds(call):
    out = torch.full((6,), -1)
    call(ingroup_inds_cuda.forward, torch.tensor([7, 2, 7, 7, 0, 2]), out)
    assert out.tolist() == [0, 0, 1, 2, 0, 1]


def test_iou_row_by_row(call, boxes):
    others, out = boxes + 0.1, floats(3, 1)
    call(iou3d_nms_cuda.boxes_aligned_iou_bev_cpu, boxes, others, out)
    pairs = zip(boxes.tolist(), others.tolist(), strict=True)
    assert_near(out, torch.tensor([[exact_iou(a, b, "bev")] for a, b in pairs]), 1e-4)


XYZ, ONE = torch.rand(1, 4, 3), ints(1, value=1)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (batch.ball_query_wrapper, (1, 4, 4, 1, 2, XYZ, XYZ, ints(1, 4, 3)), "idx must have shape"),
        (batch.three_nn_wrapper, (1, 4, 5, XYZ, XYZ, XYZ, XYZ), "known must have shape"),
        (
            batch.farthest_point_sampling_wrapper,
            (1, 4, 1, XYZ, XYZ[..., 0], ONE),
            "temp must start",
        ),
        (bev_pool_ext.bev_pool_forward, (XYZ[0], ints(4, 4), ONE * 4, ONE, 1, 1, 1, 1), "runs of"),
        (roiaware.backward, (ONE, ONE, floats(1, 1, 1, 1, 3), XYZ[0], 2), "method must be one of"),
    ],
)
def test_bad_arguments(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
