"""The rules that every op keeps: devices, types, layouts, sizes, errors and gradients."""

import pytest
import torch
from support import assert_near, assert_same
from support.descriptions import each_op, has_gradients, scalar


def floating(inputs):
    return [name for name, value in inputs.items() if value.is_floating_point()]


@each_op()
@pytest.mark.parametrize("size", [1, 21, 301])
def test_every_backend_agrees_with_float64(op, backend, dtype, size):
    actual = op.run(op.inputs(backend, dtype, size=size))
    op.assert_agree(actual, op.run(op.inputs("cpu", torch.float64, size=size)))
    for result in actual[0]:
        assert result.device.type == backend
        assert result.dtype in (dtype, torch.int64, torch.bool)


@each_op()
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mixed", [False, True])
def test_half_precision_is_computed_in_float32(op, device, half, mixed):
    inputs = op.inputs(device)
    narrowed = floating(inputs)[: 1 if mixed else None]
    if set(narrowed) & set(op.features):
        narrowed += op.features
    inputs |= {name: inputs[name].to(half) for name in narrowed}
    results, grads = op.run(inputs)
    expected, expected_grads = op.run(inputs | {name: inputs[name].float() for name in narrowed})
    if set(narrowed) & set(op.features):
        assert results[0].dtype == half
        assert_near(results[0], expected[0], torch.finfo(half).eps)
    else:
        assert_same(results, expected)
    for name, grad, wanted in zip(op.trained, grads, expected_grads, strict=True):
        assert grad.dtype == inputs[name].dtype
        assert_near(grad, wanted, torch.finfo(half).eps)


@each_op(lambda op: not op.follows_autocast)
def test_autocast_changes_nothing(op, device):
    inputs = op.inputs(device)
    with torch.autocast(device):
        results, grads = op.run(inputs)
    assert_same(results, op(inputs))
    op.assert_agree((results, grads), op.run(inputs))


@each_op()
def test_int32_is_accepted(op, device):
    inputs = op.inputs(device)
    narrow = {name: v.int() if v.dtype == torch.int64 else v for name, v in inputs.items()}
    assert_same(op(narrow), op(inputs))


def scattered(tensor):
    """The same values, with reversed strides, gaps and a storage offset."""
    axes = list(reversed(range(tensor.dim())))
    storage = tensor.new_zeros([2 * tensor.shape[axis] + 1 for axis in axes])
    return storage[(slice(1, None, 2),) * tensor.dim()].permute(axes).copy_(tensor)


def offset_by_one(tensor):
    """Contiguous, but aligned to one element only."""
    return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


@each_op()
@pytest.mark.parametrize("layout", [scattered, offset_by_one])
def test_any_layout_gives_the_same_and_inputs_are_left_alone(op, device, layout):
    inputs = op.inputs(device)
    views = {name: layout(value) for name, value in inputs.items()}
    actual, expected = op.run(views), op.run(inputs)
    assert_same(actual[0], expected[0])
    op.assert_agree(actual, expected)
    assert all(result.is_contiguous() for result in actual[0])
    assert_same(views, op.inputs(device))
    assert_same(inputs, op.inputs(device))


@each_op(has_gradients)
def test_gradients_may_arrive_with_any_strides(op, device):
    inputs = op.tracked(op.inputs(device))
    results = [result for result in op(inputs) if result.requires_grad]
    trained = [inputs[name] for name in op.trained]
    for weights in (
        [scattered(torch.rand_like(result)) for result in results],
        [result.new_tensor(2).expand_as(result) for result in results],
    ):
        actual = torch.autograd.grad(results, trained, weights, retain_graph=True)
        packed = [weight.contiguous() for weight in weights]
        expected = torch.autograd.grad(results, trained, packed, retain_graph=True)
        op.assert_agree(((), actual), ((), expected))


@each_op(has_gradients)
def test_results_may_be_edited_before_the_backward_pass(op, device):
    def zeroing_in_place(inputs):
        results = op(inputs)
        for result in results:
            result.view(-1)[1::2] = 0
        return results

    def zeroing_a_copy(inputs):
        results = [result.clone() for result in op(inputs)]
        for result in results:
            result.view(-1)[1::2] = 0
        return results

    inputs = op.inputs(device)
    op.assert_agree(op.run(inputs, zeroing_in_place), op.run(inputs, zeroing_a_copy))


@each_op()
@pytest.mark.parametrize(("batch", "size"), [(0, 5), (2, 0), (0, 0)])
def test_empty_inputs(op, device, batch, size):
    inputs = op.inputs(device, batch=batch, size=size)
    results, grads = op.run(inputs)
    if op.compiles:
        shapes = [result.shape for result in op({n: v.to("meta") for n, v in inputs.items()})]
        assert [result.shape for result in results] == shapes
    for name, grad in zip(op.trained, grads, strict=True):
        assert_same(grad, torch.zeros_like(inputs[name]))


@each_op()
def test_a_batch_above_65535(op, device):
    actual = op.run(op.inputs(device, torch.float64, batch=66_000, size=2))
    inputs = op.inputs("cpu", torch.float64, batch=66_000, size=2)
    if device == "cuda":
        op.assert_agree(actual, op.run(inputs))
    assert not op.finite or all(value.isfinite().all() for value in (*actual[0], *actual[1]))
    if actual[0][0].dim() > 0 and all(len(value) == 66_000 for value in inputs.values()):
        last = op({name: value[-3:] for name, value in inputs.items()})
        op.assert_agree(([result[-3:] for result in actual[0]], ()), (last, ()))


@each_op(lambda op: not op.wrapped)
def test_bad_arguments_are_named(op, device):
    inputs = op.inputs(device)
    for name, value in inputs.items():
        wrong_kind = value.long() if value.is_floating_point() else value.float()
        if name in op.integers:
            wrong_kind = value.cfloat()
        mistakes = [(TypeError, value.tolist()), (TypeError, wrong_kind)]
        if name not in op.any_rank:
            mistakes.append((ValueError, value[..., None, None]))
        for error, wrong in mistakes:
            with pytest.raises(error, match=rf"\b{name}\b.*got"):
                op(inputs | {name: wrong})


@each_op(lambda op: not op.wrapped)
def test_the_owner_of_a_jagged_tensor_is_told_what_to_pass(op):
    inputs = op.inputs("cpu")
    name, first = next(iter(inputs.items()))
    rows = first.flatten(0, 1) if first.dim() > 2 else first
    jagged = torch.nested.nested_tensor_from_jagged(rows, torch.tensor([0, 1, len(rows)]))
    with pytest.raises(TypeError, match=rf"\b{name}\b.*values\(\) and offsets\(\)"):
        op(inputs | {name: jagged})


@each_op()
@pytest.mark.parametrize("other", [torch.float32, torch.float16])
def test_float64_mixes_only_between_features_and_coordinates(op, device, other):
    inputs = op.inputs(device, torch.float64)
    coordinates = [name for name in floating(inputs) if name not in op.features + op.any_float]
    for group in (coordinates, op.features):
        for name in group:
            mixed = inputs | {name: inputs[name].to(other)}
            if len(group) > 1:
                with pytest.raises(TypeError, match=r"same dtype.*float64"):
                    op(mixed)
            elif op.features:
                assert op(mixed)[0].dtype == mixed[op.features[0]].dtype
            else:
                assert {r.dtype for r in op(mixed)} <= {torch.float32, torch.int64, torch.bool}


@each_op(lambda op: len(op.make(1, 1)) > 1 and not op.wrapped)
@pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_devices_do_not_mix(op, other):
    inputs = op.inputs()
    for name, value in inputs.items():
        if (name, other) == ("coords", "meta") and not op.compiles:
            continue  # A strided map is made first, and its size depends on their values.
        with pytest.raises(ValueError, match="same device"):
            op(inputs | {name: value.to(other)})


@each_op()
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 3e38])
def test_extreme_values_leave_the_next_call_unharmed(op, device, value):
    inputs = op.inputs(device, size=301)
    expected = op(inputs)
    for name in floating(inputs):
        for step in (1, 5):
            spoilt = inputs[name].clone()
            spoilt.view(-1)[::step] = value
            results, _ = op.run(inputs | {name: spoilt})
            if op.compiles:  # Otherwise the sizes may depend on the data.
                assert [r.shape for r in results] == [r.shape for r in expected]
    assert_same(op(inputs), expected)


def as_function_of_trained(op, inputs):
    def function(*trained):
        results = op(inputs | dict(zip(op.trained, trained, strict=True)))
        return tuple(result for result in results if result.is_floating_point())

    return function, [inputs[name].requires_grad_() for name in op.trained]


@each_op(has_gradients, lambda op: op.gradcheck)
def test_gradcheck(op, device):
    function, trained = as_function_of_trained(op, op.inputs(device, torch.float64, 2, 6))
    assert torch.autograd.gradcheck(function, trained, nondet_tol=1e-12)


@each_op(has_gradients)
def test_a_second_derivative_is_right_or_raises(op, device):
    inputs = op.tracked(op.inputs(device, torch.float64, 2, 6))
    grads = op.gradients(op(inputs), inputs, create_graph=True)
    op.assert_agree(((), grads), ((), op.run(inputs)[1]))
    if op.second_derivative:
        function, trained = as_function_of_trained(op, inputs)
        assert torch.autograd.gradgradcheck(function, trained, nondet_tol=1e-12)
    else:
        squares = [result * result for result in op(inputs)]  # Pooling alone is linear.
        with pytest.raises(RuntimeError, match="no second derivative"):
            scalar(op.gradients(squares, inputs, create_graph=True)).backward()


@each_op(has_gradients, lambda op: not op.has_kernel)
def test_forward_mode_is_right_without_a_kernel(op):
    function, trained = as_function_of_trained(op, op.inputs("cpu", torch.float64, 2, 6))
    assert torch.autograd.gradcheck(function, trained, check_forward_ad=True)


@each_op(has_gradients, lambda op: op.has_kernel)
@pytest.mark.parametrize("grad_enabled", [True, False])
def test_forward_mode_raises(op, grad_enabled):
    inputs = op.inputs()
    name = op.trained[0]
    with torch.autograd.forward_ad.dual_level(), torch.set_grad_enabled(grad_enabled):
        dual = torch.autograd.forward_ad.make_dual(inputs[name], torch.ones_like(inputs[name]))
        with pytest.raises(NotImplementedError, match="jvp"):
            op(inputs | {name: dual})


@each_op()
def test_results_and_gradients_repeat_exactly(op, device, deterministic):
    inputs = op.inputs(device, size=700)
    if device == "cuda" and not op.repeats_on_cuda:
        assert_same(op(inputs), op(inputs))
        with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
            op.run(inputs)
        return
    first = op.run(inputs)
    for _ in range(3):
        assert_same(op.run(inputs), first)
    op.assert_agree(first, op.run(op.inputs("cpu", size=700)))


@each_op()
def test_the_number_of_threads_changes_nothing(op):
    inputs = op.inputs(size=700)
    for name in op.multiplied:  # Whole numbers and a scale of 1/2 make the product exact.
        inputs[name] = (8 * inputs[name][:, :4]).round()
    threads = torch.get_num_threads()
    expected = op(inputs)
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            assert_same(op(inputs), expected)
    finally:
        torch.set_num_threads(threads)
