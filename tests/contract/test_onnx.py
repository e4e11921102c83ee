"""Exported models give in ONNX Runtime what the ops give, at sizes that the export never saw."""

import io

import pytest
import torch
from torch.export import Dim

import pointops
from pointops.compat import raft, torchvision
from pointops.compat.pointnet2 import pointnet2_utils

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("ignore")  # Both exporters warn of their own workings.

NEEDS_EXPORT_FLAG = pytest.mark.skipif(
    torch.__version__ < "2.8", reason="this exporter does not yet tell an op that it is running"
)


@pytest.fixture(params=[False, pytest.param(True, marks=NEEDS_EXPORT_FLAG)], ids=["jit", "dynamo"])
def dynamo(request):
    return request.param


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return tuple(self.function(*inputs))


def export(function, inputs, dynamo, axes=None):
    """`axes` lists the dynamic axes of each input."""
    names = [f"input{number}" for number in range(len(inputs))]
    axes = axes or [()] * len(inputs)
    model, options = Model(function).eval(), {"input_names": names, "dynamo": dynamo}
    if dynamo:
        shapes = (tuple(dict.fromkeys(own, Dim.DYNAMIC) for own in axes),)
        return torch.onnx.export(model, inputs, dynamic_shapes=shapes, **options).model_proto
    named = {n: {axis: f"{n}_{axis}" for axis in own} for n, own in zip(names, axes, strict=True)}
    torch.onnx.export(model, inputs, file := io.BytesIO(), dynamic_axes=named, **options)
    return onnx.load_from_string(file.getvalue())


def check(function, cases, dynamo, axes=None, **tolerances):
    """Exports with the first case, and runs them all."""
    model = export(function, cases[0], dynamo, axes)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for inputs in cases:
        found = session.run(None, {f"input{i}": value.numpy() for i, value in enumerate(inputs)})
        torch.testing.assert_close(
            [*map(torch.from_numpy, found)], [*function(*inputs)], equal_nan=True, **tolerances
        )
    return model


def lattice(*shape):
    """Far from the origin and full of ties, with distances that are exact in any arithmetic."""
    points = torch.randint(3, shape).float() + 10_000
    rows = points.view(-1, shape[-1])
    rows[1::7, 0], rows[2::9, -1], rows[3::11, 0] = torch.nan, -torch.inf, 3e38
    return points


def test_knn_on_padded_clouds(dynamo):
    def search(x, y, x_lengths, y_lengths):
        index = pointops.NeighborIndex(y, lengths=y_lengths)
        return *pointops.knn(x, index, 6, x_lengths=x_lengths), *pointops.knn(x[0], y[0], 3, norm=1)

    def case(n, m, x_lengths, y_lengths):
        clouds = (lattice(len(x_lengths), size, 6) for size in (n, m))
        return *clouds, torch.tensor(x_lengths), torch.tensor(y_lengths, dtype=torch.int32)

    cases = [
        case(9, 20, [9, 5], [20, 11]),
        case(40, 300, [40, 0, 17, 40], [300, 300, 4, 0]),
        case(5, 2, [5], [2]),  # Fewer targets than k.
        case(5, 0, [5], [0]),
    ]
    check(search, cases, dynamo, [(0, 1), (0, 1), (0,), (0,)], rtol=0, atol=0)


def test_layers(dynamo):
    class Layers(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.narrow, self.wide = pointops.nn.EdgeConv(3, [20]), pointops.nn.EdgeConv(20, [20])
            self.norm = pointops.nn.BatchNorm(20, relu=True)

        def forward(self, x, idx):
            features = self.narrow(x, idx)
            return [self.norm(self.wide(features, idx), features)]

    cases = [(torch.rand(b, n, 3), torch.randint(-1, n, (b, n, 4))) for b, n in ((2, 9), (3, 20))]
    check(Layers(), cases, dynamo, [(0, 1), (0, 1)])


def test_knn_on_packed_clouds(dynamo):
    def search(x, y, x_offsets, y_offsets):
        return pointops.knn(x, y, 4, x_offsets=x_offsets, y_offsets=y_offsets)

    def case(*offsets):
        return *(lattice(ends[-1], 3) for ends in offsets), *map(torch.tensor, offsets)

    cases = [case([0, 4, 9], [0, 10, 17]), case([0, 0, 12, 20, 31], [0, 5, 7, 7, 90])]
    check(search, cases, dynamo, [(0,)] * 4, rtol=0, atol=0)


def test_group_and_interpolate(dynamo):
    def gather(features, idx, weight):
        return (
            pointops.group(features, idx),
            pointops.group(features, idx[..., 0].long()),
            pointops.group(features[0], idx[0]),
            pointops.interpolate(features, idx, weight),
            pointops.interpolate(features[0].half(), idx[0], weight[0]),
            pointops.group_reduce(features, idx, "mean"),
            pointops.group_reduce(features[0], idx[0], "min"),
            *pointops.group_reduce(features, idx, "max", return_index=True),
        )

    def case(batch, points, queries, k):
        features = torch.randn(batch, points, 5)
        features[:, :1] = features[:, -1:] = torch.inf  # Which index -1 must not read.
        idx = torch.randint(-1, points, (batch, queries, k), dtype=torch.int32)
        return features, idx, torch.rand(idx.shape).masked_fill(idx < 0, torch.nan)

    cases = [case(2, 7, 6, 3), case(3, 12, 40, 4), case(1, 0, 2, 1)]
    check(gather, cases, dynamo, [(0, 1), (0, 1, 2), (0, 1, 2)])


def test_the_weights_and_the_packing_helpers(dynamo):
    def upsample(first, last):
        rows, offsets = pointops.pack([first, last])
        dist, idx = pointops.knn(rows, last, 3)
        weight = pointops.inverse_distance_weights(dist, idx)
        yield pointops.interpolate(last, idx, weight)
        yield pointops.cloud_indices(offsets, rows.shape[0])

    cases = [(torch.rand(n, 3), torch.rand(m, 3)) for n, m in [(9, 5), (4, 2)]]
    check(upsample, cases, dynamo, [(0,), (0,)])


def coordinates(batch, axes, height, width):
    coords = torch.rand(batch, axes, height, width) * (width + 8) - 4
    coords[0, 0, 0, :5] = torch.tensor([torch.nan, torch.inf, -1e30, 2, -1])
    return coords


def test_corr_index(dynamo):
    def case(batch, *sides):
        return torch.randn(batch, *sides), coordinates(batch, 2, *sides[:2])

    cases = [case(2, 3, 5, 4, 6), case(1, 4, 7, 9, 1)]
    check(lambda *inputs: [pointops.corr_index(*inputs, 2)], cases, dynamo, [range(5), (0, 2, 3)])


def maps_and_coordinates(batch, size1, size2, axes):
    maps = (torch.randn(batch, 20, *size) for size in (size1, size2))
    return *maps, coordinates(batch, axes, *size1)


def test_corr_pyramid(dynamo):
    def look_up(fmap1, fmap2, coords):
        pyramid = pointops.CorrPyramid(fmap1, fmap2, radius=2, num_levels=3, store_volume=True)
        return [pyramid(coords)]

    sizes = [(2, (6, 7), (8, 12)), (1, (3, 5), (4, 7)), (3, (9, 11), (13, 19))]
    cases = [maps_and_coordinates(*size, axes=2) for size in sizes]
    check(look_up, cases, dynamo, [(0, 2, 3)] * 3)


def test_stereo_pyramid(dynamo):
    def look_up(fmap1, fmap2, coords):
        return [pointops.StereoPyramid(fmap1, fmap2, radius=2, num_levels=3)(coords)]

    sizes = [(2, (3, 7), (3, 12)), (1, (1, 5), (1, 4)), (3, (4, 11), (4, 19))]
    cases = [maps_and_coordinates(*size, axes=1) for size in sizes]
    check(look_up, cases, dynamo, [(0, 2, 3)] * 3)


def test_the_lookups_of_an_adapter_share_one_product_of_its_maps(dynamo):
    def iterate(fmap1, fmap2, coords):
        block = raft.AlternateCorrBlock(fmap1.half(), fmap2.half(), num_levels=1, radius=1)
        return block(coords), block(coords + 1)

    cases = [maps_and_coordinates(1, (4, 6), (4, 6), axes=2)]
    model = check(iterate, cases, dynamo, rtol=0, atol=5e-3)
    assert [node.op_type for node in model.graph.node].count("MatMul") == 1


def test_the_other_correlation_blocks():
    def look_up(fmap1, fmap2, coords):
        kinds = raft.CorrBlock, raft.CorrBlock1D, raft.PytorchAlternateCorrBlock1D
        yield from (kind(fmap1, fmap2, 2, 1)(coords) for kind in kinds)
        yield raft.CorrBlockFast1D(fmap1, fmap2, 1, 1)(coords)
        block = torchvision.CorrBlock(2, 1)
        block.build_pyramid(fmap1, fmap2)
        yield block.index_pyramid(coords)
        maps = (fmap.movedim(1, 3) for fmap in (fmap1, fmap2))
        yield from raft.alt_cuda_corr_forward(*maps, coords.movedim(1, 3)[:, None], 1)

    cases = [maps_and_coordinates(2, (4, 6), (4, 6), axes=2) for _ in range(2)]
    check(look_up, cases, dynamo=False)


def test_another_op_says_that_it_has_no_export(dynamo):
    with pytest.raises(RuntimeError, match="the pointops op farthest_points has no ONNX export"):
        export(lambda x: [pointops.farthest_points(x, 2)], (torch.rand(2, 5, 3),), dynamo)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("pairwise", lambda x: pointops.metrics.pairwise(x, x)),
        ("grouping_operation", lambda x: pointnet2_utils.grouping_operation(x, x.int())),
    ],
)
def test_a_call_that_a_trace_would_freeze_says_so_too(name, function):
    with pytest.raises(RuntimeError, match=f"the pointops op {name} has no ONNX export"):
        export(lambda x: [function(x)], (torch.rand(2, 5, 3),), dynamo=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"norm": 3}, "norm must be 1 or 2"), ({"x_offsets": torch.tensor([0, 5])}, "together")],
)
def test_a_search_with_no_meaning_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        export(lambda x: pointops.knn(x, x, 2, **options), (torch.rand(5, 3),), dynamo=False)


@pytest.mark.parametrize(
    ("record", "name"),
    [
        pytest.param(
            lambda *a: torch.jit.trace(*a), "pointops::knn", marks=pytest.mark.torchscript
        ),
        (torch.export.export, "pointops.knn"),
    ],
    ids=["trace", "export"],
)
def test_other_tracers_still_record_the_op(record, name):
    model, inputs = Model(lambda x: pointops.knn(x, x, 2)), (torch.rand(5, 3),)
    export(model, inputs, dynamo=False)
    assert name in str(record(model, inputs).graph)
