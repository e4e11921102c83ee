import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_near, assert_same
from support.boxes_reference import exact_iou
from support.descriptions.boxes import crowded_boxes

from pointops import box_iou

MODES = pytest.mark.parametrize("mode", ["3d", "bev"])


def flat(x, y, dx, dy, heading):
    return [x, y, 0, dx, dy, 1, heading]


@MODES
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((5.4, -10.6, 5.8, 2.5, 0.58), (5.4, -10.6, 2.9, 2.5, 0.58), 0.5),
        ((-47.4, -31.7, 3.6, 2.5, -2.91), (-47.4, -31.7, 3.6, 2.5, 0.2315927), 1),
        ((43.5, 40.6, 3.2, 1.8, -2.75), (44.18699, 38.936256, 3.2, 1.8, -2.75), 0),
        ((0, 0, 0.004, 0.004, 0), (0.005, 0, 0.004, 0.004, 0), 0),
        ((500000, 4000000, 5.3, 2.4, 2.61), (500000, 4000000, 5.3, 2.4, 2.61), 1),
        ((0, 0, -4, 2, 0), (0, 0, 4, 2, 0), 0),
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, math.pi / 4), 0.5**0.5),
    ],
)
def test_pairs_that_broke_other_kernels(backend, mode, a, b, expected):
    a, b = (torch.tensor([flat(*box)], dtype=torch.float32, device=backend) for box in (a, b))
    assert abs(box_iou(a, b, mode=mode).item() - expected) < 1e-4


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda power: 10**power)


NUDGES = st.just(0) | st.builds(math.copysign, powers_of_ten(-8, -1), st.sampled_from([-1, 1]))


@st.composite
def hard_pairs(draw):
    """The second box is placed in the frame of the first, often with edges in common."""
    size = draw(st.just(1.0) | powers_of_ten(-30, 30))
    centre = [size * draw(st.sampled_from([0, 30, 1e4])) * draw(st.floats(-1, 1)) for _ in "xyz"]
    heading = draw(st.sampled_from([0, math.pi / 2]) | st.floats(-7, 7) | st.floats(-1e5, 1e5))
    sides = [size * draw(st.sampled_from([1, 0.01]) | powers_of_ten(-2, 0)) for _ in "xyz"]
    others = [draw(st.just(side) | powers_of_ten(-2, 0).map(size.__mul__)) for side in sides]
    shift = []
    for side, other in zip(sides, others, strict=True):
        flush, touching = (side - other) / 2, (side + other) / 2
        special = st.sampled_from([0, flush, -flush, touching])
        anywhere = st.floats(-1, 1).map(touching.__mul__)
        shift.append(draw(special | anywhere) + draw(NUDGES) * side)
    quarters = draw(st.integers(-2, 2))
    if quarters % 2:
        others[:2] = others[1], others[0]
    turn = quarters * math.pi / 2 + draw(NUDGES | st.floats(-1, 1))
    cos, sin = math.cos(heading), math.sin(heading)
    shift[:2] = shift[0] * cos - shift[1] * sin, shift[0] * sin + shift[1] * cos
    moved = [start + step for start, step in zip(centre, shift, strict=True)]
    return [*centre, *sides, heading], [*moved, *others, heading + turn]


@MODES
@settings(max_examples=400)
@given(pair=hard_pairs())
def test_is_within_1e_4_of_the_exact_iou(device, mode, pair):
    for dtype, tolerance in [(torch.float32, 1e-4), (torch.float64, 1e-12)]:
        a, b = (torch.tensor([box], dtype=dtype, device=device, requires_grad=True) for box in pair)
        iou = box_iou(a, b, mode=mode)
        assert abs(iou.item() - exact_iou(a[0].tolist(), b[0].tolist(), mode)) <= tolerance
        assert 0 <= iou <= 1
        assert iou == box_iou(b, a, mode=mode)
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(iou, (a, b)))


@MODES
def test_thin_boxes_that_nearly_coincide(backend, mode):
    """Rounding weighs most on these."""
    a = torch.tensor([0, 0, 0, 1, 0.01, 0.1, 0]) + torch.rand(150, 7) * torch.eye(7)[6] * 7
    b = a + torch.randn(150, 7) * 10 ** (-2 - 5 * torch.rand(150, 1)) * 0.1
    b[:, :2] += torch.stack([a[:, 6].cos(), a[:, 6].sin()], 1) * torch.rand(150, 1) ** 4
    expected = [exact_iou(*pair, mode) for pair in zip(a.tolist(), b.tolist(), strict=True)]
    actual = box_iou(a.to(backend), b.to(backend), mode=mode, aligned=True)
    assert_near(actual, torch.tensor(expected), 1e-4)


@pytest.mark.parametrize(
    "sides", [(1e-6, 1e9), (1e9, 1e-6), (1e-3, 1e7), (1e-5, 50), (1e-10, 1e14)]
)
def test_a_sliver_across_a_box(backend, sides):
    a = torch.tensor([flat(0, 0, 100, 100, 0.0)] * 20)
    b = torch.tensor([flat(10, 20, *sides, 0.7)] * 20)
    b[1:, [0, 1, 6]] = torch.rand(19, 3) * 80 - 40
    expected = [exact_iou(*pair) for pair in zip(a.tolist(), b.tolist(), strict=True)]
    for pair in (a, b), (b, a):
        found = box_iou(*(boxes.to(backend) for boxes in pair), aligned=True)
        assert found.tolist() == pytest.approx(expected, rel=1e-4, abs=0)


def test_a_sliver_gains_by_widening(backend):
    """Its IoU is nearly in proportion to its width."""
    a = torch.tensor([flat(0, 0, 100, 100, 0)], dtype=torch.float32, device=backend)
    b = torch.tensor([flat(10, 20, 1e-6, 1e9, 0.7)], device=backend, requires_grad=True)
    iou = box_iou(a, b, mode="bev")
    [grad] = torch.autograd.grad(iou, b)
    assert grad[0, 3].item() * 1e-6 == pytest.approx(iou.item() * 10 / 11, rel=1e-4)


@given(heading=st.floats(-7, 7), turn=st.floats(-7, 7), along=st.floats(-3, 3))
def test_boxes_just_apart_give_exactly_zero(device, heading, turn, along):
    across = 1 + 2 * abs(math.sin(turn)) + abs(math.cos(turn)) + 4e-4
    cos, sin = math.cos(heading), math.sin(heading)
    centre = along * cos - across * sin, along * sin + across * cos
    a, b = torch.tensor([[flat(0, 0, 4, 2, heading)], [flat(*centre, 4, 2, heading + turn)]])
    assert box_iou(a.to(device), b.to(device)) == 0


@MODES
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (33, 7), (31, 129), (257, 300), (2, 40000)])
def test_every_kernel_gives_the_same_bits(backend, mode, rows, columns):
    a, b = crowded_boxes(2, rows), crowded_boxes(2, columns)
    expected = box_iou(a[:, :, None], b[:, None], mode=mode, aligned=True)
    assert_same(box_iou(a.to(backend), b.to(backend), mode=mode).cpu(), expected)
    assert_same(box_iou(b.to(backend), a.to(backend), mode=mode).cpu(), expected.mT)


@MODES
def test_equal_boxes_give_one_and_no_gradient(backend, mode):
    boxes = crowded_boxes(99).to(backend).requires_grad_()
    ious = box_iou(boxes, boxes.detach(), mode=mode, aligned=True)
    assert (ious == 1).all()
    assert torch.autograd.grad(ious.sum(), boxes)[0].abs().max() < 1e-5


@MODES
def test_gradcheck_with_broadcasting(backend, mode):
    a, b = (
        (crowded_boxes(*shape) * torch.tensor([0.4] * 3 + [1] * 4)).double().to(backend)
        for shape in [(2, 1, 2), (2, 10)]
    )
    assert (box_iou(a, b, mode=mode) > 0).float().mean() > 0.5
    inputs = a.requires_grad_(), b.requires_grad_()
    assert torch.autograd.gradcheck(lambda a, b: box_iou(a, b, mode=mode), inputs)


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf])
@pytest.mark.parametrize("position", range(7))
@MODES
def test_degenerate_boxes(backend, mode, position, value):
    good = torch.tensor([[0, 0, 0, 4, 4, 4, 0.3]] * 2, device=backend, requires_grad=True)
    odd = good.detach().clone()
    odd[0, position] = value
    ious = box_iou(odd.requires_grad_(), good, mode=mode, aligned=True)
    grads = torch.stack(torch.autograd.grad(ious.sum(), (odd, good)))
    assert ious[1] == 1
    assert grads[:, 1].isfinite().all()
    if mode == "bev" and position in (2, 5):
        assert ious[0] == 1
        assert grads.isfinite().all()
    elif not math.isfinite(value):
        assert ious[0].isnan()
        assert grads[:, 0].isnan().any(-1).all()
    elif 3 <= position < 6:
        assert ious[0] == 0
        assert not grads[:, 0].any()


def test_a_masked_nan_sends_no_gradient(device):
    a, b = crowded_boxes(40).to(device).requires_grad_(), crowded_boxes(40).to(device)
    b[3] = math.nan
    ious = box_iou(a, b)
    assert torch.autograd.grad(ious[~ious.isnan()].sum(), a)[0].isfinite().all()


def test_gradients_are_finite_for_any_finite_boxes(backend, dtype):
    limits = torch.finfo(dtype)
    values = [0, limits.tiny / 8, limits.tiny, limits.eps, 1, -1, limits.max**0.5, limits.max]
    a, b = torch.tensor(values, dtype=dtype)[torch.randint(len(values), (2, 20000, 7))].to(backend)
    ious = box_iou(a.requires_grad_(), b.requires_grad_(), aligned=True)
    assert ((ious >= 0) & (ious <= 1)).all()
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(ious.sum(), (a, b)))


def test_bad_arguments():
    with pytest.raises(ValueError, match="mode must be '3d' or 'bev', got '2d'"):
        box_iou(crowded_boxes(2), crowded_boxes(2), mode="2d")
    with pytest.raises(ValueError, match=r"must broadcast, got \(2, 7\) and \(3, 7\)"):
        box_iou(crowded_boxes(2), crowded_boxes(3), aligned=True)
    with pytest.raises(ValueError, match="at most 2000000000 boxes"):
        box_iou(crowded_boxes(1).expand(2**31, 7), crowded_boxes(1))
