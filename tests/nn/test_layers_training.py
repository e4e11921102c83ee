"""A network of all the layers, trained the ways that users train."""

import copy
import io
from datetime import timedelta

import pytest
import torch
from support import assert_near, assert_same
from support.layers_reference import in_float64, outcome, randomized
from torch import distributed, nn

import pointops
from pointops.nn import BatchNorm, EdgeConv, FeaturePropagation, Points, SetAbstraction, accelerate


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = accelerate(nn.Sequential(nn.BatchNorm1d(20), nn.ReLU()))
        self.edges = EdgeConv(20, [20])
        self.norm = BatchNorm(20, relu=True)
        self.down = SetAbstraction(20, [8, 8], count=10, neighbors=5, radius=0.5)
        self.up = FeaturePropagation(28, [4])

    def forward(self, xyz, features):
        features = self.stem(features.mT.contiguous()).mT
        features = self.norm(self.edges(features, pointops.knn(xyz, xyz, 4).idx), features)
        fine = Points(xyz.detach(), features)
        return self.up(fine, self.down(fine)).features


def make_network():
    torch.manual_seed(0)
    return randomized(Network())


def make_batch(seed, device="cpu", batch=2, points=30):
    torch.manual_seed(seed)
    return [torch.rand(batch, points, size).to(device) for size in (3, 20)]


def step(network, batch, call=lambda network, *batch: network(*batch)):
    xyz, features = batch
    return outcome(network, lambda network, x: call(network, xyz.to(x), x), [features])


def assert_all_near(found, expected, tolerance=1e-4):
    for actual, wanted in zip(found, expected, strict=True):
        assert_near(actual, wanted, tolerance)


@pytest.mark.slow
def test_it_compiles_once_for_all_sizes(device):
    torch.compiler.reset()
    eager, network = (make_network().to(device) for _ in range(2))
    for model in (eager, network):
        model.up.eval()  # So that both modes are compiled.
    network.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, sizes in [("default", (7, 31)), ("fail_on_recompile", (6, 43))]:
        batch = make_batch(1, device, *sizes)
        with torch.compiler.set_stance(stance):
            assert_all_near(step(network, batch), step(eager, batch))


@pytest.mark.cuda
@pytest.mark.slow
def test_inductor_keeps_the_running_statistics():
    torch.compiler.reset()
    eager, network = (make_network().cuda() for _ in range(2))
    network.compile(fullgraph=True)
    for seed in range(2):
        assert_all_near(*(step(model, make_batch(seed, "cuda")) for model in (network, eager)))


@pytest.mark.cuda
def test_a_step_replays_as_a_cuda_graph():
    eager, network, batch = make_network().cuda(), make_network().cuda(), make_batch(1, "cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())

    def run(model):
        y = model(*batch)
        return y, *torch.autograd.grad(y.square().sum(), list(model.parameters())), *model.buffers()

    with torch.cuda.stream(side):
        run(copy.deepcopy(network))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = run(network)
    for _ in range(2):
        graph.replay()
        assert_all_near(captured, run(eager))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_keeps_parameters_and_statistics_in_float32(device, half):
    network, batch = make_network().to(device), make_batch(1, device)
    expected = step(in_float64(network), [x.cpu().double() for x in batch])
    with torch.autocast(device, half):
        y, *others = step(network, batch)
    assert y.dtype == half
    assert {value.dtype for value in others} == {torch.float32, torch.int64}
    buffers = len(list(network.buffers()))
    tolerance = 10 * torch.finfo(half).eps  # For the roundings of five layers.
    assert_all_near([y, *others[-buffers:]], [expected[0], *expected[-buffers:]], tolerance)


def test_activation_checkpointing_gives_the_same_gradients(device):
    def checkpointed(network, *batch):
        return torch.utils.checkpoint.checkpoint(network, *batch, use_reentrant=False)

    network, batch = make_network().to(device).eval(), make_batch(1, device)
    assert_all_near(step(network, batch, checkpointed), step(network, batch))


def test_it_saves_and_loads():
    network, batch = make_network(), make_batch(1)
    torch.save(network, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same(step(loaded, batch), step(network, batch))


def test_it_runs_with_sync_batch_norm():
    network, batch = make_network().eval(), make_batch(1)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(network))
    assert type(converted.edges.mlp[1]) is nn.SyncBatchNorm
    assert_all_near(step(converted, batch), step(network, batch))


def gradients_and_buffers(network, batch):
    network.zero_grad()
    network(*batch).square().sum().backward()
    return [parameter.grad for parameter in network.parameters()], list(network.buffers())


def train_as_a_rank(rank, folder):
    store = f"file://{folder}/store"
    distributed.init_process_group("gloo", store, timedelta(minutes=5), world_size=2, rank=rank)
    network = nn.parallel.DistributedDataParallel(make_network())
    # The second step is the one that fails if a weight got no gradient in the first.
    found = [gradients_and_buffers(network, make_batch(rank)) for _ in range(2)]
    torch.save(found[-1], folder / f"{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_take_the_mean_of_their_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_as_a_rank, (tmp_path,), nprocs=2)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    alone = []
    for rank in range(2):
        network, batch = in_float64(make_network()), [x.double() for x in make_batch(rank)]
        alone.append([gradients_and_buffers(network, batch) for _ in range(2)][-1])
    means = [sum(grads) / 2 for grads in zip(alone[0][0], alone[1][0], strict=True)]
    for grads, _ in ranks:
        assert_all_near(grads, means)
    assert_all_near(ranks[0][1], alone[0][1])  # Each step starts from rank 0's buffers.


def normalize_as_a_rank(rank, folder):
    store = f"file://{folder}/store"
    distributed.init_process_group("gloo", store, timedelta(minutes=5), world_size=2, rank=rank)
    norm, x = BatchNorm(20, relu=True).cuda(), make_batch(1, "cuda")[1]
    synchronized = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(norm))
    assert_all_near(
        [synchronized(x[rank]), *synchronized.buffers()], [norm(x)[rank], *norm.buffers()]
    )
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.mark.cuda
@pytest.mark.slow
def test_two_ranks_share_the_statistics_of_a_synchronised_norm(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(normalize_as_a_rank, (tmp_path,), nprocs=2)
