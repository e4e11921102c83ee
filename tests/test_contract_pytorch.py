"""The rules that every op keeps: compilers, function transforms, streams and graphs."""

import pytest
import torch
from entries import ENTRIES, each_entry, has_gradients, scalar
from support import assert_same
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class AsModule(torch.nn.Module):
    def __init__(self, entry):
        super().__init__()
        self.entry = entry

    def forward(self, inputs):
        return self.entry(inputs)


@each_entry()
def test_compiles_once_for_all_sizes(entry, device):
    compiled = torch.compile(AsModule(entry), fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, batch, size in [("default", 5, 21), ("fail_on_recompile", 6, 34)]:
        inputs = entry.inputs(device, batch=batch, size=size)
        with torch.compiler.set_stance(stance):
            entry.assert_agree(entry.run(inputs, compiled), entry.run(inputs))


@pytest.mark.slow
def test_compiles_with_inductor(device):
    def run_all(inputs):
        return {name: entry(inputs[name]) for name, entry in ENTRIES.items()}

    inputs = {name: entry.tracked(entry.inputs(device)) for name, entry in ENTRIES.items()}
    results = torch.compile(run_all, fullgraph=True)(inputs)
    scalar([result for group in results.values() for result in group]).backward()
    for name, entry in ENTRIES.items():
        grads = [inputs[name][trained].grad for trained in entry.trained]
        entry.assert_agree((results[name], grads), entry.run(inputs[name]))


@each_entry()
def test_exports_with_dynamic_shapes_and_still_trains(entry, device):
    sample = entry.inputs(device, batch=5)  # Nothing requires a gradient yet.
    shapes = {name: [torch.export.Dim.AUTO] * value.dim() for name, value in sample.items()}
    exported = torch.export.export(AsModule(entry), (sample,), dynamic_shapes=(shapes,)).module()
    inputs = entry.inputs(device, batch=6, size=34)
    entry.assert_agree(entry.run(inputs, exported), entry.run(inputs))


def func_grad(entry):
    def loss(trained, inputs):
        return scalar(entry(inputs | dict(zip(entry.trained, trained, strict=True))))

    return lambda inputs: torch.func.grad(loss)(tuple(inputs[n] for n in entry.trained), inputs)


@each_entry(has_gradients)
def test_func_grad(entry, device):
    inputs = entry.inputs(device)
    entry.assert_agree(((), func_grad(entry)(inputs)), ((), entry.run(inputs)[1]))


@each_entry(has_gradients)
def test_func_grad_compiles(entry, device):
    inputs = entry.inputs(device)
    grads = torch.compile(func_grad(entry), fullgraph=True, backend="aot_eager")(inputs)
    entry.assert_agree(((), grads), ((), entry.run(inputs)[1]))


@each_entry()
def test_vmap_of_results_and_gradients(entry, device):
    inputs = entry.inputs(device)
    name = next(iter(inputs))
    stacked = torch.stack([inputs[name], inputs[name] * 0.9], dim=1)

    def run(value):
        own = inputs | {name: value}
        return entry(own), func_grad(entry)(own) if entry.trained else ()

    mapped = torch.vmap(run, in_dims=1)(stacked)
    for i in range(2):
        actual = [[value[i] for value in group] for group in mapped]
        entry.assert_agree(actual, entry.run(inputs | {name: stacked[:, i]}))
    nothing = torch.vmap(lambda value: entry(inputs | {name: value}), in_dims=1)(stacked[:, :0])
    assert [r.shape for r in nothing] == [(0, *r.shape[1:]) for r in mapped[0]]


@each_entry()
def test_inference_mode(entry, device):
    expected = entry(entry.inputs(device))
    with torch.inference_mode():
        assert_same(entry(entry.inputs(device)), expected)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "pointops":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


@each_entry()
def test_registered_ops_pass_opcheck(entry, device):
    with Recorder() as recorder:
        entry.run(entry.inputs(device))
    assert len(recorder.calls) > 0
    for op, args in recorder.calls:
        detached = [arg.detach() if isinstance(arg, torch.Tensor) else arg for arg in args]
        torch.library.opcheck(op, detached, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.cuda
@each_entry()
@pytest.mark.parametrize("size", [21, 4500])
def test_runs_in_a_cuda_graph_on_a_side_stream_without_waiting(entry, size):
    inputs = entry.inputs("cuda", size=size)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(side):
            entry.run(inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = entry.run(inputs)
    next(iter(inputs.values())).mul_(0.9)
    graph.replay()
    entry.assert_agree(captured, entry.run(inputs))
