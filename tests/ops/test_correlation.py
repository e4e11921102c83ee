from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_near, assert_same, reference
from support.device_limits import LIMITS, limited_to

from pointops import CorrPyramid, corr_index

MODES = pytest.mark.parametrize("store_volume", [False, True])
MOTIONS = ["smooth", "edges", "scattered"]


def motion(kind, batch, height, width, reach):
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    coords = torch.stack([x, y]) + torch.randn(batch, 2, 1, 1) + torch.rand(batch, 2, height, width)
    if kind == "edges":
        coords += ((x + y) % 7 < 3) * reach / 2
    if kind == "scattered":
        coords = torch.rand_like(coords) * (reach + 12) - 6
    return coords


def pyramid_inputs(kind, channels, size1, size2):
    fmap1, fmap2 = torch.randn(2, channels, *size1), torch.randn(2, channels, *size2)
    return fmap1, fmap2, motion(kind, 2, *size1, max(size2))


def outcome(function, inputs, device, dtype):
    """The result and all gradients. The last input is the coordinates, which are never narrowed."""
    types = [dtype] * (len(inputs) - 1) + [torch.promote_types(dtype, torch.float32)]
    tracked = [
        v.to(device, t).detach().requires_grad_() for v, t in zip(inputs, types, strict=True)
    ]
    result = function(*tracked)
    weights = torch.randint(-4, 5, result.shape, generator=torch.Generator().manual_seed(1))
    return result, *torch.autograd.grad(result, tracked, weights.to(result))


def assert_follows(ours, plain, inputs, device, dtype):
    expected = outcome(plain, inputs, device, torch.float64)
    for actual, wanted in zip(outcome(ours, inputs, device, dtype), expected, strict=True):
        assert_near(actual, wanted, 1e-5 if dtype == torch.float32 else 1e-12)


def both_ways(store_volume, **options):
    def ours(fmap1, fmap2, coords):
        return CorrPyramid(fmap1, fmap2, store_volume=store_volume, **options)(coords)

    return ours, partial(reference.corr_pyramid, **options)


def test_later_edits_to_the_maps_do_not_reach_a_pyramid(device):
    """Sixteen channels, last in memory, already have the kernels' layout."""
    fmap = torch.randn(1, 4, 4, 16, device=device).movedim(3, 1)
    coords = torch.ones(1, 2, 4, 4, device=device)
    pyramid = CorrPyramid(fmap, fmap, radius=1, num_levels=1)
    before = pyramid(coords)
    fmap.zero_()
    assert torch.equal(pyramid(coords), before)


def test_the_x_offset_is_the_slow_axis(backend):
    volume = (10 * torch.arange(3.0)[:, None] + torch.arange(3)).view(1, 1, 1, 3, 3).to(backend)
    coords = torch.ones(1, 2, 1, 1, device=backend, requires_grad=True)
    samples = corr_index(volume, coords, 1)
    assert samples.flatten().tolist() == [0, 10, 20, 1, 11, 21, 2, 12, 22]
    samples[0, 2, 1].backward()
    assert coords.grad.flatten().tolist() == [-12, 10]  # Right-hand: off the edge, and down a row.


@pytest.mark.parametrize("radius", [0, 1, 3, 4, 5, 9])
@pytest.mark.parametrize(
    ("size1", "size2"), [((1, 1), (1, 1)), ((5, 17), (9, 13)), ((4, 16), (24, 32))]
)
def test_corr_index(backend, dtype, radius, size1, size2):
    inputs = torch.randn(2, *size1, *size2), motion("scattered", 2, *size1, max(size2))
    ours, plain = (partial(f, radius=radius) for f in (corr_index, reference.corr_index))
    assert_follows(ours, plain, inputs, backend, dtype)


@MODES
@pytest.mark.parametrize("kind", MOTIONS)
@pytest.mark.parametrize(("channels", "radius"), [(1, 0), (32, 3), (129, 4), (20, 6)])
def test_pyramid(backend, dtype, store_volume, kind, channels, radius):
    inputs = pyramid_inputs(kind, channels, (7, 19), (27, 41))
    assert_follows(*both_ways(store_volume, radius=radius, num_levels=4), inputs, backend, dtype)


@given(
    size1=st.tuples(st.integers(1, 10), st.integers(1, 35)),
    size2=st.tuples(st.integers(4, 30), st.integers(4, 30)),
    channels=st.integers(1, 70),
    radius=st.integers(0, 5),
    levels=st.integers(1, 3),
    kind=st.sampled_from(MOTIONS),
    store_volume=st.booleans(),
    seed=st.integers(0, 2**31),
)
def test_random_pyramids(device, size1, size2, channels, radius, levels, kind, store_volume, seed):
    torch.manual_seed(seed)
    ways = both_ways(store_volume, radius=radius, num_levels=levels, scale=0.3)
    assert_follows(*ways, pyramid_inputs(kind, channels, size1, size2), device, torch.float64)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("op", ["index", "stored", "on demand"])
@pytest.mark.parametrize("kind", MOTIONS)
def test_half_precision_errs_at_most_twice_as_much_as_pytorch(device, half, op, kind):
    *features, coords = pyramid_inputs(kind, 136, (9, 21), (24, 33))
    ours, plain = both_ways(op == "stored", radius=3, num_levels=4)
    if op == "index":
        features = [torch.randn(2, 9, 21, 24, 33)]
        ours, plain = (partial(f, radius=3) for f in (corr_index, reference.corr_index))
    inputs = [*(value.to(half) for value in features), coords]
    exact = outcome(plain, inputs, device, torch.float64)
    rounded = (outcome(function, inputs, device, half) for function in (ours, plain))
    for wanted, own, theirs in zip(exact, *rounded, strict=True):
        assert own.dtype == theirs.dtype
        assert (own - wanted).abs().max() <= 2 * (theirs - wanted).abs().max()


def test_coordinates_are_never_rounded_to_half_precision(device):
    volume = torch.zeros(1, 1, 1, 1, 4100, dtype=torch.float16, device=device)
    volume[..., 4098] = 1
    coords = torch.tensor([4097.25, 0], device=device).view(1, 2, 1, 1)
    assert corr_index(volume, coords, 0).item() == 0.25


@MODES
def test_far_coordinates_give_zeros_and_non_finite_ones_nan(backend, store_volume):
    fmap = torch.ones(1, 4, 8, 8, device=backend)
    coords = torch.full((1, 2, 8, 8), 3.0, device=backend)
    coords[0, 0, 0] = torch.tensor(
        [100, -100, 2**30, -(2**31), 3e38, torch.inf, -torch.inf, torch.nan]
    )
    pyramid = CorrPyramid(fmap, fmap, radius=1, store_volume=store_volume)
    for samples in (
        pyramid(coords),
        corr_index(fmap.new_ones(1, 8, 8, 8, 8), coords, 1).flatten(1, 2),
    ):
        assert (samples[..., 0, :5] == 0).all()
        assert samples[..., 0, 5:].isnan().all()
        assert (samples[0, 4, 1:] > 0).all()


@pytest.mark.parametrize("op", ["index", "one lookup", "shared lookups"])
def test_a_non_finite_coordinate_gives_its_pair_nan_gradients(backend, op):
    nan, inf = torch.nan, torch.inf
    lost = [[nan, 2], [2, inf], [-inf, nan], [nan, 100], [-3e38, inf]]
    coords = torch.full((7, 2, 3, 3), 2.5)
    coords[..., 1, 1] = torch.tensor([[2, 2], [3e38, 2], *lost])

    def look_up(fmap1, fmap2, coords):
        pyramid = CorrPyramid(fmap1, fmap2, radius=1, num_levels=2)
        return sum(pyramid(coords) for _ in range(1 if op == "one lookup" else 3))

    function, features = look_up, [torch.randn(7, 4, 3, 3), torch.randn(7, 4, 6, 6)]
    if op == "index":
        function, features = partial(corr_index, radius=1), [torch.randn(7, 3, 3, 6, 6)]
    results = outcome(function, [*features, coords], backend, torch.float32)
    for result in results:
        assert result[:2].isfinite().all()
        assert result[2:].flatten(1).isnan().any(1).all()
    assert results[-1][2:].isnan().sum((2, 3)).eq(1).all()


@MODES
def test_gradients_of_several_lookups_add_up(device, store_volume):
    ours, plain = both_ways(store_volume, radius=2, num_levels=2)

    def ours_twice(fmap1, fmap2, coords):
        pyramid = CorrPyramid(fmap1, fmap2, radius=2, num_levels=2, store_volume=store_volume)
        assert_same(pyramid(coords), ours(fmap1, fmap2, coords))
        return pyramid(coords) * pyramid(coords + 1.5)

    def plain_twice(fmap1, fmap2, coords):
        return plain(fmap1, fmap2, coords) * plain(fmap1, fmap2, coords + 1.5)

    inputs = pyramid_inputs("smooth", 8, (6, 7), (8, 9))
    assert_follows(ours_twice, plain_twice, inputs, device, torch.float64)


def test_bad_arguments_are_refused(device):
    fmap, coords = torch.ones(1, 4, 8, 9, device=device), torch.ones(1, 2, 8, 9, device=device)
    volume = fmap.new_ones(1, 8, 9, 3, 3)
    for call, message in [
        (lambda: corr_index(volume, coords, -1), r"radius must lie in \[0, \d+\], got -1"),
        (
            lambda: corr_index(volume, coords.permute(0, 2, 3, 1), 1),
            r"coords.permute\(0, 3, 1, 2\)",
        ),
        (lambda: CorrPyramid(fmap, fmap, radius=1)(coords.permute(0, 2, 3, 1)), r"coords.permute"),
        (lambda: CorrPyramid(fmap, fmap, radius=1)(coords[..., :5]), r"here \(1, 2, 8, 9\)"),
        (lambda: CorrPyramid(fmap, fmap, radius=1, num_levels=5), "at least 16 x 16 pixels"),
        (lambda: CorrPyramid(fmap, fmap[:, :3], radius=1), "batch size and channels of fmap1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(("name", "least"), [("radius", 0), ("num_levels", 1)])
def test_absurd_options_are_refused_when_building(name, least):
    fmap = torch.ones(1, 4, 8, 8)
    for value in least - 1, 10**9, 10**12:
        with pytest.raises(ValueError, match=rf"{name} must lie in \[{least}, \d+\], got {value}$"):
            CorrPyramid(fmap, fmap, **{"radius": 1, name: value})
    for value in 2**63, -(10**5000):
        with pytest.raises(ValueError, match=f"{name} must fit in 64 bits"):
            CorrPyramid(fmap, fmap, **{"radius": 1, name: value})


def test_an_absurd_result_is_refused():
    fmap, coords = torch.ones(1, 1, 128, 128), torch.ones(1, 2, 128, 128)
    with pytest.raises(ValueError, match="radius"):
        CorrPyramid(fmap, fmap, radius=8192)(coords)
    with pytest.raises(ValueError, match="radius"):
        corr_index(torch.ones(1, 128, 128, 1, 1), coords, 8192)


@pytest.mark.cuda
def test_float64_fits_in_turings_shared_memory():
    inputs = pyramid_inputs("edges", 70, (7, 19), (27, 41))
    with limited_to(LIMITS["turing"]):
        assert_follows(*both_ways(False, radius=4, num_levels=4), inputs, "cuda", torch.float64)


@pytest.mark.cuda
def test_1440p_trains_in_under_a_gigabyte():
    fmap1, fmap2 = (
        torch.randn(1, 256, 180, 320, device="cuda", requires_grad=True) for _ in range(2)
    )
    coords = motion("smooth", 1, 180, 320, 0).cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated() - fmap1.nbytes - fmap2.nbytes
    samples = CorrPyramid(fmap1, fmap2, radius=4)(coords)
    samples.square().sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 1e9
    corner = (value[..., -2:, -2:].double() for value in (fmap1, coords))
    expected = reference.corr_pyramid(next(corner), fmap2.double(), next(corner), 4, 4)
    assert_near(samples[..., -2:, -2:], expected, 1e-5)


@pytest.mark.cuda
@pytest.mark.slow
def test_a_volume_above_2_to_the_31_elements():
    fmap1, fmap2 = torch.randn(2, 1, 16, 216, 216, device="cuda").half()
    coords = motion("smooth", 1, 216, 216, 0).cuda()
    stored, on_demand = (
        CorrPyramid(fmap1, fmap2, radius=2, store_volume=s)(coords) for s in (True, False)
    )
    assert_near(stored, on_demand, 2e-3)

    volume = torch.zeros(1, 216, 216, 216, 216, dtype=torch.float16, device="cuda")
    volume[0, -1, -1, -1, -1] = 3
    samples = corr_index(volume.requires_grad_(), torch.full_like(coords, 215), 0)
    samples.backward(samples.detach())
    assert samples[0, 0, 0, -1, -2:].tolist() == [0, 3]
    assert volume.grad[0, -1, -1, -1, -2:].tolist() == [0, 3]


def test_options_may_be_arguments_of_a_compiled_function():
    def look_up(fmap1, fmap2, coords, radius, num_levels, scale):
        return CorrPyramid(fmap1, fmap2, radius=radius, num_levels=num_levels, scale=scale)(coords)

    compiled = torch.compile(look_up, fullgraph=True, dynamic=True, backend="aot_eager")
    inputs = pyramid_inputs("smooth", 8, (6, 7), (9, 10))
    for options in [(2, 2, 0.5), (3, 3, 0.25)]:
        assert_near(compiled(*inputs, *options), look_up(*inputs, *options), 1e-6)
