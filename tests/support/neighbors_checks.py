"""Holds `knn` and `radius_neighbors` to the reference, in each form of a batch."""

import torch
from torch.nn.utils.rnn import pad_sequence

from pointops import NeighborIndex, knn, radius_neighbors
from support import assert_same, neighbors_reference, offsets_of


def all_questions(radius):
    return [{"norm": 2}, {"norm": 1}, {"radius": radius}, {"radius": radius, "order": "index"}]


def search(x, y, k, radius=None, **options):
    if radius is None:
        return tuple(knn(x, y, k, **options))
    return tuple(radius_neighbors(x, y, radius, k, **options))


def some_rows(cloud, most):
    """The queries that the reference answers: all of a small cloud, and both ends of any."""
    return torch.linspace(0, len(cloud) - 1, min(len(cloud), most)).round().long()


def assert_rows(found, x, y, k, question, first_index=0):
    """The reference is float32, so float64 clouds must lie on a grid."""
    rows = some_rows(x, 5000 if x.is_cuda else min(96, 500_000 // (len(y) + 1)))
    dist, idx, *count = neighbors_reference.search(x[rows].float(), y.float(), k, **question)
    expected = dist.to(x.dtype), torch.where(idx >= 0, idx + first_index, -1), *count
    assert_same(tuple(result[rows] for result in found), expected)


def assert_exact(x, y, k, question):
    """With an index, even the smallest clouds go through a BVH, except by index in 3D on CUDA."""
    found = search(x, y, k, **question)
    assert_rows(found, x, y, k, question)
    assert_same(search(x, NeighborIndex(y), k, **question), found)


def assert_packed_is_exact(xs, ys, k, question, checked=None):
    x, x_offsets = torch.cat(xs), offsets_of(xs)
    y, y_offsets = (x, x_offsets) if ys is xs else (torch.cat(ys), offsets_of(ys))
    found = search(x, y, k, x_offsets=x_offsets, y_offsets=y_offsets, **question)
    index = NeighborIndex(y, offsets=y_offsets)
    assert_same(search(x, index, k, x_offsets=x_offsets, **question), found)
    for pair in checked or range(len(xs)):
        own = [result[x_offsets[pair] : x_offsets[pair + 1]] for result in found]
        assert_rows(own, xs[pair], ys[pair], k, question, y_offsets[pair])


def assert_padded_is_exact(xs, ys, k, question):
    def padded(clouds):
        return pad_sequence(clouds, batch_first=True, padding_value=0.25), offsets_of(clouds).diff()

    x, x_lengths = padded(xs)
    y, y_lengths = (x, x_lengths) if ys is xs else padded(ys)
    found = search(x, y, k, x_lengths=x_lengths, y_lengths=y_lengths, **question)
    index = NeighborIndex(y, lengths=y_lengths)
    assert_same(search(x, index, k, x_lengths=x_lengths, **question), found)
    for pair, (queries, targets) in enumerate(zip(xs, ys, strict=True)):
        assert_rows([result[pair] for result in found], queries, targets, k, question)
        for result, filler in zip(found, (0, -1, 0), strict=False):
            assert (result[pair, len(queries) :] == filler).all()
