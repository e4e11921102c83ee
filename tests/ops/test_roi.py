import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_near, assert_same, assert_trips_on_the_gpu, reference
from support.descriptions import each_op, takes

from pointops import points_in_boxes, roi_avg_pool, roi_mask, roi_pool

REDUCES = pytest.mark.parametrize("reduce", ["mean", "sum", "max"])


def scene(batch, points, regions, device):
    """Points in order along x, so that boxes miss many chunks whole."""
    xyz = torch.rand(batch, points, 3, dtype=torch.float64) * 4
    xyz[..., 0] = xyz[..., 0].sort().values
    boxes = torch.rand(regions, 7, dtype=torch.float64) * torch.tensor([4, 4, 4, 3, 3, 5, 7])
    return xyz.to(device), boxes.to(device), torch.randint(batch, (regions,)).to(device)


def assert_pools_like_reference(pooled, features, mask, batch_indices, reduce):
    expected = reference.pool(features, mask, batch_indices, reduce)
    tolerance = max(
        torch.finfo(features.dtype).eps, 1e-5 if features.dtype != torch.float64 else 1e-13
    )
    assert pooled.dtype == features.dtype
    assert_near(pooled, expected, tolerance)
    weights = torch.randn_like(pooled)
    grads = (torch.autograd.grad(v, features, weights.to(v.dtype))[0] for v in (pooled, expected))
    assert_near(*grads, tolerance)


def test_boxes_turn_anticlockwise(backend):
    xyz = torch.tensor([[[1.0, 1, 0], [1, -1, 0]]], device=backend)
    boxes = torch.tensor([[0, 0, 0, 4, 1, 2, math.pi / 4]], device=backend)
    assert roi_mask(xyz, boxes, torch.tensor([0], device=backend)).tolist() == [[True, False]]


def test_the_footprint_has_a_margin_and_the_height_none(backend):
    xyz = [[1.000005, 0, 0], [1.00002, 0, 0], [0, -1.000005, 0], [0, 0, 1], [0, 0, 1.000005]]
    boxes = torch.tensor([[[0.0, 0, 0, 2, 2, 2, 0]]], device=backend)
    found = points_in_boxes(torch.tensor([xyz], device=backend), boxes)
    assert found.tolist() == [[0, -1, 0, 0, -1]]


def test_a_point_in_two_boxes_is_in_both(device):
    xyz = torch.tensor([[[0.0, 0, 0], [1, 0, 0]]], device=device)
    features = torch.tensor([[[2.0], [6]]], device=device, requires_grad=True)
    boxes = torch.tensor([[9, 9, 9, 1, 1, 1, 0], [0, 0, 0, 1, 1, 1, 0], [0, 0, 0, 3, 3, 3, 0]])
    boxes, indices = boxes.float().to(device), torch.zeros(3, dtype=torch.int64, device=device)
    assert roi_mask(xyz, boxes, indices).int().tolist() == [[0, 0], [1, 0], [1, 1]]
    assert points_in_boxes(xyz, boxes[None]).tolist() == [[1, 2]]
    pooled = roi_pool(xyz, features, boxes, indices)
    pooled.sum().backward()
    assert pooled.tolist() == [[0], [2], [4]]
    assert features.grad.tolist() == [[[1.5], [0.5]]]


@pytest.mark.parametrize("points", [1, 15, 17, 31, 32, 33, 255, 257, 1023, 1024, 1025, 1041, 20001])
@pytest.mark.parametrize("shuffled", [False, True])
def test_membership_around_every_boundary(backend, points, shuffled):
    xyz, boxes, indices = scene(2, points, 70, backend)
    xyz = xyz[:, torch.randperm(points)] if shuffled else xyz
    assert_same(roi_mask(xyz, boxes, indices), reference.roi_mask(xyz, boxes, indices))
    masks = reference.roi_mask(xyz, boxes, torch.arange(70) // 35).view(2, 35, points)
    expected = torch.where(masks.any(1), masks.int().argmax(1), -1)
    assert_same(points_in_boxes(xyz, boxes.view(2, 35, 7)), expected)


@REDUCES
@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("points", "regions", "channels"),
    [(33, 1100, 1), (700, 9, 33), (257, 40, 129), (17001, 5, 128)],
)
def test_pooling_around_every_boundary(backend, reduce, kind, points, regions, channels):
    xyz, boxes, indices = scene(2, points, regions, backend)
    features = torch.randn(2, points, channels).to(backend, kind).requires_grad_()
    mask = reference.roi_mask(xyz, boxes, indices)
    pooled = roi_pool(xyz, features, boxes, indices, reduce=reduce)
    assert_pools_like_reference(pooled, features, mask, indices, reduce)
    if reduce == "mean":
        bytes_ = mask * torch.randint_like(mask, 1, 256, dtype=torch.uint8)
        assert_pools_like_reference(
            roi_avg_pool(features, bytes_, indices), features, mask, indices, reduce
        )


@given(
    points=st.integers(1, 1500),
    regions=st.integers(1, 40),
    reduce=st.sampled_from(["mean", "sum", "max"]),
    shuffled=st.booleans(),
    seed=st.integers(0, 2**31),
)
def test_random_scenes(device, points, regions, reduce, shuffled, seed):
    torch.manual_seed(seed)
    xyz, boxes, indices = scene(3, points, regions, device)
    xyz, boxes = (xyz[:, torch.randperm(points)] if shuffled else xyz).float(), boxes.float()
    features = torch.randint(4, (3, points, 5)).float().to(device).requires_grad_()
    mask = roi_mask(xyz, boxes, indices)
    # In float32 a point within rounding of a face may fall on either side.
    wiggle = torch.tensor([0, 0, 0, 1, 1, 1, 0], device=device) * 1e-5
    assert (reference.roi_mask(xyz, boxes - wiggle, indices) <= mask).all()
    assert (mask <= reference.roi_mask(xyz, boxes + wiggle, indices)).all()
    pooled = roi_pool(xyz, features, boxes, indices, reduce=reduce)
    assert_pools_like_reference(pooled, features, mask, indices, reduce)


def test_non_finite_points_lie_in_no_box(backend):
    xyz = torch.zeros(1, 7, 3, device=backend)
    xyz[0, :3].fill_diagonal_(torch.inf)
    xyz[0, 3:6].fill_diagonal_(torch.nan)
    endless = [0, 0, 0, torch.inf, torch.inf, torch.inf, 0]
    boxes = torch.tensor([[[0, 0, 0, 1, 1, torch.nan, 0], endless]], device=backend)
    assert points_in_boxes(xyz, boxes).tolist() == [[-1] * 6 + [1]]


@REDUCES
def test_non_finite_features_show_inside_a_box_only(backend, reduce):
    xyz = torch.tensor([[[0.0, 0, 0], [0, 0, 0], [9, 0, 0]]], device=backend)
    features = torch.tensor([[[1, 0, -math.inf], [math.nan, 0, -math.inf], [1, math.nan, 1]]])
    boxes = torch.tensor([[0.0, 0, 0, 1, 1, 1, 0]], device=backend)
    pooled = roi_pool(xyz, features.to(backend), boxes, boxes.new_zeros(1).long(), reduce=reduce)
    assert_same(pooled.cpu(), torch.tensor([[math.nan, 0, -math.inf]]))


def test_no_boxes(device):
    xyz, boxes, indices = scene(2, 5, 0, device)
    features = torch.ones(2, 5, 4, device=device, requires_grad=True)
    assert roi_mask(xyz, boxes, indices).shape == (0, 5)
    assert (points_in_boxes(xyz, boxes.view(2, 0, 7)) == -1).all()
    roi_pool(xyz, features, boxes, indices).sum().backward()
    assert_same(features.grad, torch.zeros_like(features))


def test_boxes_from_a_network_may_require_gradients():
    xyz, boxes, indices = scene(1, 50, 3, "cpu")
    features = torch.ones(1, 50, 2, requires_grad=True)
    roi_pool(xyz, features, boxes.requires_grad_(), indices).sum().backward()
    assert boxes.grad is None
    assert features.grad.any()


@each_op(takes("batch_indices"))
@pytest.mark.parametrize("index", [-1, 3])
def test_batch_indices_out_of_range_raise_on_the_cpu(op, index):
    inputs = op.inputs()
    inputs["batch_indices"][2] = index
    with pytest.raises(ValueError, match=rf"batch_indices must lie in \[0, 2\], got {index}"):
        op(inputs)


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "roi_mask(torch.rand(1, 5, 3), torch.rand(1, 7), torch.tensor([1]))",
        "roi_avg_pool(torch.rand(1, 5, 3), torch.rand(1, 5) > 0, torch.tensor([-1]))",
    ],
)
def test_batch_indices_out_of_range_trip_a_device_assertion(call):
    assert_trips_on_the_gpu(call, "a batch index must lie between 0 and the batch size")


def test_wrong_layouts_are_refused():
    xyz, boxes, indices = scene(2, 5, 4, "cpu")
    with pytest.raises(ValueError, match="transpose"):
        roi_mask(xyz.mT, boxes, indices)
    with pytest.raises(
        ValueError, match=r"features must have shape \(B, N, C\), here \(2, 5, any\)"
    ):
        roi_pool(xyz, xyz.mT, boxes, indices)
    with pytest.raises(ValueError, match="reduce must be 'mean', 'sum' or 'max', got 'min'"):
        roi_pool(xyz, xyz, boxes, indices, reduce="min")


@pytest.mark.cuda
@pytest.mark.slow
def test_a_mask_and_features_above_2_to_the_31_elements():
    points = 2**21 + 5
    xyz = torch.zeros(1, points, 3, device="cuda")
    xyz[0, -1] = 5
    boxes = torch.tensor([5.0, 5, 5, 1, 1, 1, 0], device="cuda").expand(1025, 7)
    indices = torch.zeros(1025, dtype=torch.int64, device="cuda")
    features = torch.zeros(1, points, 1025, dtype=torch.float16, device="cuda")
    features[0, -1] = 3
    mask = roi_mask(xyz, boxes, indices)
    assert mask[-1].nonzero().tolist() == [[points - 1]]
    features.requires_grad_()
    for pooled in (roi_pool(xyz, features, boxes, indices), roi_avg_pool(features, mask, indices)):
        assert (pooled == 3).all()
        assert torch.autograd.grad(pooled.sum(), features)[0][0, -2:, -1].tolist() == [0, 1025]


@pytest.mark.parametrize("order", ["by scene", "shuffled"])
def test_thousands_of_boxes_over_many_scenes(device, order):
    xyz = torch.rand(9, 70, 3, device=device)
    features = torch.rand(9, 70, 5, device=device, requires_grad=True)
    boxes = torch.rand(5000, 7, device=device) + 0.1
    indices = torch.tensor([0, 2, 3, 7], device=device)[torch.randint(4, (5000,))]
    indices = indices.sort().values if order == "by scene" else indices
    mask = roi_mask(xyz, boxes, indices)
    expected = torch.zeros(9, 70, device=device).index_add_(0, indices, mask.float())
    roi_pool(xyz, features, boxes, indices, reduce="sum").sum().backward()
    assert_same(features.grad, expected[..., None].expand(-1, -1, 5))
