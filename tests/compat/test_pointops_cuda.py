"""Both modules named `pointops_cuda`, called as their wrappers call them."""

import torch
from support import assert_near, assert_same, on_a_grid
from support.compiled_calls import (
    UNTOUCHED,
    ball,
    farthest,
    floats,
    gradient,
    ints,
    squared_distances,
)

from pointops.compat import pointops_cuda as cuda


def test_packed_searches(call):
    xyz, queries = on_a_grid(33, 3, cells=5), on_a_grid(7, 3, cells=5)
    queries[2], queries[6] = 50, xyz[31]
    ends = torch.tensor([30, 33]).int(), torch.tensor([5, 7]).int()
    clouds = [(0, xyz[:30])] * 5 + [(30, xyz[30:])] * 2

    idx, dist2 = ints(7, 4), floats(7, 4)
    call(cuda.knnquery_cuda, 7, 4, xyz, queries, *ends, idx, dist2)
    for row, (first, cloud) in enumerate(clouds):
        dist, order = squared_distances(queries[row, None], cloud)[0].sort(stable=True)
        assert idx[row].tolist() == [*(order + first).tolist(), first][:4]
        assert dist2[row].tolist() == [*dist.tolist(), 1e10][:4]

    idx = ints(7, 6)
    call(cuda.ballquery_cuda, 7, 0.5, 6, xyz, queries, *ends, idx)
    for row, (first, cloud) in enumerate(clouds):
        hits = [first + hit for hit in ball(queries[row], cloud, 0.5, 6)]
        assert idx[row].tolist() == (hits or [UNTOUCHED] * 6)

    idx = ints(7)
    call(cuda.furthestsampling_cuda, 2, torch.tensor(30), xyz, *ends, floats(33, value=1e10), idx)
    assert idx.tolist() == farthest(xyz[:30], 5) + [30 + row for row in farthest(xyz[30:], 2)]


def test_packed_features(call):
    rows, own, position = torch.randn(5, 6), torch.randn(5, 6), torch.randn(5, 4, 6)
    idx, weight, shared = torch.randint(5, (5, 4)).int(), torch.rand(5, 4), torch.rand(5, 4, 3)
    grad, wide_grad = torch.randn(5, 6), torch.randn(5, 4, 6)

    def check(name, numbers, formula, inputs, arguments, backward_arguments):
        out = torch.zeros_like(formula(*inputs))
        call(getattr(cuda, f"{name}_forward_cuda"), *numbers, *arguments, out)
        assert_near(out, formula(*inputs), 1e-6)
        grads = [torch.zeros_like(tensor) for tensor in inputs]
        call(getattr(cuda, f"{name}_backward_cuda"), *numbers, *backward_arguments, *grads)
        wanted = gradient(formula, inputs, grad if out.dim() == 2 else wide_grad)
        for found, expected in zip(grads, wanted, strict=True):
            assert_near(found, expected, 1e-6)

    def interpolated(rows):
        return (rows[idx] * weight[..., None]).sum(1)

    def subtracted(own, rows):
        return own[:, None] - rows[idx]

    def aggregated(rows, position, shared):
        return ((rows[idx] + position) * shared.repeat(1, 1, 2)).sum(1)

    check("grouping", (5, 4, 6), lambda rows: rows[idx], (rows,), (rows, idx), (wide_grad, idx))
    check(
        "interpolation", (5, 6, 4), interpolated, (rows,), (rows, idx, weight), (grad, idx, weight)
    )
    check("subtraction", (5, 4, 6), subtracted, (own, rows), (own, rows, idx), (idx, wide_grad))
    inputs = rows, position, shared
    check("aggregation", (5, 4, 6, 3), aggregated, inputs, (*inputs, idx), (*inputs, idx, grad))


def test_dense_searches(call):
    xyz, queries = on_a_grid(2, 9, 3, cells=5), on_a_grid(2, 4, 3, cells=5)
    dist, order = squared_distances(queries, xyz).sort(stable=True)
    for search in (cuda.knnquery_cuda, cuda.knnquery_heap_cuda):
        idx, dist2 = ints(2, 4, 10), floats(2, 4, 10)
        call(search, 2, 9, 4, 10, xyz, queries, idx, dist2)
        assert_same(idx, torch.cat([order.int(), ints(2, 4, 1, value=0)], 2))
        assert_same(dist2, torch.cat([dist, floats(2, 4, 1, value=1e10)], 2))

    idx = ints(2, 4, 3)
    call(cuda.nearestneighbor_cuda, 2, 4, 9, queries, xyz, floats(2, 4, 3), idx)
    assert_same(idx, order[..., :3].int())

    idx = ints(2, 4, 3, value=0)
    call(cuda.ballquery_cuda, 2, 9, 4, 0.5, 3, queries, xyz, idx)
    assert idx.tolist() == [
        [ball(q, xyz[b], 0.5, 3) or [0] * 3 for q in queries[b]] for b in (0, 1)
    ]

    idx = ints(2, 4)
    call(cuda.furthestsampling_cuda, 2, 9, 4, xyz, floats(2, 9, value=1e10), idx)
    assert idx.tolist() == [farthest(cloud, 4) for cloud in xyz]


def test_dense_features(call):
    features, weight = torch.randn(2, 5, 9), torch.rand(2, 4, 3)
    idx = torch.randint(9, (2, 4, 3), dtype=torch.int32)

    def grouped(features):
        return torch.stack([features[b][:, idx[b]] for b in range(2)])

    for name, formula, numbers, backward_numbers, others in [
        ("gathering", lambda f: grouped(f)[..., 0], (9, 4), (9, 4), [idx[..., 0]]),
        ("grouping", grouped, (9, 4, 3), (9, 4, 3), [idx]),
        (
            "interpolation",
            lambda f: (grouped(f) * weight[:, None]).sum(3),
            (9, 4),
            (4, 9),
            [idx, weight],
        ),
    ]:
        out, found = torch.zeros_like(formula(features)), torch.zeros_like(features)
        call(getattr(cuda, f"{name}_forward_cuda"), 2, 5, *numbers, features, *others, out)
        assert_near(out, formula(features), 1e-6)
        grad = torch.randn_like(out)
        call(getattr(cuda, f"{name}_backward_cuda"), 2, 5, *backward_numbers, grad, *others, found)
        assert_near(found, gradient(formula, features, grad), 1e-6)

    labels, out = torch.randint(2**40, (2, 5, 9)), torch.zeros(2, 5, 4, 3, dtype=torch.int64)
    call(cuda.grouping_int_forward_cuda, 2, 5, 9, 4, 3, labels, idx, out)
    assert_same(out, grouped(labels))
