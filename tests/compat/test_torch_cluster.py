import pytest
import torch
from support import assert_trips_on_the_gpu

from pointops.compat import torch_cluster as cluster


@pytest.fixture
def clouds(device):
    """`x`, `batch_x`, `y` and `batch_y`. Cloud 1 is empty, and cloud 2 of `x` is small."""
    sizes = torch.tensor([[30, 0, 3], [8, 0, 5]], device=device)
    batch_x, batch_y = map(torch.repeat_interleave, sizes)
    return torch.rand(33, 3, device=device), batch_x, torch.rand(13, 3, device=device), batch_y


def plain_edges(x, batch_x, y, batch_y, most, radius=None, skip_self=False):
    """The nearest, or with a radius the first, as [rows of y, rows of x]."""
    table, edges = (y[:, None] - x).norm(dim=2).tolist(), []
    for i, (row, cloud) in enumerate(zip(table, batch_y.tolist(), strict=True)):
        hits = [
            j for j, b in enumerate(batch_x.tolist()) if b == cloud and (i != j or not skip_self)
        ]
        hits = [j for j in hits if row[j] < radius] if radius else sorted(hits, key=row.__getitem__)
        edges += [(i, j) for j in hits[:most]]
    return list(map(list, zip(*edges, strict=True)))


@pytest.mark.parametrize("most", [4, 10**9])
@pytest.mark.parametrize("batch_size", [None, 5])
def test_knn_and_radius(clouds, most, batch_size):
    x, batch_x, y, batch_y = clouds
    edges = cluster.knn(x.requires_grad_(), y, most, batch_x, batch_y, batch_size=batch_size)
    assert (edges.dtype, edges.tolist()) == (torch.int64, plain_edges(*clouds, most))
    edges = cluster.radius(x, y, 0.5, batch_x, batch_y, most, batch_size=batch_size)
    assert edges.tolist() == plain_edges(*clouds, most, 0.5)


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize(("flow", "step"), [("source_to_target", -1), ("target_to_source", 1)])
def test_graphs(clouds, loop, flow, step):
    x, batch = clouds[:2]
    edges = cluster.knn_graph(x, 4, batch, loop, flow)
    assert edges.tolist() == plain_edges(x, batch, x, batch, 4, None, not loop)[::step]
    edges = cluster.radius_graph(x, 0.5, batch, loop, 4, flow)
    assert edges.tolist() == plain_edges(x, batch, x, batch, 4, 0.5, not loop)[::step]


def test_nearest(clouds):
    x, batch_x, y, batch_y = clouds
    assert cluster.nearest(y, x, batch_y, batch_x).tolist() == plain_edges(*clouds, 1)[1]


def test_cosine_ignores_length(device):
    x, y = torch.randn(2, 20, 4, device=device)
    expected = torch.cosine_similarity(y[:, None], x, dim=2).topk(3).indices
    assert cluster.knn(x, y, 3, cosine=True)[1].equal(expected.flatten())


@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.half, 1e4), (torch.float32, 1e30), (torch.float32, 1e-30)]
)
def test_cosine_holds_where_a_squared_length_leaves_the_range(device, dtype, scale):
    x = torch.tensor([[1, 0], [0, 1], [6 * scale, 5 * scale]], device=device, dtype=dtype)
    assert cluster.knn(x, x.new_ones(1, 2), 1, cosine=True).tolist() == [[0], [2]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_what_float32_gives(device, dtype):
    x = (torch.rand(300, 3, device=device) + 3).to(dtype)
    assert cluster.knn_graph(x, 3, cosine=True).equal(cluster.knn_graph(x.float(), 3, cosine=True))
    size = x.new_full((3,), 0.003)
    assert cluster.grid_cluster(x, size).equal(cluster.grid_cluster(x.float(), size.float()))


@pytest.mark.parametrize("cosine", [False, True])
def test_duplicates_get_k_edges_each(device, cosine):
    edges = cluster.knn_graph(torch.ones(4, 3, device=device), 1, cosine=cosine)
    assert edges.tolist() == [[1, 0, 0, 0], [0, 1, 2, 3]]


def test_numbers_are_points_and_nothing_gives_no_edges(device):
    x = torch.tensor([0.0, 5, 1], device=device)
    assert cluster.knn_graph(x, 1).tolist() == [[2, 2, 0], [0, 1, 2]]
    assert cluster.knn(x[:0], x, 2).shape == cluster.radius(x, x[:0], 1).shape == (2, 0)
    assert cluster.knn_graph(x[:0], 2, x[:0].long()).shape == (2, 0)


def test_fps_rounds_each_clouds_share_up(device):
    x = torch.tensor([0.0, 1, 9, 4, 7, 7, 8], device=device)
    batch = torch.tensor([0, 0, 0, 0, 2, 2, 2], device=device)
    assert cluster.fps(x, batch, random_start=False).tolist() == [0, 2, 4, 6]
    assert cluster.fps(x, None, 1.0, False, ptr=[0, 4, 7]).tolist() == [0, 2, 3, 1, 4, 6, 4]
    assert cluster.fps(x, batch, torch.tensor([0.6, 1, 0.1]), False).tolist() == [0, 2, 3, 4]
    assert len(cluster.fps(torch.rand(100, 3, device=device), ratio=0.07)) == 7  # 8 in float64.


def test_fps_starts_anywhere_in_each_cloud_by_default(device):
    batch = torch.arange(99, device=device).repeat_interleave(3)
    idx = cluster.fps(torch.rand(297, 3, device=device), batch, 0.1)
    assert batch[idx].tolist() == list(range(99))
    assert set((idx % 3).tolist()) == {0, 1, 2}


def test_grid_cluster(device):
    pos = torch.tensor([[1.0, 1], [12, 10], [3, 9], [3, 3], [9, 4]], device=device)
    size = pos.new_tensor([5, 5])
    assert cluster.grid_cluster(pos, size).tolist() == [0, 5, 3, 0, 1]
    assert cluster.grid_cluster(pos, size, size * 0, size * 3).tolist() == [0, 10, 4, 0, 1]
    assert cluster.grid_cluster(pos[:0], size).shape == (0,)


def test_a_point_outside_the_grid_joins_the_nearest_cell(device):
    pos = torch.tensor([[3.5, 0], [-1.5, 1], [0, 1e30]], device=device)
    size = pos.new_ones(2)
    assert cluster.grid_cluster(pos, size, size * 0, size * 2.5).tolist() == [2, 3, 6]


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("wrong", [[0, 1, 0, 1], [-1, 0, 0, 1]])
def test_every_call_checks_its_batch(batch_size, wrong):
    x, right, wrong = torch.zeros(4, 3), torch.tensor([0, 0, 1, 1]), torch.tensor(wrong)
    for call, *arguments in [
        (cluster.fps, x, wrong),
        (cluster.knn, x, x, 1, right, wrong),
        (cluster.knn_graph, x, 1, wrong),
        (cluster.radius, x, x, 1, wrong, right),
        (cluster.radius_graph, x, 1, wrong),
    ]:
        with pytest.raises(ValueError, match=r"batch(_.)? must be sorted"):
            call(*arguments, batch_size=batch_size)


@pytest.mark.cuda
@pytest.mark.slow
def test_an_unsorted_batch_of_known_size_trips_on_the_gpu():
    statement = """from pointops.compat.torch_cluster import radius_graph
radius_graph(torch.zeros(4, 3), 1, torch.tensor([0, 1, 0, 1]), batch_size=2)"""
    assert_trips_on_the_gpu(statement, "batch must be sorted")


X, BATCH = torch.zeros(3, 2), torch.tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cluster.knn(X, X, 1, BATCH, BATCH.flip(0)), "batch_y must be sorted"),
        (lambda: cluster.knn(X, X, 1, BATCH), "batch_y must be given"),
        (lambda: cluster.knn_graph(X, 1, BATCH[:2]), r"batch must have shape \(3,\)"),
        (lambda: cluster.radius_graph(X, 1, flow="up"), "flow must be"),
        (lambda: cluster.nearest(X, X, BATCH, BATCH * 0), "the same clouds"),
        (lambda: cluster.knn_graph(X, 1, BATCH, batch_size=1), r"lie in \[0, batch_size\)"),
        (lambda: cluster.grid_cluster(torch.eye(3), torch.full((3,), 1e-7)), r"2\^63 cells"),
        (lambda: cluster.grid_cluster(X + torch.nan, torch.ones(2)), "pos must be finite"),
        (lambda: cluster.fps(X, ratio=-1), "ratio must be"),
        (lambda: cluster.grid_cluster(X, torch.ones(3)), r"size must have shape \(2,\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
