"""What sparse convolution promises beside its values: errors, precision modes and reuse of maps."""

import pytest
import torch
from support import assert_near, assert_same, assert_trips_on_the_gpu
from support.sparse_reference import DenseLayer, random_coords

from pointops import kernel_map, sparse_conv, sparse_pool

GRID = (2, 6, 7, 8)
REGULAR = {"mode": "regular"}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"kernel_size": 2}, ValueError, "kernel_size must be odd"),
        ({"kernel_size": 0}, ValueError, "kernel_size must be at least 1"),
        ({"kernel_size": 1001}, ValueError, "kernel_size must have at most 32768 offsets"),
        ({"kernel_size": 10**5000}, ValueError, "kernel_size must be at least 1 and below"),
        ({"kernel_size": (3, 3)}, ValueError, "kernel_size must be an int or one for each of 3"),
        ({"kernel_size": 3.0}, TypeError, "kernel_size must be an int"),
        ({"stride": 2}, ValueError, "stride must be 1 and padding 0"),
        ({"padding": 1}, ValueError, "stride must be 1 and padding 0"),
        ({"dilation": 0}, ValueError, "dilation must be at least 1"),
        ({"mode": "dense"}, ValueError, "mode must be"),
        ({"kernel_size": 7, **REGULAR}, ValueError, "must leave the output grid a cell"),
        ({"output_padding": 1, **REGULAR}, ValueError, "output_padding must be 0"),
        ({"output_padding": 1, "mode": "transposed"}, ValueError, "output_padding must be below"),
        ({"stride": 2**30, "mode": "transposed"}, ValueError, "the output grid must"),
        ({"grid_shape": GRID[1:]}, ValueError, r"coords must have shape \(V, 1 \+ D\)"),
        ({"grid_shape": (2,)}, ValueError, "grid_shape must be the batch size and one to four"),
        ({"grid_shape": (2, *[10**9] * 3)}, ValueError, "grid_shape must have fewer than"),
        ({"grid_shape": 8}, TypeError, "grid_shape must be a sequence of ints"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument_of_a_map(device, arguments, error, message):
    with pytest.raises(error, match=message):
        kernel_map(
            random_coords(5, GRID).to(device), **{"grid_shape": GRID, "kernel_size": 3} | arguments
        )


def test_too_large_a_table_is_refused_before_it_is_made(device):
    coords = torch.zeros(70_000, 4, dtype=torch.int32, device=device)
    with pytest.raises(ValueError, match="at most 2000000000 pairs of a voxel and a kernel offset"):
        kernel_map(coords, GRID, 31)


@pytest.mark.parametrize("mode", ["submanifold", "regular", "transposed"])
@pytest.mark.parametrize("row", [[2, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 8], [0, 0, 2**32, 0]])
def test_a_coordinate_outside_the_grid_raises(mode, row):
    with pytest.raises(
        ValueError, match=r"coords must lie within grid_shape \(2, 6, 7, 8\).*row 1"
    ):
        kernel_map(torch.tensor([[0, 0, 0, 0], row]), GRID, 3, mode=mode)


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize("mode", ["submanifold", "regular"])
def test_a_coordinate_outside_the_grid_trips_the_gpu(mode):
    call = f"kernel_map(torch.tensor([[0, 8]]), (1, 8), 3, mode={mode!r})"
    assert_trips_on_the_gpu(call, "coords must lie within grid_shape")


@pytest.mark.parametrize(
    ("features", "weight", "message"),
    [
        ((6, 4), (8, 3, 3, 3, 4), "a row for each of the kernel map's 5 inputs"),
        ((5, 4), (8, 4, 3, 3, 3), r"the map's kernel_size \(3, 3, 3\)"),
        ((5, 4), (8, 27, 4), r"the map's kernel_size \(3, 3, 3\)"),
        ((5, 4), (8, 3, 3, 3, 3), "where groups divides"),
        ((5, 4), (7, 3, 3, 3, 2), "where groups divides"),
    ],
)
def test_shapes_that_do_not_fit_the_map(device, features, weight, message):
    m = kernel_map(random_coords(5, GRID).to(device), GRID, 3)
    with pytest.raises(ValueError, match=message):
        sparse_conv(torch.ones(features, device=device), torch.ones(weight, device=device), m)


def test_pooling_names_its_bad_arguments(device):
    m, features = (
        kernel_map(random_coords(5, GRID).to(device), GRID, 3),
        torch.ones(6, 4, device=device),
    )
    with pytest.raises(ValueError, match="a row for each of the kernel map's 5 inputs"):
        sparse_pool(features, m, "max")
    with pytest.raises(ValueError, match="reduce must be"):
        sparse_pool(features[:5], m, "median")
    with pytest.raises(TypeError, match="m must be a KernelMap"):
        sparse_pool(features, "max", m)


@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": 1, **REGULAR}], ids=str)
def test_pooling_and_its_gradient_repeat(device, reduce, options):
    coords, features = random_coords(900, GRID, unique=False), torch.randn(900, 5)

    def run(pool, features):
        result = pool(features.requires_grad_(), reduce)
        return result, *torch.autograd.grad(result.square().sum(), features)

    def ours(features, reduce):
        return sparse_pool(features, kernel_map(coords.to(device), GRID, 3, **options), reduce)

    found, expected = (
        run(ours, features.to(device)),
        run(DenseLayer(coords, GRID, 3, **options).pool, features.double()),
    )
    for value, wanted in zip(found, expected, strict=True):
        assert_near(value, wanted, 1e-5)
    for _ in range(3):
        assert_same(run(ours, features.to(device)), found)


@pytest.mark.parametrize("options", [{}, {"stride": 2, **REGULAR}], ids=str)
@pytest.mark.parametrize("inverse", [False, True])
def test_a_map_made_without_gradients_still_trains(device, options, inverse):
    def make():
        m = kernel_map(coords, GRID, 3, **options)
        return (m.inverse(), len(m.coords)) if inverse else (m, len(coords))

    coords = random_coords(200, GRID).to(device)
    with torch.no_grad():
        bare, rows = make()
    inputs = [
        torch.randn(shape, device=device, requires_grad=True)
        for shape in [(rows, 8), (8, 3, 3, 3, 8)]
    ]
    grads = [
        torch.autograd.grad(sparse_conv(*inputs, m).square().sum(), inputs)
        for m in (bare, make()[0])
    ]
    assert_same(*grads)


@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": 1, **REGULAR}], ids=str)
def test_a_vast_grid_gives_the_map_of_a_tight_one(device, options):
    """The first has its runs in a hash table, and the second has a slot for each."""
    coords = random_coords(500, (2, 5, 6, 70), unique=False).to(device)
    features, weight = torch.randn(500, 4).to(device), torch.randn(4, 3, 3, 3, 4).to(device)
    vast, tight = (
        kernel_map(coords, shape, 3, **options) for shape in [(2, *[10**5] * 3), (2, 8, 8, 72)]
    )
    assert_same(vast.coords, tight.coords)
    assert_same(sparse_conv(features, weight, vast), sparse_conv(features, weight, tight))


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": 1, **REGULAR}], ids=str)
def test_crowded_cells_are_listed_as_on_the_cpu(options):
    coords = random_coords(300_000, GRID, unique=False) * torch.randint(2, (300_000, 1))
    on_gpu, on_cpu = (kernel_map(c, GRID, 3, **options) for c in (coords.cuda(), coords))
    assert_same(on_gpu._duplicates.cpu(), on_cpu._duplicates)


def test_a_row_that_is_not_finite_spoils_only_its_neighbours(device):
    coords = random_coords(60, GRID)
    features = torch.ones(60, 16, device=device).half()
    features[7] = torch.nan
    result = sparse_conv(
        features, torch.ones(16, 3, 3, 3, 16, device=device), kernel_map(coords.to(device), GRID, 3)
    )
    is_near = ((coords - coords[7]).abs() <= torch.tensor([0, 1, 1, 1])).all(1)
    assert_same(result.isnan().any(1).cpu(), is_near)


def test_half_precision_is_summed_in_float32(device):
    """A sum in float16 would stop growing at 2048."""
    coords = torch.arange(5000, device=device)[:, None] * torch.tensor([0, 1], device=device)
    weight = torch.ones(8, 1, 8, device=device).half().requires_grad_()
    result = sparse_conv(
        torch.ones(5000, 8, device=device).half(), weight, kernel_map(coords, (1, 5000), 1)
    )
    result.backward(torch.ones_like(result))
    assert (weight.grad == 5000).all()


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_acts_as_on_conv3d(device, half, dtype):
    m = kernel_map(random_coords(50, GRID).to(device), GRID, 3)
    inputs = [
        torch.randn(shape).to(device, dtype).requires_grad_()
        for shape in [(50, 8), (8, 3, 3, 3, 8), (8,)]
    ]
    with torch.autocast(device, half):
        result = sparse_conv(*inputs[:2], m, inputs[2])
        assert result.dtype == torch.conv3d(inputs[1], inputs[1]).dtype
    expected = sparse_conv(*inputs[:2], m, inputs[2], allow_tf32=False)
    assert_near(result, expected, 2 * torch.finfo(half).eps)
    assert {grad.dtype for grad in torch.autograd.grad(result.sum(), inputs)} == {dtype}


@pytest.mark.cuda
@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_follows_the_convolutions_of_pytorch(allowed):
    m = kernel_map(random_coords(50, GRID).cuda(), GRID, 3)
    inputs = torch.randn(50, 32, device="cuda"), torch.randn(32, 3, 3, 3, 32, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
        assert_same(sparse_conv(*inputs, m), sparse_conv(*inputs, m, allow_tf32=allowed))
