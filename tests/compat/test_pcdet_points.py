"""The searches of `pcdet.ops.pointnet2`, against loops."""

import itertools
import math

import pytest
import torch
from support import assert_near, assert_same, on_a_grid

from pointops.compat._shared.detection import filtered_search
from pointops.compat.pcdet.pointnet2.pointnet2_batch import pointnet2_utils as batch
from pointops.compat.pcdet.pointnet2.pointnet2_stack import pointnet2_utils as stack

STARTS, CLOUD_OF_QUERY = [0, 300, 300, 302], [0, 0, 0, 0, 0, 0, 1, 2, 2]


@pytest.fixture
def scene(device):
    """Clouds of 300, 0 and 2 points, with many on boundaries. The first query is far from all."""
    xyz, new_xyz = on_a_grid(302, 3, cells=6), on_a_grid(9, 3, cells=6)
    new_xyz[0], new_xyz[8] = 50, xyz[301]
    counts = torch.tensor([[300, 0, 2], [6, 1, 2]]).int()
    return [values.to(device) for values in (xyz, counts[0], new_xyz, counts[1])]


def points_around(scene):
    """For each query, the rows of its cloud, each with its position relative to the query."""
    xyz = scene[0].detach().cpu()
    for centre, cloud in zip(scene[2].detach().cpu(), CLOUD_OF_QUERY, strict=True):
        yield list(enumerate((xyz - centre).tolist()))[STARTS[cloud] : STARTS[cloud + 1]]


def within(points, reach, ball):
    size = (lambda p: math.hypot(*p)) if ball else (lambda p: max(map(abs, p)))
    return [(row, local) for row, local in points if size(local) <= reach]


def test_ball_query_and_grouping(scene):
    xyz, counts, new_xyz, new_counts = scene
    leaves = xyz.requires_grad_(), new_xyz.requires_grad_(), torch.randn_like(xyz).requires_grad_()
    features = leaves[2]
    hits = [[row for row, p in points if math.hypot(*p) < 0.5] for points in points_around(scene)]
    empty = torch.tensor([not rows for rows in hits], device=xyz.device)
    starts = counts.new_tensor([STARTS[cloud] for cloud in CLOUD_OF_QUERY])[:, None]
    rows = counts.new_tensor([(rows + (rows or [0])[:1] * 12)[:12] for rows in hits])
    rows[empty] = starts[empty]
    idx = rows - starts
    assert_same(stack.ball_query(0.5, 12, *scene), (idx, empty))

    expected = features[rows].mT.clone()
    expected[6] = 0  # Its cloud has no points.
    grouped = stack.grouping_operation(features, counts, idx, new_counts)
    assert_same(grouped, expected)
    assert grouped.is_contiguous()

    expected = torch.cat([xyz[rows] - new_xyz[:, None], features[rows]], 2).mT
    expected = expected * ~empty[:, None, None]
    grouped, found = stack.QueryAndGroup(0.5, 12)(*scene, features)
    assert_same((grouped, found), (expected, idx))
    assert grouped.is_contiguous()
    grads = (torch.autograd.grad(result.square().sum(), leaves) for result in (grouped, expected))
    for actual, wanted in zip(*grads, strict=True):
        assert_near(actual, wanted, 1e-6)
    assert_same(stack.QueryAndGroup(0.5, 12)(*scene)[0], expected[:, :3])
    assert_same(stack.QueryAndGroup(0.5, 12, use_xyz=False)(*scene, features)[0], expected[:, 3:])


def test_sampling_skips_nothing_and_then_repeats_the_first_point(device):
    xyz = torch.tensor([[x, 0.0, 0] for x in (5, 0, 4, 0, 7, 9)], device=device)
    counts = torch.tensor([4, 2], device=device).int()
    for sample in (batch.farthest_point_sample, stack.furthest_point_sample):
        assert_same(sample(xyz[None, :4], 5), counts.new_tensor([[0, 1, 2, 0, 0]]))
    for npoint, rows in [
        (2, [0, 1, 4, 5]),
        ([4, 0], [0, 1, 2, 0]),
        (counts.flip(0), [0, 1, 4, 5, 4, 4]),
    ]:
        assert_same(stack.stack_farthest_point_sample(xyz, counts, npoint), counts.new_tensor(rows))


def test_three_nn_and_interpolation(scene):
    xyz, counts, new_xyz, new_counts = scene
    dist, idx = stack.three_nn(new_xyz.requires_grad_(), new_counts, xyz, counts)
    assert (idx.dtype, dist.requires_grad) == (torch.int32, False)
    for query, points in enumerate(points_around(scene)):
        missing = [(math.inf, points[0][0] if points else -1)] * 3
        nearest = (sorted((sum(v * v for v in p), row) for row, p in points) + missing)[:3]
        assert idx[query].tolist() == [row for _, row in nearest]
        assert dist[query].tolist() == pytest.approx([math.sqrt(d) for d, _ in nearest])

    weight = torch.rand_like(dist[:6]).requires_grad_()
    mixed = stack.three_interpolate(xyz.requires_grad_(), idx[:6], weight)
    assert_near(mixed, (xyz[idx[:6]] * weight[..., None]).sum(1), 1e-6)
    mixed.sum().backward()
    assert weight.grad is None
    assert_near(xyz.grad.sum(), 3 * weight.sum(), 1e-6)


@pytest.mark.parametrize(("nsample", "ball"), [(-1, 0), (-1, 1), (2, 0), (70, 0)])
def test_three_nn_among_the_first_points_near_a_query(scene, nsample, ball, monkeypatch):
    monkeypatch.setattr(filtered_search, "_SLOTS_AT_ONCE", 256)
    xyz, counts, new_xyz, new_counts = scene
    cells = on_a_grid(2, 3, cells=4)
    centres = new_xyz[:, None] + cells.to(xyz.device)
    dist, idx, size = stack.three_nn_for_vector_pool_by_two_step(
        xyz, counts, new_xyz, centres, new_counts, 0.25, nsample, ball, 77, 2, 2.0
    )
    assert (size.item(), idx.dtype) == (77, torch.int32)
    for query, points in enumerate(points_around(scene)):
        candidates = within(points, 0.5, ball)[: nsample if nsample > 0 else None]
        for cell, centre in enumerate(cells.tolist()):
            nearest = sorted((round(math.dist(p, centre), 6), row) for row, p in candidates)
            nearest = (nearest + (nearest[:1] or [(math.inf, -1)]) * 3)[:3]
            assert idx[query, cell].tolist() == [row for _, row in nearest]
            assert dist[query, cell].tolist() == pytest.approx([d for d, _ in nearest], abs=1e-6)


def test_only_a_thousand_points_are_candidates(device):
    xyz = torch.linspace(1, 0, 1200, device=device)[:, None].expand(-1, 3)
    counts = torch.tensor([[1200], [1]], device=device)
    _, idx, _ = stack.three_nn_for_vector_pool_by_two_step(
        xyz, counts[0], xyz[-1:], xyz[None, -1:], counts[1], 1.0, -1, 0, 1, 1, 1.0
    )
    assert idx.flatten().tolist() == [999, 998, 997]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(("nsample", "ball"), [(-1, 0), (-1, 1), (5, 0), (5, 1)])
def test_vector_pooling(scene, first, nsample, ball):
    xyz, counts, new_xyz, new_counts = scene
    features = torch.randn(302, 4, requires_grad=True)
    members = [[[] for _ in range(8)] for _ in CLOUD_OF_QUERY]
    for cells, points in zip(members, points_around(scene), strict=True):
        for row, local in within(points, 0.5, ball):
            x, y, z = (int((v + 0.5) * n) for v, n in zip(local, (4, 1, 2), strict=True))
            cell = cells[min(2 * (x + y) + z, 7)]
            if not (first and cell) and sum(map(len, cells)) != nsample:
                cell.append(row)
    weights = torch.zeros(9, 8, 302)
    for query, cell in itertools.product(range(9), range(8)):
        weights[query, cell, members[query][cell]] = 1
    used = weights.sum(2, keepdim=True)
    weights /= used.clamp(min=1)
    expected = weights @ (features[:, 2:] if first else features[:, :2] + features[:, 2:])

    inputs = xyz, counts, features.to(xyz.device), new_xyz, new_counts, 4, 1, 2, 0.5, 2
    pooled, local_xyz, size, count = stack.vector_pool_with_voxel_query_op(
        *inputs, 1, 77, nsample, ball, first
    )
    assert_near(pooled, expected.flatten(1), 1e-6)
    assert_near(local_xyz, (weights @ (xyz - new_xyz[:, None]).cpu()).flatten(1), 1e-6)
    assert_same(count.cpu(), used[..., 0].int())
    assert size.tolist() == [77]
    grads = (torch.autograd.grad(r.square().sum(), features)[0] for r in (pooled, expected))
    assert_near(*grads, 1e-5)
    assert not stack.vector_pool_with_voxel_query_op(*inputs, 0)[1].any()


XYZ, TWO = torch.ones(4, 3), torch.tensor([2, 2])
POOL = stack.vector_pool_with_voxel_query_op


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        (stack.ball_query, (1, 2, XYZ, TWO + 1, XYZ, TWO), "xyz_batch_cnt must be counts that sum"),
        (stack.ball_query, (1, 2, XYZ, TWO, XYZ, torch.tensor([5, -1])), "new_xyz_batch_cnt must"),
        (stack.three_nn, (XYZ, TWO, XYZ, torch.tensor([4])), "known_batch_cnt must have shape"),
        (stack.grouping_operation, (XYZ, TWO, XYZ.int() + 1, TWO), "within each cloud"),
        (stack.QueryAndGroup(1, 2, False), (XYZ, TWO, XYZ, TWO), "features must be given"),
        (POOL, (XYZ, TWO, XYZ, XYZ, TWO, 1, 1, 1, 1.0, 2, 1), "must divide the 3 channels"),
        (POOL, (XYZ, TWO, XYZ, XYZ, TWO, 1, 0, 1, 1.0, 3, 1), "num_grid_z must be positive"),
        (POOL, (XYZ, TWO, XYZ, XYZ, TWO, 1, 1, 1, 0.0, 3, 1), "distance must be positive"),
    ],
)
def test_bad_arguments(call, arguments, message):
    with pytest.raises(ValueError, match=message):
        call(*arguments)
