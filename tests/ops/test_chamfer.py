import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from support import (
    assert_near,
    assert_same,
    degenerate_clouds,
    example_pair,
    for_brute_force,
    on_a_grid,
    random_pair,
    reference,
)

from pointops import chamfer_distance, chamfer_neighbors, nearest_neighbor

# Both sides of each vector, leaf, tile, tree level, chunk and switch-over.
EDGES = [16, 32, 64, 128, 256, 512, 1024, 2048, 4096]
SIZES = [1, 3, *(edge + step for edge in EDGES for step in (-1, 0, 1))]


def assert_finds_reference(x, y, device, norm=2):
    found = chamfer_neighbors(x.to(device), y.to(device), norm=norm)
    for pair in {0, len(x) - 1}:
        table = reference.distances(x[pair].to(device), y[pair].to(device), norm)
        for dist, idx, axis in [(found.dist1, found.idx1, 1), (found.dist2, found.idx2, 0)]:
            assert_same(idx[pair], table.argmin(axis))
            assert_same(dist[pair].double(), table.amin(axis))


def test_the_example(backend):
    x, y = example_pair(backend)
    found = chamfer_neighbors(x, y)
    assert [value.tolist() for value in found] == [[[0, 1]], [[0, 25, 4]], [[0, 0]], [[0, 1, 1]]]
    assert nearest_neighbor(y, x, norm=1).dist.tolist() == [[0, 7, 2]]
    assert chamfer_distance(x, y).item() == pytest.approx(10.166667)
    assert chamfer_distance(x, y, squared=False).item() == pytest.approx(0.5 + 7 / 3)


def test_the_example_through_views(device):
    x, y = example_pair(device)
    transposed = x.mT.contiguous().mT
    sliced = torch.cat([y, y + 9], dim=2)[..., :3]
    assert chamfer_distance(transposed, sliced).item() == pytest.approx(10.166667)


def test_points_far_from_the_origin(backend):
    x, y = (torch.tensor([[at, 0, 0]], device=backend) for at in (1000.0, 1000.25))
    assert nearest_neighbor(x, y).dist.item() == 0.0625


@pytest.mark.parametrize("dims", [3, 4])
@pytest.mark.parametrize("size", SIZES)
def test_sizes_around_every_boundary(backend, size, dims):
    assert_finds_reference(on_a_grid(2, size, dims), on_a_grid(2, min(size, 150), dims), backend)


@pytest.mark.cuda
@pytest.mark.parametrize("batch", [1, 15, 17, 300])
@pytest.mark.parametrize("size", [size for size in SIZES if size > 200])
def test_batches_around_the_switch_over(batch, size):
    assert_finds_reference(on_a_grid(batch, size, 3), on_a_grid(batch, size, 3), "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("batch", [1, 50])
@pytest.mark.parametrize("size", [31, 65, 300, 600])
@pytest.mark.parametrize("dims", [3, 9, 64, 131])
def test_every_tiling_of_brute_force(dtype, batch, size, dims):
    x, y = on_a_grid(batch, size, dims), on_a_grid(batch, 70, dims)
    assert_finds_reference(x.to(dtype), y.to(dtype), "cuda")


@pytest.mark.parametrize("dims", [1, 2, 3, 4, 5, 6, 7, 16, 17, 40])
@pytest.mark.parametrize("norm", [1, 2])
def test_any_dimension(backend, dtype, dims, norm):
    x, y = on_a_grid(1, 140, dims), on_a_grid(1, 4200, dims)
    assert_finds_reference(x.to(dtype), y.to(dtype), backend, norm)


@pytest.mark.parametrize("kind", degenerate_clouds(1))
def test_the_bvh_and_brute_force_agree_to_the_bit(backend, kind):
    x = degenerate_clouds(300)[kind].to(backend)
    for y in (degenerate_clouds(4200)[kind].to(backend), torch.rand(4200, 3, device=backend)):
        expected = chamfer_neighbors(for_brute_force(x), for_brute_force(y))
        assert_same(tuple(chamfer_neighbors(x, y)), tuple(expected))


@pytest.mark.cuda
@pytest.mark.parametrize("size", [300, 5000])
def test_cpu_and_cuda_agree_to_the_bit(size, dtype):
    x, y = random_pair(2, size, size, dtype=dtype)
    on_cuda = chamfer_neighbors(x.cuda(), y.cuda())
    assert_same([value.cpu() for value in on_cuda], list(chamfer_neighbors(x, y)))


@pytest.mark.parametrize("size", [32 * 1024, 32 * 1024 + 1, 64 * 1024 + 1, 1024 * 1024 + 1])
def test_deep_trees_against_scipy(device, size):
    x, y = torch.randn(2000, 3, dtype=torch.float64), torch.randn(size, 3, dtype=torch.float64)
    found = chamfer_neighbors(x.to(device), y.to(device))
    assert found.idx1.tolist() == cKDTree(y).query(x)[1].tolist()
    assert found.idx2.tolist() == cKDTree(x).query(y)[1].tolist()


@pytest.mark.parametrize("dims", [2, 3, 6])
@pytest.mark.parametrize("size", [8 * 2048, 8 * 2048 + 1, 20_000])
def test_ragged_clouds_that_are_cut_into_chunks(device, dtype, size, dims):
    lengths = [size, 0, 1, 2047, 2049, 4096 + 33, size - 1]
    x, y = on_a_grid(7, 200, dims, cells=60), on_a_grid(7, size, dims, cells=60)
    y[:, 5::7] = torch.inf
    x, y = x.to(device, dtype), y.to(device, dtype)
    found = chamfer_neighbors(x, y, y_lengths=torch.tensor(lengths, device=device))
    for pair, length in enumerate(lengths):
        table = reference.distances(x[pair], y[pair, :length], 2)
        nearest = torch.full((size,), -1, device=device)
        nearest[:length] = torch.where(table[0].isfinite(), table.argmin(0), -1)
        assert_same(found.idx2[pair], nearest)
        assert found.idx1[pair].tolist() == (table.argmin(1).tolist() if length else [-1] * 200)


@given(
    n=st.integers(1, 400),
    m=st.integers(1, 400) | st.integers(4097, 5000),
    dims=st.integers(1, 7),
    cells=st.integers(1, 200),
    norm=st.sampled_from([1, 2]),
    seed=st.integers(0, 2**31),
)
def test_random_grids(device, n, m, dims, cells, norm, seed):
    torch.manual_seed(seed)
    x, y = on_a_grid(1, n, dims, cells=cells), on_a_grid(1, m, dims, cells=cells)
    assert_finds_reference(x, y, device, norm)


@pytest.mark.parametrize("size", [4, 4500])
def test_non_finite_points_are_nobodys_neighbour(backend, size):
    x, y = (torch.full((size, 3), torch.nan, device=backend) for _ in range(2))
    x[0], x[1], x[2] = 0, torch.inf, -3e38
    y[0], y[2], y[3] = torch.inf, 2, 1
    dist, idx = nearest_neighbor(x, y)
    assert idx[:4].tolist() == [3, -1, 2, -1]
    assert_same(dist[:4].cpu(), torch.tensor([3, torch.nan, torch.inf, torch.nan]))


def test_padding_and_empty_targets_give_zero_and_minus_one(backend):
    x, y = random_pair(2, 3, 4, device=backend)
    lengths = torch.tensor([[1, 3], [1, 0]], device=backend)
    dist, idx = nearest_neighbor(x, y, x_lengths=lengths[0], y_lengths=lengths[1])
    assert idx.tolist() == [[0, -1, -1], [-1, -1, -1]]
    assert (dist == 0).tolist() == (idx == -1).tolist()


@pytest.mark.parametrize("dims", [2, 3, 4, 7])
@pytest.mark.parametrize("squared", [True, False])
def test_loss_and_gradients(device, dims, squared):
    x, y = random_pair(1, 301, 1100, dims, device=device)
    actual = chamfer_distance(x, y, squared=squared)
    expected = reference.chamfer_distance(x[0], y[0], squared)
    assert_near(actual, expected, 1e-6)
    for grad, wanted in zip(
        *(torch.autograd.grad(v, (x, y)) for v in (actual, expected)), strict=True
    ):
        assert_near(grad, wanted, 1e-5)


@pytest.mark.parametrize("side", [0, 1])
def test_one_direction_alone_can_be_trained(device, side):
    clouds = random_pair(1, 30, 40, device=device)
    actual = chamfer_neighbors(*clouds)[side].sum()
    expected = reference.nearest_neighbor(clouds[side][0], clouds[1 - side][0])[0].sum()
    torch.testing.assert_close(*(torch.autograd.grad(v, clouds) for v in (actual, expected)))


def test_masking_a_non_finite_query_keeps_gradients_finite(device):
    x, y = random_pair(1, 5, 5, device=device)
    dist, idx = nearest_neighbor(x.index_fill(1, torch.tensor([2], device=device), torch.nan), y)
    assert all(g.isfinite().all() for g in torch.autograd.grad(dist[idx >= 0].sum(), (x, y)))


def test_an_unknown_norm_is_refused():
    with pytest.raises(ValueError, match="norm must be 1 or 2, got 3"):
        nearest_neighbor(*example_pair(), norm=3)


@pytest.mark.cuda
@pytest.mark.slow
def test_clouds_above_2_to_the_31_elements():
    x = torch.zeros(2**21 + 3, 1024, device="cuda")
    x[-1] = 1
    y = torch.stack([x[0], x[-1] + 1 / 32]).requires_grad_()
    dist, idx = nearest_neighbor(x, y)
    assert (idx[-1].item(), idx.sum().item(), dist.sum().item()) == (1, 1, 1)
    dist.sum().backward()
    assert y.grad[:, -1].tolist() == [0, 1 / 16]
