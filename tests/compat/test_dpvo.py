import pytest
import torch
from support import assert_near, assert_same, reference
from torch.nn.functional import pad

from pointops.compat import dpvo


def graph(device, edges):
    """Seven patches, three frames, and edges between them."""
    options = {"dtype": torch.float64, "device": device, "requires_grad": True}
    patches, frames = torch.randn(2, 7, 5, 3, 3, **options), torch.randn(2, 3, 5, 6, 8, **options)
    coords = torch.rand(2, edges, 2, 3, 3, **options) * 10 - 1
    return patches, frames, coords, *(torch.randint(n, (edges,), device=device) for n in (7, 3))


def plain_corr(patches, frames, coords, ii, jj, radius):
    flat = (value.flatten(0, 1) for value in (patches[:, ii], frames[:, jj], coords.detach()))
    side = 2 * radius + 1
    return reference.corr_pyramid(*flat, radius, 1, 1).view(2, len(ii), side, side, 3, 3)


@pytest.mark.parametrize("edges", [2, 5, 20])
def test_corr(device, edges):
    inputs = graph(device, edges)
    samples, expected = dpvo.corr(*inputs, 2), plain_corr(*inputs, 2)
    assert_near(samples, expected, 1e-12)
    grad = torch.randn_like(samples)
    wanted = torch.autograd.grad(expected, inputs[:2], grad)
    *grads, of_coords = torch.autograd.grad(samples.mul_(1), inputs[:3], grad, allow_unused=True)
    torch.testing.assert_close(grads, wanted)
    assert of_coords is None
    assert_same(dpvo.corr_forward(*inputs, 2), [samples])
    torch.testing.assert_close(dpvo.corr_backward(*inputs, grad, 2), wanted)


def test_corr_of_no_edges(device):
    inputs = graph(device, 0)
    samples = dpvo.corr(*inputs)
    assert samples.shape == (2, 0, 3, 3, 3, 3)
    assert not any(grad.any() for grad in torch.autograd.grad(samples.sum(), inputs[:2]))


def test_dropout_keeps_that_share_of_the_edges_in_the_backward_pass(device):
    inputs = graph(device, 40)
    samples, expected = dpvo.corr(*inputs, 1, 0.2), plain_corr(*inputs, 1)
    assert_near(samples, expected, 1e-12)
    torch.manual_seed(1)
    kept = torch.rand(40, device=device) < 0.2
    assert 0 < kept.sum() < 20
    torch.manual_seed(1)
    grads = torch.autograd.grad(samples.square().sum(), inputs[:2])
    wanted = torch.autograd.grad(expected[:, kept].square().sum(), inputs[:2])
    torch.testing.assert_close(grads, wanted)


@pytest.mark.parametrize(
    ("position", "change", "error", "message"),
    [
        (1, lambda frames: frames.float(), TypeError, "fmap2 must have the same dtype"),
        (
            1,
            lambda frames: frames[:, :, :4],
            ValueError,
            r"fmap2 must have shape \(2, F, 5, H, W\)",
        ),
        (2, lambda coords: coords.movedim(2, 4), ValueError, "coords must have shape"),
        (3, lambda ii: ii[1:], ValueError, "ii must have shape"),
        (3, lambda ii: ii.float(), TypeError, "ii must be torch.int32 or torch.int64"),
        (4, lambda jj: jj * 0 + 3, ValueError, r"jj must lie in \[0, 2\], got 3"),
    ],
)
def test_corr_names_a_bad_argument(position, change, error, message):
    inputs = list(graph("cpu", 5))
    inputs[position] = change(inputs[position])
    with pytest.raises(error, match=message):
        dpvo.corr(*inputs)


@pytest.mark.parametrize("radius", [0, 2])
def test_patchify_is_bilinear_with_y_slow(device, radius):
    net = torch.randn(2, 3, 6, 8, dtype=torch.float64, device=device, requires_grad=True)
    coords = (torch.rand(2, 9, 2, dtype=torch.float64, device=device) * 12 - 2).requires_grad_()
    centres = coords.mT[..., None].expand(-1, -1, -1, 3)
    windows = reference.corr_index(net[:, None].expand(-1, 9, -1, -1, -1), centres, radius)
    expected = windows.permute(0, 3, 4, 2, 1)
    patches = dpvo.patchify(net, coords, radius)
    assert patches.is_contiguous()
    assert_near(patches, expected, 1e-12)
    grad = torch.randn_like(patches)
    grads = [torch.autograd.grad(result, [net, coords], grad) for result in (patches, expected)]
    torch.testing.assert_close(*grads)


def test_patchify_in_another_mode_gives_the_pixels(device):
    net = torch.randn(1, 3, 6, 8, device=device).half().requires_grad_()
    coords = torch.tensor([[[7.5, -0.25], [1e30, 2], [torch.nan, 2]]], device=device)
    pixels = dpvo.patchify(net, coords, 1, mode="nearest")
    assert pixels.is_contiguous()
    assert_same(pixels[:, 0], pad(net[:, :, :2, 6:], (0, 2, 2, 0)))
    assert not pixels[:, 1:].any()
    assert dpvo.patchify(net, coords, 1).dtype == torch.float32

    assert_same(dpvo.patchify_forward(net, coords, 1), [pixels])
    [grad] = dpvo.patchify_backward(net, coords, torch.ones_like(pixels), 1)
    assert_same(grad, pad(net.new_ones(1, 3, 2, 2), (6, 0, 0, 4)))


def test_a_non_finite_coordinate_gives_a_nan_gradient(device):
    net = torch.ones(3, 2, 5, 5, device=device, requires_grad=True)
    coords = torch.tensor([[[2, 2]], [[torch.nan, 100]], [[2, -torch.inf]]], device=device)
    dpvo.patchify(net, coords, 1).sum().backward()
    assert net.grad.flatten(1).isnan().any(1).tolist() == [False, True, True]
