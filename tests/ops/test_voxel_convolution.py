"""`kernel_map` and `sparse_conv`, against PyTorch's dense convolutions."""

import hypothesis
import pytest
import torch
from hypothesis import strategies
from support import assert_near, assert_same
from support.device_limits import LIMITS, Limits, limited_to
from support.sparse_reference import DenseLayer, random_coords

from pointops import kernel_map, sparse_conv

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
each_type = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


def outcome(layer, inputs, grad):
    leaves = [value.detach().requires_grad_() for value in inputs]
    result = layer(*leaves)
    return result, *torch.autograd.grad(result, leaves, grad.to(result))


def assert_as_dense(dense, m, rows, channels, dtype, groups=1, tolerance=None, allow_tf32=False):
    """Compares the result and all three gradients. `rows` and `channels` are (in, out)."""
    # With means of zero, a gradient that is one long sum could cancel to any small size.
    features, bias = torch.randn(rows[0], channels[0]) + 1, torch.randn(channels[1])
    weight = torch.randn(channels[1], *m.kernel_size, channels[0] // groups)
    inputs = [value.to(m.coords.device, dtype) for value in (features, weight, bias)]
    grad = (torch.randn(rows[1], channels[1]) + 1).to(dtype)
    actual = outcome(lambda x, w, b: sparse_conv(x, w, m, b, allow_tf32=allow_tf32), inputs, grad)
    expected = outcome(lambda x, w, b: dense(x, w) + b, [v.cpu().double() for v in inputs], grad)
    for value, wanted in zip(actual, expected, strict=True):
        assert value.dtype == dtype
        assert_near(value, wanted, tolerance or TOLERANCES[dtype])


@strategies.composite
def layers(draw):
    def sizes(*choices):
        return tuple(draw(strategies.sampled_from(choices)) for _ in range(dims))

    dims = draw(strategies.integers(1, 4))
    mode = draw(strategies.sampled_from(["submanifold", "regular", "transposed"]))
    # Runs of the hash tables lie along the last axis, so it is sometimes long.
    shape = [draw(strategies.integers(1, 3)), *sizes(*([3, 4] if dims == 4 else [1, 4, 5, 8]))]
    shape[-1] *= draw(strategies.sampled_from([1, 9] if dims < 4 else [1]))
    options = {"mode": mode, "dilation": sizes(1, 1, 2, 3)}
    if mode == "submanifold":
        return shape, sizes(3, 1, 5) if dims < 4 else sizes(3, 1), options
    kernel = sizes(2, 3, 1, 4) if dims < 4 else sizes(2, 3, 1)
    options |= {"stride": sizes(2, 1, 3), "padding": sizes(0, 1, 2)}
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, options["dilation"], strict=True)]
    if mode == "regular":
        shape[1:] = map(max, shape[1:], spans)
    else:
        options["padding"] = tuple(
            min(p, (s - 1) // 2) for p, s in zip(options["padding"], spans, strict=True)
        )
        options["output_padding"] = tuple(
            draw(strategies.integers(0, s - 1)) for s in options["stride"]
        )
    return shape, kernel, options


@each_type
@hypothesis.given(
    layer=layers(),
    count=strategies.integers(0, 200),
    unique=strategies.booleans(),
    inverse=strategies.booleans(),
    groups=strategies.sampled_from([1, 1, 2, 3]),
    widths=strategies.tuples(*[strategies.sampled_from([1, 2, 5, 8])] * 2),
)
def test_any_layer_is_the_dense_one(device, dtype, layer, count, unique, inverse, groups, widths):
    torch.manual_seed(count)
    shape, kernel, options = layer
    coords = random_coords(count, shape, unique=unique)
    dense = DenseLayer(coords, shape, kernel, **options)
    m = kernel_map(coords.to(device), shape, kernel, **options)
    assert m.grid_shape == dense.grid_shape
    assert_same(m.coords.cpu(), dense.coords)
    rows, channels = (len(coords), len(dense.coords)), [groups * width for width in widths]
    if inverse:
        assert_same(m.inverse().coords.cpu(), coords)
        assert_as_dense(dense.inverse, m.inverse(), rows[::-1], channels, dtype, groups)
    else:
        assert_as_dense(dense, m, rows, channels, dtype, groups)


def submanifold_pair(device, count, shape, kernel=3, unique=True):
    coords = random_coords(count, shape, unique=unique)
    return (
        DenseLayer(coords, shape, kernel),
        kernel_map(coords.to(device), shape, kernel),
        (count,) * 2,
    )


@each_type
@pytest.mark.parametrize(
    ("channels", "groups"),
    [
        ((3, 16), 1),
        ((16, 32), 1),
        ((32, 5), 1),
        ((48, 64), 1),
        ((67, 100), 1),
        ((136, 200), 1),
        ((72, 72), 72),
        ((80, 96), 2),
    ],
    ids=str,
)
def test_every_width(backend, dtype, channels, groups):
    assert_as_dense(
        *submanifold_pair(backend, 150, (1, 5, 6, 7), unique=False), channels, dtype, groups
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("channels", [(4, 32), (16, 64), (8, 128)], ids=str)
def test_a_kernel_of_more_than_32_offsets(device, dtype, channels):
    assert_as_dense(*submanifold_pair(device, 300, (1, 7, 8, 9), 5, unique=False), channels, dtype)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("width", [16, 32, 64, 128])
def test_enough_rows_to_fill_the_gpu(dtype, width):
    assert_as_dense(*submanifold_pair("cuda", 60_000, (1, 300, 300)), (width, width), dtype)


# With three multiprocessors, each block of Hopper's kernels takes many tiles, and shares of the
# pairs span several offsets. With Ampere's limits, Hopper runs the other GPUs' kernels.
@pytest.mark.cuda
@pytest.mark.parametrize("limits", [Limits(1 << 20, 1, 3), LIMITS["ampere"]], ids=["few", "ampere"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("channels", "groups", "kernel"),
    [
        ((67, 92), 1, 3),
        ((136, 184), 1, 3),
        ((128, 264), 1, 3),
        ((256, 512), 2, 3),
        ((72, 72), 2, 3),
        ((72, 128), 1, 7),
    ],
    ids=str,
)
def test_wide_layers_on_other_gpus(limits, dtype, channels, groups, kernel):
    pair = submanifold_pair("cuda", 3000, (1, 60, 70), kernel, unique=False)
    with limited_to(limits):
        assert_as_dense(*pair, channels, dtype, groups)


@pytest.mark.cuda
def test_more_rows_than_one_sort_takes():
    assert_as_dense(*submanifold_pair("cuda", 1_300_000, (1, 2_000_000)), (2, 2), torch.float64)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_no_width_falls_between_the_tiles(dtype):
    pair = submanifold_pair("cuda", 40, (1, 5, 12))
    for width in range(1, 280, 3):
        assert_as_dense(*pair, (width, 281 - width), dtype)


@pytest.mark.cuda
@pytest.mark.parametrize("width", [16, 32, 64, 128])
def test_tf32_is_near(width):
    pair = submanifold_pair("cuda", 150, (1, 5, 6, 7))
    assert_as_dense(*pair, (width, width), torch.float32, tolerance=1e-3, allow_tf32=True)
