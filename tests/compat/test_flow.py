import copy

import pytest
import torch
from support import assert_near, assert_same, reference

from pointops.compat import droid
from pointops.compat.torchvision import CorrBlock


@pytest.mark.parametrize("case", ["corr_r1", "corr_r3"])
def test_the_sampler_equals_the_original(upstream, case):
    old = upstream(case)
    volume, coords, radius = old["volume"], old["coords"], old["radius"].item()
    [out] = droid.corr_index_forward(volume=volume, coords=coords, radius=radius)
    [grad] = droid.corr_index_backward(volume, coords, corr_grad=old["grad_out"], radius=radius)
    assert_near(out, old["out"], 1e-6)
    assert_near(grad, old["grad_volume"], 1e-6)

    droid.CorrSampler.apply(volume.requires_grad_(), coords.requires_grad_(), radius).backward(
        old["grad_out"]
    )
    assert_same(volume.grad, grad)
    assert coords.grad is None


def test_both_blocks_equal_the_original(upstream):
    old = upstream("altcorr")
    fmaps, ii, jj, radius = old["fmaps"], old["ii"], old["jj"], old["radius"].item()
    coords, expected = old["coords"].permute(0, 1, 3, 4, 2), old["out"].flatten(2, 3)
    assert_near(droid.AltCorrBlock(fmaps, 1, radius)(coords, ii, jj), expected, 1e-6)
    assert_near(droid.CorrBlock(fmaps[:, ii], fmaps[:, jj], 1, radius)(coords), expected, 1e-6)


def test_both_blocks_train_with_shared_frames(device):
    fmaps = torch.randn(2, 6, 5, 8, 9, dtype=torch.float64, device=device, requires_grad=True)
    coords = torch.rand(2, 4, 8, 9, 2, dtype=torch.float64, device=device) * 9
    ii, jj = torch.tensor([[1, 1, 4, 1], [4, 1, 5, 0]], device=device)
    flat = (value.flatten(0, 1) for value in (fmaps[:, ii], fmaps[:, jj], coords.movedim(4, 2)))
    expected = reference.corr_pyramid(*flat, 3, 4, 1 / 16).unflatten(0, (2, 4))
    wanted = torch.autograd.grad(expected.square().sum(), fmaps)[0]
    for samples in (
        droid.AltCorrBlock(fmaps)(coords, ii, jj),
        droid.CorrBlock(fmaps[:, ii], fmaps[:, jj])(coords),
    ):
        assert_near(samples, expected, 1e-12)
        assert_near(torch.autograd.grad(samples.square().sum(), fmaps)[0], wanted, 1e-12)
    with pytest.raises(ValueError, match=r"jj must lie in \[0, 5\], got 6"):
        droid.AltCorrBlock(fmaps)(coords, ii, jj + 1)


def test_the_compiled_altcorr_equals_the_original(upstream):
    old = upstream("altcorr")
    inputs = old["fmaps"], old["fmaps"], old["coords"], old["ii"], old["jj"], old["radius"].item()
    [samples] = droid.altcorr_forward(*inputs)
    assert_near(samples, old["out"], 1e-6)


def test_the_compiled_altcorr_has_the_gradient_of_its_forward_pass(device):
    fmap1 = torch.randn(2, 5, 3, 4, 6, dtype=torch.float64, device=device, requires_grad=True)
    fmap2 = torch.randn(2, 5, 3, 2, 3, dtype=torch.float64, device=device, requires_grad=True)
    coords = torch.rand(2, 3, 2, 4, 6, dtype=torch.float64, device=device) * 3
    ii, jj = torch.tensor([[1, 1, 4], [4, 0, 4]], device=device)
    flat = (value.flatten(0, 1) for value in (fmap1[:, ii], fmap2[:, jj], coords))
    expected = reference.corr_pyramid(*flat, 1, 1, 1 / 16).view(2, 3, 3, 3, 4, 6)
    assert_near(droid.altcorr_forward(fmap1, fmap2, coords, ii, jj, 1)[0], expected, 1e-12)
    grad = torch.randn_like(expected)
    grads = droid.altcorr_backward(fmap1, fmap2, coords, grad, ii, jj, 1)
    torch.testing.assert_close(grads, torch.autograd.grad(expected, [fmap1, fmap2], grad))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_a_stored_block_follows_autocast_and_a_half_map(device, half):
    maps = torch.randn(1, 2, 4, 8, 8, device=device)
    coords = torch.rand(1, 2, 8, 8, 2, device=device) * 8
    expected = droid.CorrBlock(maps.to(half), maps.to(half))(coords)
    assert expected.dtype == half
    assert_same(droid.CorrBlock(maps.to(half), maps)(coords), expected)
    with torch.autocast(device, half):
        assert_same(droid.CorrBlock(maps, maps)(coords), expected)
        assert_same(droid.CorrBlock(maps, maps.to(half))(coords), expected)
        assert droid.CorrBlock(maps.double(), maps.double())(coords).dtype == torch.float64


@pytest.mark.parametrize(
    ("own", "other"), [(torch.float32, torch.float16), (torch.float16, torch.bfloat16)]
)
def test_only_like_blocks_are_joined(own, other):
    maps = torch.randn(1, 2, 4, 8, 8).to(own)
    block = droid.CorrBlock(maps, maps)
    with pytest.raises(TypeError, match=f"other must have this block's dtype, {own}, got {other}"):
        block.cat(droid.CorrBlock(maps.to(other), maps.to(other)))
    with pytest.raises(ValueError, match="other must have the same channels, image size"):
        block.cat(droid.CorrBlock(maps[..., :4], maps))


def test_edges_come_and_go(device):
    fmap1, fmap2 = torch.randn(2, 1, 5, 4, 8, 8, device=device)
    coords = torch.rand(1, 5, 8, 8, 2, device=device) * 8
    expected = droid.CorrBlock(fmap1, fmap2)(coords)
    block = droid.CorrBlock(fmap1[:, :2], fmap2[:, :2])
    assert block.cat(droid.CorrBlock(fmap1[:, 2:], fmap2[:, 2:])) is block
    assert_near(block(coords), expected, 1e-6)
    keep = torch.tensor([True, False, False, True, True])
    assert block[keep] is block
    assert_near(block(coords[:, keep]), expected[:, keep], 1e-6)
    assert block[torch.zeros(3, dtype=torch.bool)](coords[:, :0]).shape == (1, 0, 196, 8, 8)
    assert_near(block.cat(droid.CorrBlock(fmap1, fmap2))(coords), expected, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("store_volume", [False, True])
def test_torchvisions_raft_gives_the_same_flow_and_gradients(device, store_volume, monkeypatch):
    optical_flow = pytest.importorskip("torchvision.models.optical_flow")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    original = optical_flow.raft_small().to(device)
    swapped = copy.deepcopy(original)
    swapped.corr_block = CorrBlock(radius=3, store_volume=store_volume)
    images = torch.rand(2, 1, 3, 128, 136, device=device) * 2 - 1
    flows = [model(*images, num_flow_updates=3)[-1] for model in (original, swapped)]
    assert swapped.corr_block.out_channels == original.corr_block.out_channels
    assert_near(flows[1], flows[0], 1e-5)
    grads = [
        torch.cat(
            [
                grad.flatten()
                for grad in torch.autograd.grad(flow.square().mean(), [*model.parameters()])
            ]
        )
        for flow, model in zip(flows, (original, swapped), strict=True)
    ]
    assert_near(grads[1], grads[0], 1e-3)
    with pytest.raises(RuntimeError, match="build_pyramid"):
        copy.deepcopy(swapped).corr_block.index_pyramid(images)
