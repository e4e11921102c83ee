"""The adapters for pytorch3d.ops. Its loss is in test_losses.py."""

import pytest
import torch
from support import assert_near, assert_same, random_pair
from support.neighbors_reference import search

from pointops.compat import pytorch3d


@pytest.mark.parametrize("norm", [1, 2])
def test_knn_points_pads_with_zeros(device, norm):
    p1, p2 = random_pair(2, 6, 9, device=device)
    lengths1, lengths2 = torch.tensor([[6, 4], [9, 2]], device=device)
    found = pytorch3d.knn_points(p1, p2, lengths1, lengths2, norm, 3, return_nn=True)
    for b, (n, m) in enumerate([(6, 9), (4, 2)]):
        dists, idx = search(p1[b, :n].detach(), p2[b, :m].detach(), 3, norm)
        assert_same((found.dists[b, :n], found.idx[b, :n]), (dists, idx.clamp(min=0)))
        assert_same(found.knn[b, :n], p2[b, idx] * (idx >= 0)[..., None])
        assert not found.dists[b, n:].any()
        assert not found.idx[b, n:].any()

    plain = (p1[0, :, None] - found.knn[0]).abs().pow(norm).sum()
    grads = [torch.autograd.grad(loss, (p1, p2)) for loss in (found.dists[0].sum(), plain)]
    torch.testing.assert_close(*grads)
    assert pytorch3d.knn_points(p1, p2).knn is None


@pytest.mark.parametrize("kind", [torch.float32, torch.int64])
def test_knn_gather_zeroes_the_slots_past_a_clouds_length(device, kind):
    x = torch.tensor([[[5], [6]]], device=device, dtype=kind)
    idx = torch.tensor([[[1, 0, 0]]], device=device)
    assert pytorch3d.knn_gather(x, idx).flatten().tolist() == [6, 5, 0]
    assert pytorch3d.knn_gather(x, idx, idx.new_ones(1)).flatten().tolist() == [6, 0, 0]


def test_ball_query_pads_with_minus_one(device):
    p1, p2 = random_pair(1, 20, 30, device=device)
    found = pytorch3d.ball_query(p1, p2, K=4, radius=0.35)
    dists, idx, count = search(p1[0].detach(), p2[0].detach(), 4, radius=0.35, order="index")
    assert count.min() < count.max() == 4
    assert_same((found.dists[0], found.idx[0]), (dists, idx))
    assert_near(found.knn[0], p2[0, idx] * (idx >= 0)[..., None], 0)
    assert found.dists.requires_grad
    assert pytorch3d.ball_query(p1, p2, return_nn=False).knn is None


@pytest.mark.parametrize(
    ("lengths", "count", "expected"),
    [
        (None, 3, [[0, 2, 3], [0, 1, 0]]),
        ([2, 0], 3, [[0, 1, -1], [-1, -1, -1]]),
        (None, [1, 2], [[0, -1], [0, 1]]),
        (None, torch.tensor([5, 0]), [[0, 2, 3, 1, -1], [-1] * 5]),
    ],
)
def test_sample_farthest_points(device, lengths, count, expected):
    points = torch.tensor([[1, 2, 9, 4], [3, 7, 7, 3]], device=device)[..., None].double()
    lengths = lengths and torch.tensor(lengths, device=device)
    sampled, idx = pytorch3d.sample_farthest_points(points.requires_grad_(), lengths, count)
    assert idx.tolist() == expected
    assert_same(sampled[..., 0], points[..., 0].gather(1, idx.clamp(min=0)).float() * (idx >= 0))
    assert sampled.requires_grad


def test_a_random_start_follows_the_seed_and_the_lengths(device):
    points, lengths = torch.rand(99, 8, 3, device=device), torch.full((99,), 3, device=device)

    def starts(lengths):
        torch.manual_seed(1)
        return pytorch3d.sample_farthest_points(points, lengths, 1, True)[1].flatten().tolist()

    assert starts(lengths) == starts(lengths)
    assert (set(starts(lengths)), set(starts(None))) == ({0, 1, 2}, set(range(8)))


X = torch.zeros(2, 5, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pytorch3d.knn_points(X, X, norm=3), "norm must be 1 or 2, got 3"),
        (lambda: pytorch3d.knn_points(X, X[:1]), r"p1 and p2 must be .* and \(1, 5, 3\)"),
        (lambda: pytorch3d.ball_query(X, X[..., :2]), r"p1 and p2 must be .* and \(2, 5, 2\)"),
        (lambda: pytorch3d.knn_gather(X, X[:1].long()), r"idx must have shape \(2, N, K\)"),
        (lambda: pytorch3d.sample_farthest_points(X, K=[1]), "K must hold one number for each"),
        (lambda: pytorch3d.sample_farthest_points(X, torch.ones(3)), "lengths must hold one"),
        (lambda: pytorch3d.chamfer_distance(X, X, norm=3), "norm must be 1 or 2, got 3"),
        (lambda: pytorch3d.chamfer_distance(X, X, batch_reduction="max"), "batch_reduction takes"),
        (lambda: pytorch3d.chamfer_distance(X[0], X), r"x must have shape \(B, N, D\)"),
        (lambda: pytorch3d.chamfer_distance(X, X, X), "x_lengths must hold one number for each"),
        (lambda: pytorch3d.chamfer_distance(X, X, x_normals=X[0]), "x_normals must have shape"),
        (lambda: pytorch3d.chamfer_distance([], X), "x must be a tensor or a Pointclouds"),
    ],
)
def test_errors_name_the_argument_and_have_the_originals_type(call, message):
    with pytest.raises(ValueError, match=message):
        call()
