import pytest
import torch
from support import Recorder, assert_same
from support.neighbors_reference import search

import pointops
from pointops.compat import pointcept
from pointops.compat.pointcept import _shell


@pytest.fixture
def line(device):
    """Points on the x axis: 0 to 39, and a second cloud at 0 and 3. With their `offset`."""
    along = torch.tensor([*range(40), 0.0, 3], device=device)
    return torch.nn.functional.pad(along[:, None], (0, 2)), torch.tensor([40, 42], device=device)


@pytest.fixture
def origins(device):
    """One query for each cloud of `line`."""
    return torch.zeros(2, 3, device=device), torch.tensor([1, 2], device=device).int()


def leaves(*shapes, device):
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def assert_close_with_gradients(actual, expected, *inputs):
    torch.testing.assert_close(actual, expected)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, grad) for y in (actual, expected)))


def test_the_package_serves_the_names_but_does_not_list_them():
    assert len(pointcept.__all__) == 17
    assert all(getattr(pointops, name) is getattr(pointcept, name) for name in pointcept.__all__)
    assert not set(pointcept.__all__) & {*pointops.__all__, *dir(pointops)}
    assert not hasattr(pointops, "knnquery")


def test_knn_query(device, line, origins):
    idx, dist = pointcept.knn_query(3, *line, *origins)
    assert (idx.tolist(), dist.tolist()) == ([[0, 1, 2], [40, 41, -1]], [[0, 1, 2], [0, 3, 1e5]])

    xyz = torch.rand(42, 3, device=device, requires_grad=True)
    with pytest.raises(ValueError, match="new_offset must be given with new_xyz"):
        pointcept.knn_query(5, xyz, line[1], origins[0])
    idx, dist = pointcept.knn_query(5, xyz, line[1])
    expected = search(xyz[:40].detach(), xyz[:40].detach(), 5)
    assert_same((dist[:40], idx[:40]), (expected[0].sqrt(), expected[1].int()))
    assert not dist.requires_grad


def test_ball_query_spreads_its_hits_over_the_shell(line, origins):
    idx, dist = pointcept.ball_query(3, 34, 5, *line, *origins)  # Hits 0, and 5 to 33.
    assert idx.tolist() == [[0, 14, 24], [40, -1, -1]]
    assert dist.tolist() == [[0, 14, 24], [0, 1e5, 1e5]]
    assert pointcept.ball_query(2, 1e-9, 0, line[0] + 1e-3, line[1], *origins)[0][0, 0] == 0


@pytest.mark.parametrize("query", [pointcept.ball_query, pointcept.random_ball_query])
def test_full_balls_are_listed_a_few_at_a_time(device, monkeypatch, query):
    monkeypatch.setattr(_shell, "_SLOTS_AT_ONCE", 2000)
    xyz, offset = torch.rand(700, 3, device=device) ** 4, torch.tensor([300, 700], device=device)
    new_xyz, new_offset = xyz[::10], offset // 10
    torch.manual_seed(1)
    with Recorder() as recorder:
        idx, dist = query(4, 0.5, 0.4, xyz, offset, new_xyz, new_offset)
    searches = [arguments for op, arguments in recorder.calls if "radius" in op.name()]
    assert len(searches) > 1
    assert max(len(arguments[0]) * arguments[8] for arguments in searches) <= 2000

    torch.manual_seed(1)
    ranks = torch.randperm(700, device=device)
    for row, point in enumerate(new_xyz):
        first, last = (0, 300) if row < 30 else (300, 700)
        squared, near = (part[0] for part in search(point[None], xyz[first:last], last - first))
        hits = first + near[(squared <= 1e-5) | ((squared >= 0.4**2) & (squared < 0.25))]
        if query is pointcept.random_ball_query:
            hits = hits[ranks[hits].argsort()][:4]
        elif len(hits) > 4:
            hits = hits[torch.arange(4) * len(hits) // 4]
        assert idx[row].tolist() == [*hits.tolist(), -1, -1, -1][:4]
        torch.testing.assert_close(dist[row, : len(hits)], (xyz[hits] - point).norm(dim=1))


def test_random_ball_query_draws_from_all_hits(line, origins):
    seen = set()
    for _ in range(40):
        idx, dist = pointcept.random_ball_query(3, 9, 3, *line, *origins)
        assert len(set(idx[0].tolist())) == 3
        assert idx[0].tolist() == dist[0].tolist()
        assert (sorted(idx[1, :2].tolist()), idx[1, 2].item()) == ([40, 41], -1)
        seen.update(idx[0].tolist())
    assert seen == {0, 3, 4, 5, 6, 7, 8}


def test_sampling_repeats_the_first_point_of_a_cloud_that_runs_out(line):
    idx = pointcept.farthest_point_sampling(*line, line[1].new_tensor([3, 6]))
    assert (idx.dtype, idx.tolist()) == (torch.int32, [0, 39, 19, 40, 41, 40])
    assert pointcept.farthest_point_sampling(*line, line[1].new_tensor([0, 1])).tolist() == [40]


def test_batch_vectors_and_offsets(device):
    batch, offset = torch.tensor([0, 0, 2], device=device), torch.tensor([2, 2, 3], device=device)
    assert_same(pointcept.batch2offset(batch), offset.int())
    assert_same(pointcept.offset2batch(offset.int()), batch)


def test_grouping_gives_zeros_for_minus_one(device):
    feat, xyz, new_xyz = leaves((9, 4), (9, 3), (6, 3), device=device)
    idx = torch.randint(-1, 9, (6, 8), device=device)
    expected = torch.cat([xyz[idx] - new_xyz[:, None], feat[idx]], 2) * (idx >= 0)[..., None]
    grouped = pointcept.grouping(idx.int(), feat, xyz, new_xyz, True)
    assert_close_with_gradients(grouped, expected, feat, xyz, new_xyz)
    assert_same(pointcept.grouping2(feat, idx), expected[..., 3:])
    assert pointcept.grouping(idx, feat.half(), xyz).dtype == torch.float32


@pytest.mark.parametrize("interpolation", [pointcept.interpolation, pointcept.interpolation2])
def test_interpolation_weighs_by_inverse_distance(device, line, origins, interpolation):
    (feat,) = leaves((42, 4), device=device)
    new_xyz = origins[0] + origins[0].new_tensor([-1, 0, 0])
    expected = torch.stack([feat[0] * 2 / 3 + feat[1] / 3, feat[40] * 0.8 + feat[41] * 0.2])
    actual = interpolation(line[0], new_xyz, feat, line[1], origins[1], 2)
    assert_close_with_gradients(actual, expected, feat)
    assert not interpolation(
        line[0], new_xyz.requires_grad_(), line[0], line[1], origins[1]
    ).grad_fn


@pytest.mark.parametrize("shared", [2, 4])
def test_subtraction_and_aggregation(device, shared):
    a, b, position, weight = leaves((9, 6), (9, 6), (9, 3, 6), (9, 3, shared), device=device)
    idx = torch.randint(9, (9, 3), device=device)
    assert_close_with_gradients(pointcept.subtraction(a, b, idx), a[:, None] - b[idx], a, b)
    expected = ((a[idx] + position) * weight[..., torch.arange(6) % shared]).sum(1)
    actual = pointcept.aggregation(a, position, weight, idx)
    assert_close_with_gradients(actual, expected, a, position, weight)


def test_attention_steps(device):
    query, key, scale, weight = leaves((9, 2, 4), (9, 2, 4), (4,), (20, 2), device=device)
    target, refer = torch.randint(9, (2, 20), device=device, dtype=torch.int32)
    expected = (query[target] * key[refer] * scale).sum(2)
    actual = pointcept.attention_relation_step(query, key, scale, target, refer)
    assert_close_with_gradients(actual, expected, query, key)
    assert not pointcept.attention_relation_step(*[key.detach()] * 2, scale, target, refer).grad_fn

    terms = weight[..., None] * key[refer]
    expected = torch.stack([terms[target == row].sum(0) for row in range(9)])
    actual = pointcept.attention_fusion_step(weight, key, target, refer)
    assert_close_with_gradients(actual, expected, weight, key)


def test_queries_that_also_group(line, origins):
    xyz, offset = line
    feat = xyz[:, :1] + 1
    grouped, idx = pointcept.knn_query_and_group(feat, *line, *origins, nsample=3, with_xyz=True)
    assert grouped[1].tolist() == [[0, 0, 0, 1], [3, 0, 0, 4], [0, 0, 0, 0]]
    assert_same(pointcept.knn_query_and_group(feat, xyz, idx=idx)[0], grouped[..., 3:])
    grouped, _ = pointcept.ball_query_and_group(feat, *line, *origins, max_radio=2, nsample=3)
    assert grouped[..., 0].tolist() == [[1, 2, 0], [1, 0, 0]]

    arguments = (3, xyz, origins[0], feat, None, offset, origins[1])
    assert pointcept.query_and_group(*arguments, 2, False).tolist() == [[0, 3, 6], [40, 40, 41]]
    assert pointcept.query_and_group(*arguments)[0][0, 2].tolist() == [2, 0, 0, 3]
    assert pointcept.query_and_group(*arguments, with_xyz=False)[0][0, 2].tolist() == [3]


XYZ, OFFSET = torch.zeros(4, 3), torch.tensor([4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pointcept.knn_query(2, XYZ[None], OFFSET), r"xyz must have shape \(n, 3\)"),
        (lambda: pointcept.knn_query(2, XYZ, OFFSET + 1), "offsets"),
        (lambda: pointcept.ball_query(2, 1, 1, XYZ, OFFSET), "min_radius must be below"),
        (lambda: pointcept.ball_query(0, 1, 0, XYZ, OFFSET), "nsample must be at least 1"),
        (lambda: pointcept.farthest_point_sampling(XYZ, OFFSET, OFFSET[:0]), "new_offset must"),
        (lambda: pointcept.interpolation(XYZ, XYZ, XYZ[:2], OFFSET, OFFSET), "feat must have"),
        (lambda: pointcept.knn_query_and_group(XYZ, XYZ, OFFSET), "unless idx is"),
        (lambda: pointcept.ball_query_and_group(XYZ, XYZ, OFFSET, nsample=2), "unless idx is"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_interpolation_from_too_few_points_keeps_its_scale(device):
    """In millimetres, the unused slots' distance of 1e5 is not far away."""
    xyz, new_xyz = torch.zeros(2, 3, device=device), torch.full((1, 3), 2e4, device=device)
    offset = torch.tensor([2], device=device)
    found = pointcept.interpolation(xyz, new_xyz, xyz + 1, offset, offset - 1)
    assert found.tolist() == [[1, 1, 1]]


def test_an_unsorted_batch_has_no_offsets():
    with pytest.raises(ValueError, match="batch must be sorted"):
        pointcept.batch2offset(torch.tensor([0, 1, 0, 1]))
