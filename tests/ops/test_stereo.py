import pickle
import weakref

import pytest
import torch
from support import Recorder, assert_near, assert_same, reference
from torch.utils.checkpoint import checkpoint

from pointops import StereoPyramid


def stereo_pair(device, rows=(2, 5, 3), widths=(13, 21), dtype=torch.float64):
    """Maps, and coordinates in and around the second. All require gradients."""
    coords = torch.rand(rows[0], 1, rows[2], widths[0]) * (widths[1] + 12) - 6
    made = [*(torch.randn(*rows, width) for width in widths), coords]
    return [value.to(device, dtype).requires_grad_() for value in made]


def plain_pyramid(fmap1, fmap2, radius=2, num_levels=4):
    return lambda coords: reference.stereo_pyramid(fmap1, fmap2, coords, radius, num_levels)


def assert_same_gradients(actual, expected, inputs, tolerance=1e-12):
    grads = [torch.autograd.grad(loss, inputs, retain_graph=True) for loss in (actual, expected)]
    for grad, wanted in zip(*grads, strict=True):
        assert_near(grad, wanted, tolerance)


@pytest.mark.parametrize(
    ("rows", "widths", "radius", "num_levels"),
    [
        ((2, 5, 3), (13, 21), 4, 4),
        ((3, 4, 1), (1, 1), 0, 1),
        ((1, 3, 2), (70, 15), 11, 3),  # Windows wider than the row.
        ((1, 2, 1), (150, 403), 4, 4),  # Several tiles, whose edges cut coarse cells.
        ((1, 2, 1), (40, 1100), 1, 10),  # Cells wider than a tile.
    ],
)
def test_values_and_gradients(backend, dtype, rows, widths, radius, num_levels):
    inputs = stereo_pair(backend, rows, widths, dtype)
    samples = StereoPyramid(*inputs[:2], radius=radius, num_levels=num_levels, scale=0.7)(inputs[2])
    wide = [value.double() for value in inputs]
    expected = reference.stereo_pyramid(*wide, radius, num_levels, 0.7)
    tolerance = 1e-5 if dtype == torch.float32 else 1e-12
    assert_near(samples, expected, tolerance)
    weights = torch.randn_like(samples)
    assert_same_gradients((samples * weights).sum(), (expected * weights).sum(), inputs, tolerance)


@pytest.mark.parametrize("lookups", [3, 70])
def test_lookups_share_one_gradient_of_the_volume(device, lookups):
    fmap1, fmap2, coords = inputs = stereo_pair(device)
    moves = [(coords + step / 7).to([torch.float32, torch.float64][step % 2]) for step in range(70)]
    losses = [
        sum(pyramid(move.double() if plain else move).sin().sum() for move in moves[:lookups])
        for plain, pyramid in enumerate(
            [StereoPyramid(fmap1, fmap2, radius=2), plain_pyramid(fmap1, fmap2)]
        )
    ]
    assert_same_gradients(*losses, inputs, 1e-6)
    with Recorder() as recorder:
        losses[0].backward()
    names = [op.name() for op, _ in recorder.calls if "coords" not in op.name()]
    assert names == ["pointops::stereo_lookups_backward", "pointops::stereo_volume_backward"]


def test_each_backward_pass_sums_only_its_own_lookups(device):
    fmap1, fmap2, coords = stereo_pair(device)
    pyramids = StereoPyramid(fmap1, fmap2, radius=2), plain_pyramid(fmap1, fmap2)
    first, second = ([pyramid(coords + shift).sum() for pyramid in pyramids] for shift in (0, 3))
    assert_same_gradients(*first, [coords])
    assert_same_gradients(*second, [fmap1, fmap2])
    assert_same_gradients(*first, [fmap2])

    def fail(grad):
        raise KeyError

    moved = coords + 1
    moved.register_hook(fail)
    with pytest.raises(KeyError):
        pyramids[0](moved).sum().backward(retain_graph=True)
    assert_same_gradients(*second, [fmap1, fmap2])


def test_a_pass_that_stops_short_of_the_maps_keeps_no_gradient(device):
    fmap1, fmap2, coords = stereo_pair(device)
    pyramid = StereoPyramid(fmap1, fmap2, radius=2)
    samples = pyramid(coords)
    grad = torch.ones_like(samples)
    torch.autograd.grad(samples, coords, grad)
    alive = weakref.ref(grad)
    del grad
    assert alive() is None


def test_compiled_and_checkpointed_lookups_mix_with_eager_ones(device):
    fmap1, fmap2, coords = inputs = stereo_pair(device)
    pyramid, plain = StereoPyramid(fmap1, fmap2, radius=2), plain_pyramid(fmap1, fmap2)
    ways = [
        pyramid,
        torch.compile(lambda x: pyramid(x), fullgraph=True, backend="aot_eager"),
        lambda x: checkpoint(pyramid, x, use_reentrant=False),
    ]
    actual = sum(way(coords + shift).sin().sum() for shift, way in enumerate(ways))
    expected = sum(plain(coords + shift).sin().sum() for shift in range(3))
    assert_same_gradients(actual, expected, inputs)


@pytest.mark.cuda
def test_a_lookup_on_another_stream():
    fmap1, fmap2, coords = inputs = stereo_pair("cuda")
    pyramid, plain = StereoPyramid(fmap1, fmap2, radius=2), plain_pyramid(fmap1, fmap2)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        aside = pyramid(coords + 1).sum()
    torch.cuda.current_stream().wait_stream(side)
    expected = (plain(coords + 1) + plain(coords)).sum()
    assert_same_gradients(aside + pyramid(coords).sum(), expected, inputs)


def test_far_coordinates_give_zero_and_non_finite_ones_nan(backend):
    fmap1, fmap2, _ = stereo_pair(backend, (5, 3, 1), (1, 8), torch.float32)
    values = [3e38, -(2.0**31), torch.nan, torch.inf, -torch.inf]
    coords = torch.tensor(values, device=backend).view(5, 1, 1, 1).requires_grad_()
    samples = StereoPyramid(fmap1, fmap2, radius=2)(coords)
    for result in samples, *torch.autograd.grad(samples.sum(), [fmap1, fmap2, coords]):
        assert (result[:2] == 0).all()
        assert result[2:].flatten(1).isnan().any(1).all()
    assert samples[2:].isnan().all()


def test_a_whole_coordinate_has_the_right_hand_derivative(device):
    row = torch.tensor([0.0, 1, 4, 9], device=device).view(1, 1, 1, 4)
    coords = torch.ones(1, 1, 1, 1, device=device, requires_grad=True)
    StereoPyramid(coords.detach(), row, radius=0, num_levels=1)(coords).backward()
    assert coords.grad.item() == 3


def test_a_pyramid_pickles(device):
    fmap1, fmap2, coords = stereo_pair(device)
    pyramid = StereoPyramid(fmap1, fmap2, radius=2)
    assert_same(pickle.loads(pickle.dumps(pyramid))(coords), pyramid(coords))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"radius": -1}, ValueError, r"radius must lie in \[0, 8192\], got -1"),
        ({"radius": 2**63}, ValueError, "radius must fit in 64 bits"),
        ({"radius": 1.0}, TypeError, "radius must be an int, got float"),
        ({"num_levels": 10**12}, ValueError, r"num_levels must lie in \[1, 30\]"),
        ({"num_levels": 6}, ValueError, "fmap2 must be at least 32 pixels wide.*got 21"),
        ({"scale": "1"}, TypeError, "scale must be a number, got str"),
        ({"fmap2": torch.zeros(2, 5, 4, 21)}, ValueError, "fmap2 must have the height.*got 4"),
    ],
)
def test_bad_options_are_refused_when_building(change, error, message):
    fmap1, fmap2, _ = stereo_pair("cpu", dtype=torch.float32)
    with pytest.raises(error, match=message):
        StereoPyramid(**{"fmap1": fmap1, "fmap2": fmap2, "radius": 2} | change)


def test_coordinates_have_one_channel():
    fmap1, fmap2, coords = stereo_pair("cpu")
    with pytest.raises(ValueError, match=r"coords must have shape \(N, 1, H, W1\)"):
        StereoPyramid(fmap1, fmap2, radius=2)(coords.expand(-1, 2, -1, -1))
