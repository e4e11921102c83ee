"""The backward pass that a `CorrPyramid`'s lookups share."""

from functools import partial

import pytest
import torch
from support import Recorder, assert_near, assert_same, reference
from test_correlation import MODES, MOTIONS, assert_follows, motion, outcome, pyramid_inputs
from torch.utils.checkpoint import checkpoint

from pointops import CorrPyramid, StereoPyramid
from pointops._ops import correlation as _correlation
from pointops.compat import droid


@pytest.fixture
def always_dense(monkeypatch):
    monkeypatch.setattr(_correlation, "_dense_speedup", lambda like: 1e9)


def both_ways(shifts, **options):
    def ours(fmap1, fmap2, coords):
        pyramid = CorrPyramid(fmap1, fmap2, **options)
        return torch.stack([pyramid(coords + shift) for shift in shifts])

    def plain(fmap1, fmap2, coords):
        look_up = partial(reference.corr_pyramid, fmap1, fmap2, **options)
        return torch.stack([look_up(coords + shift) for shift in shifts])

    return ours, plain


def exact_inputs(kind, channels, size1, size2):
    """Whole shifts leave these coordinates exact in float32, and off the cells' edges."""
    *maps, coords = pyramid_inputs(kind, channels, size1, size2)
    return *maps, (coords * 64).round() / 64 + 1 / 128


def backward_ops(loss):
    with Recorder() as recorder:
        loss.backward(retain_graph=True)
    return [op.name().removeprefix("pointops::") for op, _ in recorder.calls]


@pytest.mark.usefixtures("always_dense")
@pytest.mark.parametrize("kind", MOTIONS)
@pytest.mark.parametrize(
    ("channels", "radius", "chunk_bytes"), [(1, 0, 1), (33, 4, 300_000), (8, 9, 2**26)]
)
def test_lookups_near_and_far_from_each_other(
    device, dtype, monkeypatch, kind, channels, radius, chunk_bytes
):
    monkeypatch.setattr(_correlation, "_CHUNK_BYTES", chunk_bytes)
    ways = both_ways([0, 1, -3, 19, 500], radius=radius, num_levels=3)
    assert_follows(*ways, exact_inputs(kind, channels, (5, 19), (27, 41)), device, dtype)


@pytest.mark.usefixtures("always_dense")
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_errs_at_most_twice_as_much_as_pytorch(device, monkeypatch, half):
    monkeypatch.setattr(_correlation, "_CHUNK_BYTES", 50_000)
    *maps, coords = exact_inputs("smooth", 40, (7, 11), (16, 19))
    inputs = [*(value.to(half) for value in maps), coords]
    ours, plain = both_ways([0, 1, 2, -1], radius=3, num_levels=3)
    exact = outcome(plain, inputs, device, torch.float64)
    rounded = (outcome(function, inputs, device, half) for function in (ours, plain))
    for wanted, own, theirs in zip(exact, *rounded, strict=True):
        assert (own - wanted).abs().max() <= 2 * (theirs - wanted).abs().max()


def test_more_lookups_than_one_kernel_takes(device):
    ways = both_ways([step % 5 for step in range(70)], radius=1, num_levels=2)
    assert_follows(*ways, exact_inputs("smooth", 3, (2, 3), (6, 7)), device, torch.float64)


def test_shared_gradients_repeat_exactly(device, deterministic):
    ours, _ = both_ways(range(4), radius=3, num_levels=2)
    inputs = pyramid_inputs("edges", 20, (9, 21), (12, 23))
    assert_same(*(outcome(ours, inputs, device, torch.float32) for _ in range(2)))


@pytest.mark.parametrize("shape", [(0, 4, 3, 3), (2, 0, 3, 3), (2, 4, 0, 3)])
def test_empty_maps(device, shape):
    fmap1 = torch.ones(shape, device=device, requires_grad=True)
    fmap2 = torch.ones(*shape[:2], 4, 4, device=device, requires_grad=True)
    ours, _ = both_ways([0, 1], radius=1, num_levels=2)
    samples = ours(fmap1, fmap2, fmap1.new_ones(shape[0], 2, *shape[2:]))
    assert backward_ops(samples.sum()) == ["corr_lookups_backward"]
    assert not fmap2.grad.any()


@MODES
def test_only_enough_lookups_share_their_backward_pass(device, store_volume):
    fmap1, fmap2, coords = (v.to(device) for v in pyramid_inputs("smooth", 4, (3, 5), (12, 12)))
    pyramid = CorrPyramid(
        fmap1, fmap2.requires_grad_(), radius=1, num_levels=2, store_volume=store_volume
    )
    few = pyramid(coords).sum() + pyramid(coords + 1).sum()
    assert backward_ops(few) == ["corr_lookup_backward"] * 2
    once = fmap2.grad.clone()
    many = sum(pyramid(coords + step % 2).sum() for step in range(12))
    assert backward_ops(many) == ["corr_lookups_backward"]
    assert backward_ops(few) == ["corr_lookup_backward"] * 2
    assert_near(fmap2.grad, 8 * once, 1e-5)


def test_compiled_and_checkpointed_lookups_mix_with_eager_ones(device):
    def ours(fmap1, fmap2, coords):
        pyramid = CorrPyramid(fmap1, fmap2, radius=2, num_levels=2)
        ways = [
            pyramid,
            torch.compile(lambda x: pyramid(x), fullgraph=True, backend="aot_eager"),
            lambda x: checkpoint(pyramid, x, use_reentrant=False),
        ]
        return torch.stack([way(coords + shift) for shift, way in enumerate(ways)])

    _, plain = both_ways(range(3), radius=2, num_levels=2)
    assert_follows(ours, plain, exact_inputs("smooth", 8, (6, 7), (8, 9)), device, torch.float64)


@pytest.mark.parametrize(("kind", "axes"), [(CorrPyramid, 2), (StereoPyramid, 1)])
def test_a_vectorised_jacobian(device, kind, axes):
    fmap1, fmap2, coords = (v.to(device) for v in pyramid_inputs("smooth", 2, (2, 2), (2, 4)))

    def look_up(fmap1):
        pyramid = kind(fmap1, fmap2, radius=1, num_levels=1)
        return pyramid(coords[:, :axes]) + pyramid(coords[:, :axes] + 1)

    jacobian = partial(torch.autograd.functional.jacobian, look_up, fmap1)
    assert_near(jacobian(vectorize=True), jacobian(), 1e-5)


def test_a_block_may_gain_and_lose_edges_between_lookups(device):
    def ours(fmap1, fmap2, coords):
        block, other = (droid.CorrBlock(fmap1[None, [n]], fmap2[None, [n]], 2, 2) for n in (0, 1))
        at = coords.movedim(1, -1)[None]
        samples = [block(at[:, :1]), block(at[:, :1] + 1), block.cat(other)(at), block(at + 1)]
        return torch.cat([*samples, block[1:](at[:, 1:]), block(at[:, 1:] + 1)], 1)[0]

    def plain(fmap1, fmap2, coords):
        a, b = both_ways([0, 1], radius=2, num_levels=2, scale=1 / 16)[1](fmap1, fmap2, coords)
        return torch.cat([a[:1], b[:1], a, b, a[1:], b[1:]])

    *maps, coords = (v.to(device).double() for v in exact_inputs("smooth", 8, (6, 7), (6, 7)))
    ways = (partial(way, coords=coords) for way in (ours, plain))
    assert_follows(*ways, maps, device, torch.float64)


@pytest.mark.cuda
def test_training_holds_no_volume():
    fmap1, fmap2 = torch.randn(2, 8, 64, 55, 128, device="cuda").bfloat16().requires_grad_()
    coords = motion("smooth", 8, 55, 128, 0).cuda()
    pyramid = CorrPyramid(fmap1, fmap2, radius=4)
    samples = [pyramid(coords + step / 10) for step in range(12)]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with Recorder() as recorder:
        torch.autograd.backward(samples, [sample.detach() for sample in samples])
    assert [op.name() for op, _ in recorder.calls] == ["pointops::corr_lookups_backward"]
    volume_bytes = 8 * (55 * 128) ** 2 * 2 * 4 / 3
    assert torch.cuda.max_memory_allocated() - before < volume_bytes / 4
