from types import SimpleNamespace

import pytest
import torch
from support import assert_near, assert_same, assert_trips_on_the_gpu, reference

from pointops.compat import raft


@pytest.fixture
def inputs(device):
    """Two maps, and coordinates in and around them."""
    made = *torch.randn(2, 2, 5, 9, 19), torch.rand(2, 2, 9, 19) * 22 - 2
    return [value.to(device, copy=True).requires_grad_() for value in made]


def assert_matches(samples, expected, inputs, trained):
    """The values, the gradients of the first `trained` inputs, and no gradient for the rest."""
    assert samples.dtype == torch.float32
    assert samples.is_contiguous()
    assert_near(samples, expected, 1e-5)
    weights = torch.randn_like(samples)
    grads = torch.autograd.grad(samples, inputs, weights, allow_unused=True)
    wanted = torch.autograd.grad(expected, inputs[:trained], weights)
    for grad, reference_grad in zip(grads[:trained], wanted, strict=True):
        assert_near(grad, reference_grad, 1e-5)
    assert all(grad is None for grad in grads[trained:])


def doubled(inputs):
    return [value.double() for value in inputs]


@pytest.mark.parametrize(("block", "trained"), [(raft.CorrBlock, 3), (raft.AlternateCorrBlock, 2)])
def test_the_flow_blocks(inputs, block, trained):
    samples = block(*inputs[:2], radius=3)(inputs[2])
    assert_matches(samples, reference.corr_pyramid(*doubled(inputs), 3, 4), inputs, trained)


def test_edits_to_the_levels_reach_the_lookups(inputs):
    block = raft.CorrBlock(*inputs[:2], num_levels=3, radius=1)
    block.corr_pyramid[1] = 2 * block.corr_pyramid[1]
    block.corr_pyramid[2].zero_()
    factors = inputs[0].new_tensor([1, 2, 0]).repeat_interleave(9)[:, None, None]
    expected = reference.corr_pyramid(*doubled(inputs), 1, 3) * factors
    assert_matches(block(inputs[2]), expected, inputs, 3)


def test_sea_raft_passes_its_arguments_and_a_dilation_of_one(inputs):
    *maps, coords = inputs
    args = SimpleNamespace(corr_levels=2, corr_radius=1)
    expected = raft.CorrBlock(*maps, 2, 1)(coords)
    ones = torch.ones_like(coords[:, :1])
    assert_same(raft.CorrBlock(*maps, args)(coords, dilation=ones), expected)
    assert_same(raft.CorrBlock(*maps, args=args)(coords), expected)


def test_another_dilation_is_refused():
    maps = torch.zeros(1, 2, 8, 8)
    with pytest.raises(ValueError, match="dilation must be None or all ones"):
        raft.CorrBlock(maps, maps)(maps, dilation=torch.full((1, 1, 8, 8), 2.0))


@pytest.mark.cuda
@pytest.mark.slow
def test_another_dilation_trips_on_the_gpu():
    statement = """
from pointops.compat.raft import CorrBlock
maps = torch.zeros(1, 2, 8, 8)
CorrBlock(maps, maps)(maps, dilation=torch.full((1, 1, 8, 8), 2.0))"""
    assert_trips_on_the_gpu(statement, "dilation must be None or all ones")


def test_the_volumes_have_the_originals_layouts(inputs):
    fmap1, fmap2, coords = inputs
    volume = torch.einsum("bchw,bcyx->bhwyx", fmap1, fmap2) / 5**0.5
    assert_near(raft.CorrBlock.corr(fmap1, fmap2), volume[:, :, :, None], 1e-5)
    assert_near(raft.CorrBlock.corr(fmap1, fmap2, 5).sum(3), volume, 1e-5)
    rows = volume.diagonal(dim1=1, dim2=3).movedim(3, 1)
    assert_near(raft.CorrBlock1D.corr(fmap1, fmap2), rows[:, :, :, None], 1e-5)

    block = raft.CorrBlock(fmap1, fmap2, num_levels=2, radius=1)
    assert [level.shape for level in block.corr_pyramid] == [(342, 1, 9, 19), (342, 1, 4, 9)]
    coarse = reference.corr_index(block.corr_pyramid[1].view(2, 9, 19, 4, 9), coords / 2, 1)
    assert_near(block(coords)[:, 9:], coarse.flatten(1, 2), 1e-5)


@pytest.mark.parametrize(("block", "trained"), [(raft.CorrBlock1D, 3), (raft.CorrBlockFast1D, 2)])
def test_the_stereo_blocks_ignore_y(inputs, block, trained):
    fmap1, fmap2, coords = doubled(inputs)
    samples = block(*inputs[:2], radius=2, num_levels=3)(inputs[2])
    expected = reference.stereo_pyramid(fmap1, fmap2, coords[:, :1], 2, 3)
    assert_matches(samples, expected, inputs, trained)


def test_the_alternate_stereo_block_follows_y(inputs):
    fmap1, fmap2, coords = doubled(inputs)
    x, y = coords.split(1, dim=1)
    rows = torch.arange(9, device=y.device)
    expected = sum(
        (1 - (y - row).abs()).relu()
        * reference.stereo_pyramid(fmap1, fmap2[:, :, row, None].expand_as(fmap2), x, 2, 3)
        for row in rows
    )
    samples = raft.PytorchAlternateCorrBlock1D(*inputs[:2], radius=2, num_levels=3)(inputs[2])
    assert_matches(samples, expected, inputs, 3)


def test_only_the_fast_block_answers_in_half_precision(inputs):
    fmap1, fmap2, coords = inputs
    for name in (name for name in raft.__all__ if "Block" in name):
        samples = getattr(raft, name)(fmap1.half(), fmap2.half())(coords)
        assert samples.dtype == (torch.float16 if name == "CorrBlockFast1D" else torch.float32)


def test_the_stereo_sampler(device):
    volume = torch.randn(2, 3, 7, 11, device=device, requires_grad=True)
    coords = (torch.rand(2, 1, 3, 7, device=device) * 15 - 2).requires_grad_()
    samples = raft.CorrSampler.apply(volume, coords, 2)
    assert_same(raft.corr_sampler_forward(volume, coords, 2), [samples])
    grad = torch.randn_like(samples)
    wanted = torch.autograd.grad(samples, volume, grad, retain_graph=True)
    assert_same(raft.corr_sampler_backward(volume, coords, grad, 2), wanted)
    assert_matches(samples, reference.stereo_index(volume, coords, 2), [volume, coords], 1)


def test_alt_cuda_corr_takes_channels_last_and_several_coordinates(device):
    options = {"dtype": torch.float64, "device": device}
    maps = [torch.randn(2, *size, 5, **options, requires_grad=True) for size in ((4, 6), (2, 3))]
    coords = torch.rand(2, 3, 4, 6, 2, **options) * 5 - 1
    first, second = (fmap.movedim(3, 1) for fmap in maps)
    each = [
        reference.corr_pyramid(first, second, xy, 1, 1, 1) for xy in coords.permute(1, 0, 4, 2, 3)
    ]
    expected = torch.stack(each, dim=1)
    torch.testing.assert_close(raft.alt_cuda_corr_forward(*maps, coords, 1), [expected])
    grad = torch.randn_like(expected)
    wanted = [*torch.autograd.grad(expected, maps, grad), torch.zeros_like(coords)]
    torch.testing.assert_close(raft.alt_cuda_corr_backward(*maps, coords, grad, 1), wanted)
    with pytest.raises(ValueError, match=r"coords must have shape \(2, N, 4, 6, 2\)"):
        raft.alt_cuda_corr_forward(*maps, coords[:, 0], 1)
