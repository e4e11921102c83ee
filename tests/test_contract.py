"""The rules that every op keeps: devices, types, layouts, sizes, errors and gradients."""

import pytest
import torch
from entries import each_entry, has_gradients, scalar
from support import assert_near, assert_same


def floating(inputs):
    return [name for name, value in inputs.items() if value.is_floating_point()]


@each_entry()
@pytest.mark.parametrize("size", [1, 21, 301])
def test_every_backend_agrees_with_float64(entry, backend, dtype, size):
    actual = entry.run(entry.inputs(backend, dtype, size=size))
    entry.assert_agree(actual, entry.run(entry.inputs("cpu", torch.float64, size=size)))
    for result in actual[0]:
        assert result.device.type == backend
        assert result.dtype in (dtype, torch.int64, torch.bool)


@each_entry()
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mixed", [False, True])
def test_half_precision_is_computed_in_float32(entry, device, half, mixed):
    inputs = entry.inputs(device)
    narrowed = floating(inputs)[: 1 if mixed else None]
    if set(narrowed) & set(entry.features):
        narrowed += entry.features
    inputs |= {name: inputs[name].to(half) for name in narrowed}
    results, grads = entry.run(inputs)
    expected, expected_grads = entry.run(inputs | {name: inputs[name].float() for name in narrowed})
    if set(narrowed) & set(entry.features):
        assert results[0].dtype == half
        assert_near(results[0], expected[0], torch.finfo(half).eps)
    else:
        assert_same(results, expected)
    for name, grad, wanted in zip(entry.trained, grads, expected_grads, strict=True):
        assert grad.dtype == inputs[name].dtype
        assert_near(grad, wanted, torch.finfo(half).eps)


@each_entry()
def test_autocast_changes_nothing(entry, device):
    inputs = entry.inputs(device)
    with torch.autocast(device):
        results, grads = entry.run(inputs)
    assert_same(results, entry(inputs))
    entry.assert_agree((results, grads), entry.run(inputs))


@each_entry()
def test_int32_is_accepted(entry, device):
    inputs = entry.inputs(device)
    narrow = {name: v.int() if v.dtype == torch.int64 else v for name, v in inputs.items()}
    assert_same(entry(narrow), entry(inputs))


def scattered(tensor):
    """The same values, with reversed strides, gaps and a storage offset."""
    axes = list(reversed(range(tensor.dim())))
    storage = tensor.new_zeros([2 * tensor.shape[axis] + 1 for axis in axes])
    return storage[(slice(1, None, 2),) * tensor.dim()].permute(axes).copy_(tensor)


def offset_by_one(tensor):
    """Contiguous, but aligned to one element only."""
    return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


@each_entry()
@pytest.mark.parametrize("layout", [scattered, offset_by_one])
def test_any_layout_gives_the_same_and_inputs_are_left_alone(entry, device, layout):
    inputs = entry.inputs(device)
    views = {name: layout(value) for name, value in inputs.items()}
    actual, expected = entry.run(views), entry.run(inputs)
    assert_same(actual[0], expected[0])
    entry.assert_agree(actual, expected)
    assert all(result.is_contiguous() for result in actual[0])
    assert_same(views, entry.inputs(device))
    assert_same(inputs, entry.inputs(device))


@each_entry(has_gradients)
def test_gradients_may_arrive_with_any_strides(entry, device):
    inputs = entry.tracked(entry.inputs(device))
    results = [result for result in entry(inputs) if result.requires_grad]
    trained = [inputs[name] for name in entry.trained]
    for weights in (
        [scattered(torch.rand_like(result)) for result in results],
        [result.new_tensor(2).expand_as(result) for result in results],
    ):
        actual = torch.autograd.grad(results, trained, weights, retain_graph=True)
        packed = [weight.contiguous() for weight in weights]
        expected = torch.autograd.grad(results, trained, packed, retain_graph=True)
        entry.assert_agree(((), actual), ((), expected))


@each_entry(has_gradients)
def test_results_may_be_edited_before_the_backward_pass(entry, device):
    def zeroing_in_place(inputs):
        results = entry(inputs)
        for result in results:
            result.view(-1)[1::2] = 0
        return results

    def zeroing_a_copy(inputs):
        results = [result.clone() for result in entry(inputs)]
        for result in results:
            result.view(-1)[1::2] = 0
        return results

    inputs = entry.inputs(device)
    entry.assert_agree(entry.run(inputs, zeroing_in_place), entry.run(inputs, zeroing_a_copy))


@each_entry()
@pytest.mark.parametrize(("batch", "size"), [(0, 5), (2, 0), (0, 0)])
def test_empty_inputs(entry, device, batch, size):
    inputs = entry.inputs(device, batch=batch, size=size)
    results, grads = entry.run(inputs)
    shapes = [result.shape for result in entry({n: v.to("meta") for n, v in inputs.items()})]
    assert [result.shape for result in results] == shapes
    for name, grad in zip(entry.trained, grads, strict=True):
        assert_same(grad, torch.zeros_like(inputs[name]))


@each_entry()
def test_a_batch_above_65535(entry, device):
    actual = entry.run(entry.inputs(device, torch.float64, batch=66_000, size=2))
    inputs = entry.inputs("cpu", torch.float64, batch=66_000, size=2)
    entry.assert_agree(actual, entry.run(inputs))
    if actual[0][0].dim() > 0 and all(len(value) == 66_000 for value in inputs.values()):
        last = entry({name: value[-3:] for name, value in inputs.items()})
        entry.assert_agree(([result[-3:] for result in actual[0]], ()), (last, ()))


@each_entry()
def test_bad_arguments_are_named(entry, device):
    inputs = entry.inputs(device)
    for name, value in inputs.items():
        wrong_kind = value.long() if value.is_floating_point() else value.float()
        for error, wrong in [
            (TypeError, value.tolist()),
            (TypeError, wrong_kind),
            (ValueError, value[..., None, None]),
        ]:
            with pytest.raises(error, match=rf"\b{name}\b.*got"):
                entry(inputs | {name: wrong})


@each_entry()
@pytest.mark.parametrize("other", [torch.float32, torch.float16])
def test_float64_mixes_only_between_features_and_coordinates(entry, device, other):
    inputs = entry.inputs(device, torch.float64)
    coordinates = [name for name in floating(inputs) if name not in entry.features]
    for group in (coordinates, entry.features):
        for name in group:
            mixed = inputs | {name: inputs[name].to(other)}
            if len(group) > 1:
                with pytest.raises(TypeError, match=r"same dtype.*float64"):
                    entry(mixed)
            else:
                assert entry(mixed)[0].dtype == mixed[entry.features[0]].dtype


@each_entry()
@pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_devices_do_not_mix(entry, other):
    inputs = entry.inputs()
    for name, value in inputs.items():
        with pytest.raises(ValueError, match="same device"):
            entry(inputs | {name: value.to(other)})


@each_entry()
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 3e38])
def test_extreme_values_leave_the_next_call_unharmed(entry, device, value):
    inputs = entry.inputs(device, size=301)
    expected = entry(inputs)
    for name in floating(inputs):
        for step in (1, 5):
            spoilt = inputs[name].clone()
            spoilt.view(-1)[::step] = value
            results, _ = entry.run(inputs | {name: spoilt})
            assert [r.shape for r in results] == [r.shape for r in expected]
    assert_same(entry(inputs), expected)


def as_function_of_trained(entry, inputs):
    def function(*trained):
        results = entry(inputs | dict(zip(entry.trained, trained, strict=True)))
        return tuple(result for result in results if result.is_floating_point())

    return function, [inputs[name].requires_grad_() for name in entry.trained]


@each_entry(lambda entry: entry.trained and entry.gradcheck)
def test_gradcheck(entry, device):
    function, trained = as_function_of_trained(entry, entry.inputs(device, torch.float64, 2, 6))
    assert torch.autograd.gradcheck(function, trained, nondet_tol=1e-12)


@each_entry(has_gradients)
def test_a_second_derivative_is_right_or_raises(entry, device):
    inputs = entry.tracked(entry.inputs(device, torch.float64, 2, 6))
    grads = entry.gradients(entry(inputs), inputs, create_graph=True)
    entry.assert_agree(((), grads), ((), entry.run(inputs)[1]))
    if entry.second_derivative:
        function, trained = as_function_of_trained(entry, inputs)
        assert torch.autograd.gradgradcheck(function, trained, nondet_tol=1e-12)
    else:
        squares = [result * result for result in entry(inputs)]  # Pooling alone is linear.
        with pytest.raises(RuntimeError, match="no second derivative"):
            scalar(entry.gradients(squares, inputs, create_graph=True)).backward()


@each_entry(has_gradients)
@pytest.mark.parametrize("grad_enabled", [True, False])
def test_forward_mode_raises(entry, grad_enabled):
    inputs = entry.inputs()
    name = entry.trained[0]
    with torch.autograd.forward_ad.dual_level(), torch.set_grad_enabled(grad_enabled):
        dual = torch.autograd.forward_ad.make_dual(inputs[name], torch.ones_like(inputs[name]))
        with pytest.raises(NotImplementedError, match="jvp"):
            entry(inputs | {name: dual})


@each_entry()
def test_results_and_gradients_repeat_exactly(entry, device, deterministic):
    inputs = entry.inputs(device, size=700)
    if device == "cuda" and not entry.repeats_on_cuda:
        assert_same(entry(inputs), entry(inputs))
        with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
            entry.run(inputs)
        return
    first = entry.run(inputs)
    for _ in range(3):
        assert_same(entry.run(inputs), first)
    entry.assert_agree(first, entry.run(entry.inputs("cpu", size=700)))


@each_entry()
def test_the_number_of_threads_changes_nothing(entry):
    inputs = entry.inputs(size=700)
    threads = torch.get_num_threads()
    expected = entry(inputs)
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            assert_same(entry(inputs), expected)
    finally:
        torch.set_num_threads(threads)
