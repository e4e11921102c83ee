"""The rules that every op keeps: compilers, function transforms, streams and graphs."""

import io
from functools import partial

import pytest
import torch
from support import Recorder, assert_same, needs_torch
from support.descriptions import OPS, compiles, each_op, has_gradients, scalar, transforms


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class AsModule(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, inputs):
        return self.op(inputs)


@each_op(compiles)
def test_compiles_once_for_all_sizes(op, device):
    compiled = torch.compile(AsModule(op), fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, batch, size in [("default", 5, 21), ("fail_on_recompile", 6, 34)]:
        inputs = op.inputs(device, batch=batch, size=size)
        with torch.compiler.set_stance(stance):
            op.assert_agree(op.run(inputs, compiled), op.run(inputs))


@pytest.mark.slow
def test_compiles_with_inductor(device):
    def run_all(inputs):
        return {name: op(inputs[name]) for name, op in ops.items()}

    ops = {name: op for name, op in OPS.items() if op.compiles}
    inputs = {name: op.tracked(op.inputs(device)) for name, op in ops.items()}
    # Whatever $CXX is: PyTorch 2.6 gives clang a flag that only GCC has.
    results = torch.compile(run_all, fullgraph=True, options={"cpp.cxx": ("g++",)})(inputs)
    scalar([result for group in results.values() for result in group]).backward()
    for name, op in ops.items():
        grads = [inputs[name][trained].grad for trained in op.trained]
        op.assert_agree((results[name], grads), op.run(inputs[name]))


@each_op(transforms)
def test_exports_with_dynamic_shapes_and_still_trains(op, device):
    sample = op.inputs(device, batch=5)  # Nothing requires a gradient yet.
    shapes = {name: [torch.export.Dim.AUTO] * value.dim() for name, value in sample.items()}
    exported = torch.export.export(AsModule(op), (sample,), dynamic_shapes=(shapes,)).module()
    inputs = op.inputs(device, batch=6, size=34)
    op.assert_agree(op.run(inputs, exported), op.run(inputs))


def func_grad(op):
    def loss(trained, inputs):
        return scalar(op({**inputs, **{name: trained[i] for i, name in enumerate(op.trained)}}))

    return lambda inputs: torch.func.grad(loss)(tuple(inputs[n] for n in op.trained), inputs)


@each_op(transforms, has_gradients)
def test_func_grad(op, device):
    inputs = op.inputs(device)
    op.assert_agree(((), func_grad(op)(inputs)), ((), op.run(inputs)[1]))


@each_op(transforms, has_gradients)
def test_func_grad_compiles(op, device):
    inputs = op.inputs(device)
    grads = torch.compile(func_grad(op), fullgraph=True, backend="aot_eager")(inputs)
    op.assert_agree(((), grads), ((), op.run(inputs)[1]))


@each_op(transforms)
def test_vmap_of_results_and_gradients(op, device):
    inputs = op.inputs(device)
    name = next(iter(inputs))
    stacked = torch.stack([inputs[name], inputs[name] * 0.9], dim=1)

    def run(value):
        own = inputs | {name: value}
        return op(own), func_grad(op)(own) if op.trained else ()

    mapped = torch.vmap(run, in_dims=1)(stacked)
    for i in range(2):
        actual = [[value[i] for value in group] for group in mapped]
        op.assert_agree(actual, op.run(inputs | {name: stacked[:, i]}))
    nothing = torch.vmap(lambda value: op(inputs | {name: value}), in_dims=1)(stacked[:, :0])
    assert [r.shape for r in nothing] == [(0, *r.shape[1:]) for r in mapped[0]]


@each_op()
def test_inference_mode(op, device):
    expected = op(op.inputs(device))
    with torch.inference_mode():
        assert_same(op(op.inputs(device)), expected)


@each_op(compiles, lambda op: op.has_kernel)
def test_registered_ops_pass_opcheck(op, device):
    with Recorder() as recorder:
        op.run(op.inputs(device))
    assert len(recorder.calls) > 0
    for registered, args in recorder.calls:
        detached = [arg.detach() if isinstance(arg, torch.Tensor) else arg for arg in args]
        torch.library.opcheck(registered, detached, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.cuda
@each_op(compiles)
@pytest.mark.parametrize("size", [21, 4500])
def test_runs_in_a_cuda_graph_on_a_side_stream_without_waiting(op, size):
    inputs = op.inputs("cuda", size=size)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(side):
            op.run(inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = op.run(inputs)
    next(iter(inputs.values())).mul_(0.9)
    graph.replay()
    op.assert_agree(captured, op.run(inputs))


@each_op(transforms)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.torchscript
def test_a_jit_trace_saves_and_still_trains(op, device):
    inputs = op.inputs(device)
    traced = torch.jit.trace(AsModule(op), (op.tracked(inputs),))
    file = io.BytesIO()
    torch.jit.save(traced, file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    op.assert_agree(op.run(inputs, loaded), op.run(inputs))


@each_op(transforms, has_gradients)
def test_a_vectorised_jacobian(op, device):
    inputs, name = op.inputs(device, batch=1, size=3), op.trained[0]
    slow, quick = (
        torch.autograd.functional.jacobian(
            lambda value: op(inputs | {name: value})[0], inputs[name], vectorize=vectorize
        )
        for vectorize in (False, True)
    )
    op.assert_agree(((), [quick]), ((), [slow]))


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("certified_emd", "tolerance"),
        ("radius_neighbors", "radius"),
        ("voxel_query", "radius"),
        ("nms", "threshold"),
        ("fscore", "threshold"),
    ],
)
@needs_torch("2.7")
def test_a_float_may_vary_without_recompiling(name, option, device):
    def call(inputs, value):
        results = op.function(**inputs, **{**op.options, option: value})
        return (results,) if isinstance(results, torch.Tensor) else tuple(results)

    op = OPS[name]
    inputs = op.inputs(device)
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    for step, value in enumerate([0.11, 0.12, 0.03, 0.4, 1.5]):
        with torch.compiler.set_stance("default" if step < 2 else "fail_on_recompile"):
            actual = op.run(inputs, partial(compiled, value=value))
        op.assert_agree(actual, op.run(inputs, partial(call, value=value)))
