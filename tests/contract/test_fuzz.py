"""Random shapes, strides, types and extreme values through every op, forward and backward.

POINTOPS_FUZZ_SEEDS sets how many calls each op gets. A test's name is enough to repeat it.
"""

import os
from dataclasses import replace

import pytest
import torch
from support import assert_near, assert_same
from support.descriptions import DESCRIPTIONS
from support.descriptions._draw import Draw

SEEDS = range(int(os.environ.get("POINTOPS_FUZZ_SEEDS", "12")))


def relaid(draw, tensor):
    """The same values at a storage offset, and mostly with shuffled axes and gaps."""
    axes, steps = list(range(tensor.dim())), [1] * tensor.dim()
    if draw.chance(0.7):
        draw.shuffle(axes)
        steps = [draw.choice([1, 1, 2]) for _ in axes]
    strides, span = [0] * tensor.dim(), 1
    for axis in reversed(axes):
        strides[axis] = span * steps[axis]
        span = strides[axis] * max(tensor.shape[axis], 1)
    offset = draw.randint(0, 3)
    return tensor.new_ones(offset + span).as_strided(tensor.shape, strides, offset).copy_(tensor)


def bytes_behind(tensor):
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).clone()


def run(op, inputs, lay_out=lambda grad: grad):
    inputs = op.tracked(inputs)
    results = list(op(inputs))
    if not op.trained:
        return results, ()
    tracked = [result for result in results if result.requires_grad]
    generator = torch.Generator().manual_seed(0)
    weights = [lay_out(torch.rand(r.shape, generator=generator).to(r)) for r in tracked]
    grads = torch.autograd.grad(tracked, [inputs[name] for name in op.trained], weights)
    return [result.detach() for result in results], grads


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", [name for name, op in DESCRIPTIONS.items() if op.fuzz])
def test_a_random_call(name, seed, backend, request):
    draw = Draw(f"{name} {seed}")
    call = DESCRIPTIONS[name].fuzz(draw)
    op = DESCRIPTIONS[name].as_in(call)
    # This mode has kernels of its own, and fills new tensors with NaN, so that unwritten ones show.
    repeatable = draw.chance(0.5) and (backend == "cpu" or op.repeats_on_cuda)
    if repeatable:
        request.getfixturevalue("deterministic")

    packed = {name: value.to(backend, copy=True) for name, value in call.inputs.items()}
    views = {name: relaid(draw, value) for name, value in packed.items()}
    inputs = [*packed.values(), *views.values()]
    before = list(map(bytes_behind, inputs))
    expected, expected_grads = run(op, packed)
    results, grads = run(op, views, lambda grad: relaid(draw, grad))

    assert all(map(torch.equal, map(bytes_behind, inputs), before))
    assert all(result.is_contiguous() for result in results)
    assert_same(results, expected)
    on_cpu = [result.cpu() for result in results]
    call.check(*on_cpu)
    if backend == "cuda" and op.same_on_all_devices:
        assert_same(on_cpu, run(replace(op, trained=()), call.inputs)[0])
    if draw.tame and op.finite:
        assert all(value.isfinite().all() for value in (*results, *grads))

    if repeatable or backend == "cpu":
        assert_same(grads, expected_grads)
    elif draw.tame:  # Atomic adds come in any order, and the sum is then rounded to its type.
        for grad, wanted in zip(grads, expected_grads, strict=True):
            assert_near(grad, wanted, max(1e-4, 2 * torch.finfo(grad.dtype).eps))
