import pytest
import torch
from support import assert_near, assert_same, assert_trips_on_the_gpu

from pointops import group, interpolate

FLOAT_TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def plain_group(features, idx):
    if features.dim() == 2:
        return plain_group(features[None], idx[None])[0]
    clouds = torch.arange(len(idx), device=idx.device).view(-1, *[1] * (idx.dim() - 1))
    return torch.where(idx[..., None] >= 0, features[clouds, idx.long()], 0)


def plain_interpolate(features, idx, weight):
    return (torch.where(idx >= 0, weight, 0)[..., None] * plain_group(features, idx)).sum(-2)


def whole_numbers(*shape):
    """Their sums are exact in float32 in any order, so results can be compared bit for bit."""
    return torch.randint(-4, 5, shape).double()


def with_gradients(op, grad, features, idx, *weight):
    tracked = [tensor.detach().requires_grad_() for tensor in (features, *weight)]
    result = op(tracked[0], idx, *tracked[1:])
    return [result.detach(), *torch.autograd.grad(result, tracked, grad)]


def assert_both_match_plain(features_shape, idx, device, kind=torch.float32):
    features, weight = whole_numbers(*features_shape), whole_numbers(*idx.shape)
    weight[idx < 0] = torch.nan
    for op, plain, weights in [
        (group, plain_group, []),
        (interpolate, plain_interpolate, [weight]),
    ]:
        grad = whole_numbers(*plain(features, idx, *weights).shape)
        expected = with_gradients(plain, grad, features, idx, *weights)
        grad_in, features_in, *weights_in = (t.to(device, kind) for t in (grad, features, *weights))
        found = with_gradients(op, grad_in, features_in, idx.to(device), *weights_in)
        for actual, wanted in zip(found, expected, strict=True):
            assert_same(actual.cpu(), wanted.to(kind))


@pytest.fixture(params=["any_order", "deterministic"])
def _either_mode(request):
    if request.param == "deterministic":
        request.getfixturevalue("deterministic")


def test_example(device):
    features = torch.tensor([[[1.0, 2], [3, 4]], [[5, 6], [7, 8]]], device=device)
    idx = torch.tensor([[1, -1], [0, 1]], device=device)
    assert group(features, idx).tolist() == [[[3, 4], [0, 0]], [[5, 6], [7, 8]]]
    assert interpolate(features, idx, features[:, 0]).tolist() == [[3, 4], [67, 78]]


@pytest.mark.parametrize("kind", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 6, 8, 64, 87, 600])
def test_any_type_and_number_of_channels(backend, kind, channels):
    for neighbors in (3, 7):
        idx = torch.randint(-1, 9, (2, 75, neighbors))
        assert_both_match_plain((2, 9, channels), idx, backend, kind)


@pytest.mark.usefixtures("_either_mode")
@pytest.mark.parametrize("index_type", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize(
    ("features_shape", "idx_shape"),
    [
        ((3, 50, 4), (3, 1)),
        ((3, 50, 4), (3, 33, 1)),
        ((3, 50, 5), (3, 33, 2)),
        ((3, 50, 4), (3, 2, 5, 4)),
        ((2, 1, 4), (2, 3, 601)),
        ((70000, 2, 3), (70000, 3)),
        ((50, 4), (6,)),
        ((4096, 8), (1001, 16)),
    ],
    ids=str,
)
def test_padded_and_flat_shapes(device, index_type, features_shape, idx_shape):
    idx = torch.randint(-1, features_shape[-2], idx_shape, dtype=index_type)
    assert_both_match_plain(features_shape, idx, device)


def test_one_index_for_each_cloud(device):
    features = torch.rand(2, 5, 3, device=device)
    assert_same(group(features, torch.tensor([4, 4], device=device)), features[:, 4])
    assert_same(group(features[0], torch.tensor(2, device=device)), features[0, 2])


@pytest.mark.usefixtures("_either_mode")
@pytest.mark.parametrize(("kind", "channels"), [(torch.float32, 3), (torch.bfloat16, 8)], ids=str)
@pytest.mark.parametrize("shuffled", [False, True])
def test_rows_that_many_slots_name(device, kind, channels, shuffled):
    """Counts lie around the sizes of the GPU's tree nodes, and begin on and off their bounds."""
    counts = torch.tensor([77, 64, 128, 63, 0, 1, 65, 127, 3648, 4096, 4097, 8191, 257, 270_001])
    idx = torch.arange(-1, len(counts) - 1).repeat_interleave(counts)
    idx = idx[torch.randperm(len(idx))] if shuffled else idx
    assert_both_match_plain((len(counts), channels), idx[:, None], device, kind)


@pytest.mark.parametrize(
    ("features_shape", "idx_shape"),
    [
        ((0, 4, 2), (0, 5, 3)),
        ((2, 0, 2), (2, 5, 3)),
        ((2, 4, 0), (2, 5, 3)),
        ((2, 4, 2), (2, 0, 3)),
        ((2, 4, 2), (2, 5, 0)),
        ((2, 4, 2), (2, 500, 3)),
        ((0, 4), (5, 5)),
    ],
    ids=str,
)
def test_nothing_to_gather_gives_zeros(device, features_shape, idx_shape):
    features = torch.full(features_shape, torch.nan, device=device)
    idx = torch.full(idx_shape, -1, device=device)
    weight = torch.full(idx_shape, torch.inf, device=device)
    for op, shape, weights in [(group, idx_shape, []), (interpolate, idx_shape[:-1], [weight])]:
        grad = torch.full((*shape, features_shape[-1]), torch.nan, device=device)
        found = with_gradients(op, grad, features, idx, *weights)
        for actual, like in zip(found, [grad, features, *weights], strict=True):
            assert_same(actual, torch.zeros_like(like))


@pytest.mark.parametrize("kind", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("weight_type", FLOAT_TYPES, ids=str)
def test_features_keep_their_type_whatever_the_weights(device, kind, weight_type):
    features = torch.randn(20, 8).to(device, kind)
    weight = torch.rand(30, 3).to(device, weight_type)
    idx, grad = torch.randint(20, (30, 3), device=device), torch.randn(30, 8).to(device, kind)
    found = with_gradients(interpolate, grad, features, idx, weight)
    assert [tensor.dtype for tensor in found] == [kind, kind, weight_type]
    exact = with_gradients(
        plain_interpolate, grad.double(), features.double(), idx, weight.double()
    )
    rounding = 1e-14 if kind == torch.float64 else 1e-6
    for actual, wanted in zip(found, exact, strict=True):
        assert_near(actual, wanted, torch.finfo(actual.dtype).eps / 2 + rounding)


def test_a_misaligned_view_gives_the_result_of_a_copy(device):
    features = torch.randn(81, device=device)[1:].view(10, 8)
    grad = torch.randn(81, device=device)[1:].view(10, 8)
    idx, weight = torch.randperm(10, device=device)[:, None], torch.rand(10, 1, device=device)
    assert_same(
        with_gradients(interpolate, grad, features, idx, weight),
        with_gradients(interpolate, grad.clone(), features.clone(), idx, weight),
    )
    assert_same(group(features, idx), features[idx])


@pytest.mark.usefixtures("_either_mode")
def test_long_sums_stay_precise(device):
    count = 2_000_000
    features = torch.full((2, 1), 0.1, device=device)
    idx = torch.ones(count, dtype=torch.int32, device=device)
    _, grad = with_gradients(group, features[:1].expand(count, 1), features, idx)
    assert_near(grad, torch.tensor([[0], [0.1 * count]]), 1e-5)
    total = interpolate(features, idx, torch.ones(count, device=device))
    assert_near(total, torch.tensor([0.1 * count]), 1e-5)


@pytest.mark.usefixtures("deterministic")
def test_gradients_repeat_in_deterministic_mode(device):
    features, weight = torch.randn(2, 300, 12, device=device), torch.rand(2, 9000, 3, device=device)
    idx = (torch.rand(2, 9000, 3, device=device) ** 4 * 300).long()
    grad = torch.randn(2, 9000, 12, device=device)
    first, *others = (with_gradients(interpolate, grad, features, idx, weight) for _ in range(5))
    for other in others:
        assert_same(other, first)


@pytest.mark.cuda
@pytest.mark.usefixtures("_either_mode")
def test_the_backward_pass_never_waits_for_the_gpu():
    features, weight = torch.randn(300, 12, device="cuda"), torch.rand(9000, 3, device="cuda")
    idx, grad = torch.randint(300, (9000, 3), device="cuda"), torch.randn(9000, 12, device="cuda")
    expected = with_gradients(interpolate, grad, features, idx, weight)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # A wait would end the capture with an error.
        found = with_gradients(interpolate, grad, features, idx, weight)
    graph.replay()
    for actual, wanted in zip(found, expected, strict=True):
        assert_near(actual, wanted, 1e-5)


def test_first_and_second_derivatives(device):
    features = torch.randn(2, 4, 2, dtype=torch.float64, device=device, requires_grad=True)
    weight = torch.randn(2, 3, 2, dtype=torch.float64, device=device, requires_grad=True)
    idx = torch.randint(-1, 4, (2, 3, 2)).to(device)
    for op, inputs in [(group, (features, idx)), (interpolate, (features, idx, weight))]:
        assert torch.autograd.gradcheck(op, inputs, nondet_tol=1e-12)
        assert torch.autograd.gradgradcheck(op, inputs, nondet_tol=1e-12)


def test_vectorized_jacobians(device):
    inputs = (whole_numbers(4, 2).to(device), whole_numbers(3, 2).to(device))
    idx = torch.randint(-1, 4, (3, 2)).to(device)

    def jacobians(gather, blend):
        return torch.autograd.functional.jacobian(
            lambda f, w: (gather(f, idx), blend(f, idx, w)), inputs, vectorize=True
        )

    assert_same(jacobians(group, interpolate), jacobians(plain_group, plain_interpolate))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("channels", [1, 5, 16])
def test_group_takes_integers_and_bools(device, dtype, channels):
    labels = torch.randint(-(2**62), 2**62, (9, channels), device=device)
    labels = labels > 0 if dtype == torch.bool else labels.to(dtype)
    idx = torch.randint(-1, 9, (7, 5), device=device)
    assert_same(group(labels, idx), labels[idx].masked_fill(idx[..., None] < 0, 0))


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize("channels", [1024, 1023])
def test_more_than_2_to_the_31_elements(channels):
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("needs 30 GB of GPU memory")
    rows = 2**31 // 1000
    features = torch.zeros(rows, channels, dtype=torch.float16, device="cuda")
    features[-1], features[0] = 1, 2
    idx = torch.arange(rows, device="cuda").roll(1)[:, None]
    grouped, grad = with_gradients(group, features[:, None], features, idx)
    assert torch.equal(grouped[:, 0], features.roll(1, 0))
    assert torch.equal(grad, features.roll(-1, 0))
    weight = torch.ones(rows, 1, device="cuda")
    found = with_gradients(interpolate, features, features, idx, weight)
    assert torch.equal(found[0], grouped[:, 0])
    assert torch.equal(found[1], grad)
    assert found[2][0] == found[2].sum() == 2 * channels


def test_bad_arguments():
    features, idx, weight = torch.ones(2, 5, 3), torch.zeros(2, 4).long(), torch.ones(2, 4)
    huge = torch.zeros(1, 1).long().expand(2, 2**40)
    for error, message, arguments in [
        (ValueError, r"features must have shape \(B, N, C\) or \(total, C\)", (weight[0], idx)),
        (TypeError, "features must be float16, .* got torch.complex64", (features.cfloat(), idx)),
        (TypeError, "features must be a tensor, got list", ([1.0], idx)),
        (TypeError, "idx must be torch.int32 or torch.int64", (features, weight)),
        (ValueError, r"idx must have shape \(B, ...\), here \(2, ...\)", (features, idx[:1])),
        (ValueError, r"idx must lie in \[-1, 4\], got 5", (features, idx + 5)),
        (ValueError, r"idx must lie in \[-1, 4\], got -2", (features, idx - 2)),
        (ValueError, "at most 2000000000 indices", (features, huge)),
    ]:
        with pytest.raises(error, match=message):
            group(*arguments)
        with pytest.raises(error, match=message):
            interpolate(*arguments, weight)
    for error, message, arguments in [
        (ValueError, r"idx must have shape \(B, ..., K\), got \(2,\)", (idx[:, 0], weight[:, 0])),
        (
            ValueError,
            r"weight and idx must have the same shape, got \(2, 1\)",
            (idx, weight[:, :1]),
        ),
        (TypeError, "weight must be float16, .* got torch.int64", (idx, idx)),
        (TypeError, "weight must be a tensor, got float", (idx, 1.0)),
    ]:
        with pytest.raises(error, match=message):
            interpolate(features, *arguments)


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "group(torch.ones(2, 2, 3), torch.tensor([[2], [0]]))",
        "group(torch.ones(2, 3), torch.tensor([2**32]))",
        "interpolate(torch.ones(2, 3), torch.tensor([[-2]]), torch.ones(1, 1))",
    ],
)
def test_indices_out_of_range_trip_a_device_assertion(call):
    assert_trips_on_the_gpu(call, "idx must lie between")
