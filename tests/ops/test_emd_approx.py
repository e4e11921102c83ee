import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_near, random_pair, reference

from pointops import approx_emd, approx_match, match_cost

# For the cost, and for the match and the gradients. A row whose sum of K is near 1e-9 magnifies
# rounding, in float64 too.
TOLERANCES = {torch.float32: (1e-4, 5e-3), torch.float64: (1e-9, 1e-8)}

SIZES = [(1, 1), (1, 5), (5, 1), (31, 33), (32, 64), (100, 37), (129, 127), (256, 257), (600, 300)]


def assert_same_with_gradients(actual, expected, clouds, tolerances):
    assert_near(actual, expected, tolerances[0])
    grads = (torch.autograd.grad(value.sum(), clouds) for value in (actual, expected))
    for grad, wanted in zip(*grads, strict=True):
        assert_near(grad, wanted, tolerances[1])


def assert_follows_reference(x, y, squared=True):
    tolerances = TOLERANCES[x.dtype]
    match = torch.stack([reference.approx_match(*pair) for pair in zip(x, y, strict=True)])
    assert_near(approx_match(x, y), match, tolerances[1])
    costs = [reference.match_cost(*pair, squared) for pair in zip(x, y, match, strict=True)]
    actual = approx_emd(x, y, squared=squared, reduction="none")
    assert_same_with_gradients(
        actual, torch.stack(costs) / max(match.shape[1:]), (x, y), tolerances
    )


@pytest.mark.parametrize(("n", "m"), SIZES)
@pytest.mark.parametrize("squared", [True, False])
def test_sizes_around_every_boundary(backend, dtype, n, m, squared):
    assert_follows_reference(*random_pair(2, n, m, device=backend, dtype=dtype), squared)


@pytest.mark.parametrize("dims", [1, 2, 4, 5, 8, 20, 33, 70])
@pytest.mark.parametrize("size", [50, 270])
def test_any_dimension(backend, dtype, dims, size):
    x, y = random_pair(2, size, size + 30, dims, device=backend, dtype=dtype)
    assert_follows_reference(x / dims**0.5, y / dims**0.5)


@pytest.mark.parametrize("size", [2049, 4097])
@pytest.mark.parametrize("dims", [3, 5])
def test_large_clouds(device, size, dims):
    assert_follows_reference(*random_pair(1, size, 1100, dims, device=device))


@given(
    n=st.integers(1, 300),
    m=st.integers(1, 300),
    dims=st.integers(1, 5),
    scale=st.sampled_from([0.001, 0.1, 1, 10]),
    shift=st.sampled_from([0, 0.5, 30]),
    squared=st.booleans(),
    seed=st.integers(0, 2**31),
)
def test_random_clouds(device, n, m, dims, scale, shift, squared, seed):
    torch.manual_seed(seed)
    x, y = random_pair(1, n, m, dims, device=device, dtype=torch.float64)
    assert_follows_reference(x * scale, y * scale + shift, squared)


@pytest.mark.parametrize(("n", "m"), SIZES)
@pytest.mark.parametrize("dims", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("squared", [True, False])
def test_match_cost(backend, n, m, dims, squared):
    x, y = random_pair(2, n, m, dims, device=backend)
    match = torch.rand(2, n, m, device=backend)
    expected = [reference.match_cost(*pair, squared) for pair in zip(x, y, match, strict=True)]
    actual = match_cost(x, y, match, squared=squared)
    assert_same_with_gradients(actual, torch.stack(expected), (x, y), (1e-5, 1e-5))


@pytest.mark.parametrize("squared", [True, False])
def test_the_fused_loss_equals_its_parts(device, squared):
    x, y = random_pair(3, 300, 420, device=device)
    parts = match_cost(x, y, approx_match(x, y), squared=squared) / 420
    fused = approx_emd(x, y, squared=squared, reduction="none")
    assert_same_with_gradients(fused, parts, (x, y), (1e-5, 1e-4))


def test_all_mass_moves_when_sizes_do_not_divide(device):
    match = approx_match(*random_pair(1, 100, 37, device=device))
    assert match.sum().item() == pytest.approx(100, rel=1e-4)
    assert not match.requires_grad


def test_a_non_finite_point_spoils_its_own_match_only(backend):
    x, y = torch.rand(2, 2, 40, 3, device=backend)
    y[1, 7, 0] = torch.inf
    assert approx_match(x, y).isnan().float().mean((1, 2)).tolist() == [0, 1]


def test_a_match_gets_no_gradient():
    x, y = random_pair(1, 3, 3)
    match = torch.rand(1, 3, 3, requires_grad=True)
    with pytest.raises(ValueError, match="match must not require a gradient"):
        match_cost(x, y, match)
    # An exported program calls the op itself.
    with pytest.raises(RuntimeError, match="no gradient for match"):
        torch.ops.pointops.match_cost(x, y, match, True)[0].backward()


@pytest.mark.cuda
def test_50000_points_take_little_memory():
    x, y = random_pair(1, 50_000, 50_000, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss = approx_emd(x, y)
    loss.backward()
    assert torch.cuda.max_memory_allocated() - before < 16 * 2**20
    assert 0 < loss.item() < 0.05
    assert x.grad.isfinite().all()


@pytest.mark.cuda
@pytest.mark.slow
def test_a_match_above_2_to_the_31_elements():
    x, y = random_pair(1, 47_000, 47_000, device="cuda")
    parts = match_cost(x, y, approx_match(x, y)) / 47_000
    assert_same_with_gradients(parts, approx_emd(x, y, reduction="none"), (x, y), (1e-5, 1e-4))
