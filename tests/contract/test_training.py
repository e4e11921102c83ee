"""All ops in one network, trained the ways that users train: compiled, in ranks, in threads."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
from support import assert_near, assert_same
from support.descriptions import OPS, scalar
from torch import distributed, nn

# Only so that a deadlock ends as a failure.
PATIENCE = timedelta(minutes=5)

LAYERS = {key: op for key, op in OPS.items() if op.compiles}


def make_batch(number, device="cpu"):
    """Inputs for every op. Their values are exact in float16, and differ with `number`."""
    return {
        key: {
            name: value.half().float().roll(number, 0) if value.is_floating_point() else value
            for name, value in op.inputs(device).items()
        }
        for key, op in LAYERS.items()
    }


class Network(nn.Module):
    """A linear layer before each input that gets a gradient.

    The layers start as the identity, so that no rounding gives a point another neighbour.
    """

    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterDict(
            {
                f"{key} {name}": torch.eye(inputs[name].shape[-1])
                for key, inputs in make_batch(0).items()
                for name in LAYERS[key].trained
            }
        )

    def forward(self, batch):
        results = []
        for key, op in LAYERS.items():
            mapped = {n: batch[key][n] @ self.weights[f"{key} {n}"] for n in op.trained}
            results += op(batch[key] | mapped)
        return scalar(results), [result.detach() for result in results]


def train_a_step(network, batch):
    """The ops' results, and how the step moves each weight."""
    start = copy.deepcopy(network.state_dict())
    loss, results = network(batch)
    loss.backward()
    torch.optim.SGD(network.parameters(), lr=1).step()
    moves = [weight.detach() - start[name] for name, weight in network.named_parameters()]
    network.zero_grad()
    network.load_state_dict(start)
    return results, moves


@pytest.mark.cuda
@pytest.mark.slow
def test_steps_replay_as_cuda_graphs_under_autocast():
    from torch._dynamo.utils import counters
    from torch._inductor.cudagraph_trees import get_manager

    class Autocast(Network):
        def forward(self, batch):
            with torch.autocast("cuda", torch.float16):
                return super().forward(batch)

    torch.compiler.reset()
    counters.clear()
    eager, compiled = Autocast().cuda(), Autocast().cuda()
    compiled.compile(mode="reduce-overhead", fullgraph=True)
    for number in range(5):  # One to warm up, one to record, and then replays.
        torch.compiler.cudagraph_mark_step_begin()
        batch = make_batch(number, "cuda")
        outcomes = train_a_step(compiled, batch), train_a_step(eager, batch)
        for actual, expected in zip(*outcomes, strict=True):
            for value, wanted in zip(actual, expected, strict=True):
                assert value.dtype == wanted.dtype
                # Ten roundings to float16, which fused kernels leave out.
                assert_near(value, wanted, 1e-2 if value.is_floating_point() else 0)
    assert counters["inductor"]["cudagraph_skips"] == 0
    assert get_manager(0).new_graph_id().id >= 2  # The forward and the backward pass.
    torch.compiler.reset()


def train_as_a_rank(rank, folder):
    store = f"file://{folder}/store"
    distributed.init_process_group("gloo", store, PATIENCE, world_size=2, rank=rank)
    network = nn.parallel.DistributedDataParallel(Network())
    # The second step is the one that fails if a weight got no gradient in the first.
    steps = [train_a_step(network, make_batch(rank))[1] for _ in range(2)]
    torch.save(steps, folder / f"{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_take_the_mean_of_their_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_as_a_rank, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_same(first, second)
    alone = [train_a_step(Network(), make_batch(rank))[1] for rank in range(2)]
    for moves in first:
        for move, *own in zip(moves, *alone, strict=True):
            assert move.any()
            assert_near(move, sum(own) / 2, 1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_forked_workers_call_the_ops_after_their_parent_has():
    def call(key):
        return OPS[key](inputs[key])

    # Large enough to start the parent's threads, which a forked child does not inherit.
    inputs = {key: op.inputs(size=700) for key, op in OPS.items()}
    expected = list(map(call, OPS))
    loader = torch.utils.data.DataLoader(
        list(OPS),
        batch_size=None,
        collate_fn=call,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=PATIENCE.total_seconds(),
    )
    assert_same(list(loader), expected)


def test_several_threads_call_the_ops_at_once(device):
    sizes = (21, 150, 301, 1500 if device == "cuda" else 400)
    together = threading.Barrier(len(sizes), timeout=PATIENCE.total_seconds())

    def repeat(op, inputs):
        stream = torch.cuda.Stream() if device == "cuda" else None
        together.wait()
        if stream is None:
            return [op.run(inputs) for _ in range(3)]
        stream.wait_stream(torch.cuda.default_stream())
        with torch.cuda.stream(stream):
            outcomes = [op.run(inputs) for _ in range(10)]
        stream.synchronize()
        return outcomes

    with ThreadPoolExecutor(len(sizes)) as pool:
        for op in OPS.values():
            inputs = [op.inputs(device, size=size) for size in sizes]
            found = list(pool.map(repeat, [op] * len(sizes), inputs))
            for outcomes, expected in zip(found, map(op.run, inputs), strict=True):
                for outcome in outcomes:
                    assert_same(outcome[0], expected[0])
                    op.assert_agree(outcome, expected)
