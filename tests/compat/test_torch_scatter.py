"""torch_scatter's interface, against a loop over single elements."""

import itertools
import math
from collections import defaultdict

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_near, assert_same

from pointops.compat import torch_scatter
from pointops.compat.torch_scatter.utils import broadcast

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
REDUCTIONS = ["sum", "add", "mean", "min", "max"]
SHAPES = st.lists(st.sampled_from([2, 3, 1, 5, 0, 4]), min_size=1, max_size=4)


def small_values(draw, shape, dtype):
    """Whole numbers, so that every type holds them and many are tied."""
    torch.manual_seed(draw(st.integers(0, 999)))
    return torch.randint(0 if dtype == torch.uint8 else -3, 4, shape).to(dtype)


@st.composite
def scatters(draw, types=(*FLOATS, *INTEGERS), is_sorted=False):
    """`src`, an index in any form that broadcasts, the same spelt out, `dim` and the groups."""
    shape, size = draw(SHAPES), draw(st.integers(1, 4))
    dim = draw(st.integers(-len(shape), len(shape) - 1))
    axis = dim % len(shape)
    src = small_values(draw, shape, draw(st.sampled_from(types)))
    rank = axis + 1 if is_sorted else draw(st.integers(1, len(shape)))
    if rank == 1:
        spanned = [shape[axis] if other == axis else 1 for other in range(axis + 1)]
    else:
        spanned = [draw(st.sampled_from([length, 1])) for length in shape[:rank]]
    if is_sorted:
        spanned[axis] = shape[axis]
    index = torch.randint(size, spanned)
    index = index.sort(-1).values if is_sorted else index
    full = index.view(spanned + [1] * (len(shape) - len(spanned))).expand(shape)
    if not is_sorted and draw(st.booleans()):
        return src, full, full, dim, size
    return src, index.flatten() if rank == 1 else index, full, dim, size


@st.composite
def segments(draw):
    """As `scatters`, with an `indptr` that may leave out both ends."""
    shape, size = draw(SHAPES), draw(st.integers(0, 4))
    dim = draw(st.integers(0, len(shape) - 1))
    src = small_values(draw, shape, draw(st.sampled_from(FLOATS + INTEGERS)))
    batch = [draw(st.sampled_from([length, 1])) for length in shape[:dim]]
    indptr = torch.randint(shape[dim] + 1, (*batch, size + 1)).sort(-1).values
    index = (indptr[..., None, :] <= torch.arange(shape[dim])[:, None]).sum(-1) - 1
    index = index.masked_fill(index == size, -1)
    full = index.view(*index.shape, *[1] * (len(shape) - dim - 1)).expand(shape)
    return src, indptr, full, dim, size


def places(shape):
    return itertools.product(*map(range, shape))


def moved(place, dim, entry):
    return (*place[: dim % len(place)], entry, *place[dim % len(place) + 1 :])


def by_loop(function, src, full, dim, size, out=None):
    """`function(terms, old)` for each place of the result, with the terms by their position."""
    groups = defaultdict(dict)
    for place in places(src.shape):
        groups[moved(place, dim, full[place].item())][place[dim]] = src[place].item()
    shape = moved(tuple(src.shape), dim, size)
    found = [function(groups[at], None if out is None else out[at].item()) for at in places(shape)]
    return torch.tensor(found, dtype=torch.float64).view(shape)


def winner(reduce, terms, old):
    sign = 1 if reduce == "min" else -1
    contenders = terms if old is None else {-1: old, **terms}
    return min(contenders, key=lambda position: sign * contenders[position], default=-1)


def reduction(reduce, rounding):
    def function(terms, old):
        if reduce in ("min", "max"):
            return terms.get(winner(reduce, terms, old), old or 0)
        if reduce == "mul":
            return math.prod(terms.values()) * (1 if old is None else old)
        total = sum(terms.values()) + (old or 0)
        return rounding(total / max(len(terms), 1)) if reduce == "mean" else total

    return function


def assert_reduces(found, reduce, src, *grouping, out=None, rounding=math.floor):
    function = reduction(reduce, float if src.is_floating_point() else rounding)
    expected = by_loop(function, src, *grouping, out)
    values = found[0] if reduce in ("min", "max") else found
    assert values.dtype == src.dtype
    assert values.is_contiguous()
    if src.is_floating_point():
        assert_near(values, expected, torch.finfo(src.dtype).eps)
    else:
        assert_same(values.cpu(), expected.long().to(src.dtype))
    if reduce in ("min", "max"):
        positions = by_loop(lambda *group: winner(reduce, *group), src, *grouping, out).long()
        assert_same(found[1].cpu(), positions.masked_fill(positions < 0, src.shape[grouping[1]]))


def maybe_out(data, src, dim, size):
    shape = moved(tuple(src.shape), dim, size)
    return small_values(data.draw, shape, src.dtype) if data.draw(st.booleans()) else None


def copied(out, device):
    return None if out is None else out.to(device, copy=True)


def values_of(found):
    return found[0] if isinstance(found, tuple) else found


@pytest.mark.parametrize("reduce", [*REDUCTIONS, "mul"])
@settings(max_examples=30)
@given(scatters(), st.data())
def test_scatters(device, reduce, case, data):
    src, index, full, dim, size = case
    old = maybe_out(data, src, dim, size)
    arguments, out = (src.to(device), index.to(device), dim), copied(old, device)
    found = getattr(torch_scatter, f"scatter_{reduce}")(*arguments, out, size)
    assert_reduces(found, reduce, src, full, dim, size, out=old)
    assert out is None or values_of(found) is out
    again = torch_scatter.scatter(*arguments, copied(old, device), size, reduce)
    assert_same(again, values_of(found))


@given(scatters(is_sorted=True), st.sampled_from(REDUCTIONS), st.data())
def test_segments_by_a_sorted_index(device, case, reduce, data):
    src, index, full, dim, size = case
    old = maybe_out(data, src, dim, size)
    arguments = src.to(device), index.to(device)
    found = getattr(torch_scatter, f"segment_{reduce}_coo")(*arguments, copied(old, device), size)
    assert_reduces(found, reduce, src, full, dim, size, out=old)
    values = torch_scatter.segment_coo(*arguments, copied(old, device), size, reduce)
    assert_same(values, values_of(found))
    gathered = torch_scatter.gather_coo(values, arguments[1])
    assert_same(gathered, values.gather(dim, full.to(device)))


@pytest.mark.parametrize("reduce", REDUCTIONS)
@settings(max_examples=30)
@given(segments(), st.data())
def test_segments_by_bounds(device, reduce, case, data):
    src, indptr, full, dim, size = case
    arguments, out = (src.to(device), indptr.to(device)), maybe_out(data, src, dim, size)
    found = getattr(torch_scatter, f"segment_{reduce}_csr")(*arguments, copied(out, device))
    assert_reduces(found, reduce, src, full, dim, size, rounding=math.trunc)
    values = torch_scatter.segment_csr(*arguments, reduce=reduce)
    assert_same(values, values_of(found))

    gathered = torch_scatter.gather_csr(values, arguments[1], copied(src, device)).cpu()
    for place in places(src.shape):
        group = full[place].item()
        assert (
            gathered[place] == (src[place] if group < 0 else values[moved(place, dim, group)]).cpu()
        )


@given(scatters(FLOATS), st.booleans())
def test_composites(device, case, unbiased):
    def log_sum(terms, _):
        return math.log(sum(map(math.exp, terms.values()))) if terms else 0

    def deviation(terms, _):
        mean = sum(terms.values()) / max(len(terms), 1)
        squares = sum((term - mean) ** 2 for term in terms.values())
        return math.sqrt(squares / (max(len(terms) - unbiased, 1) + 1e-6))

    src, index, full, dim, size = case
    log_sums = by_loop(log_sum, src, full, dim, size)
    log_shares = src.double() - log_sums.gather(dim, full)
    for name, expected, options in [
        ("logsumexp", log_sums, {}),
        ("log_softmax", log_shares, {"eps": 0.0}),
        ("softmax", log_shares.exp(), {}),
        ("std", by_loop(deviation, src, full, dim, size), {"unbiased": unbiased}),
    ]:
        function = getattr(torch_scatter, f"scatter_{name}")
        found = function(src.to(device), index.to(device), dim, dim_size=size, **options)
        tolerance = max(4 * torch.finfo(src.dtype).eps, 1e-11)
        torch.testing.assert_close(
            found.cpu(), expected.to(src.dtype), rtol=tolerance, atol=tolerance
        )


SCATTERS = ["sum", "mean", "mul", "min", "max", "softmax", "log_softmax", "logsumexp", "std"]
BATCHED_INDEX = torch.tensor([[[0, 2, 0, 0]], [[1, 1, 0, 2]]])


@pytest.mark.parametrize("name", SCATTERS)
def test_gradients_and_compilers(device, name):
    def call(src, index):
        return values_of(function(src, index, dim=2, dim_size=4))

    function = getattr(torch_scatter, f"scatter_{name}")
    src = torch.randn(2, 3, 4, dtype=torch.float64, device=device)
    src[0, 0, 0] = 0  # The original's product has no gradient there.
    inputs = src.requires_grad_(), BATCHED_INDEX.to(device)
    assert torch.autograd.gradcheck(call, inputs, nondet_tol=1e-12)
    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same(compiled(*inputs), call(*inputs))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.torchscript
def test_torchscript_compiles_everything():
    scripted = {
        name: torch.jit.script(getattr(torch_scatter, name)) for name in torch_scatter.__all__
    }
    src = torch.randn(2, 3, 4)
    assert_same(
        scripted["scatter_max"](src, BATCHED_INDEX), torch_scatter.scatter_max(src, BATCHED_INDEX)
    )
    assert_same(scripted["segment_csr"](src, torch.tensor([1, 2]), reduce="mean"), src[1:])


def test_sizes_follow_the_index_by_default(device):
    src = torch.tensor([1.0, 2, 4], device=device)
    index = torch.tensor([3, 0, 3], device=device)
    assert torch_scatter.scatter_sum(src=src, index=index).tolist() == [2, 0, 0, 5]
    assert torch_scatter.scatter_max(src[:0], index[:0])[0].shape == (0,)
    indptr = torch.tensor([0, 2, 2, 3], device=device)
    assert torch_scatter.gather_csr(src, indptr=indptr).tolist() == [1, 1, 4]


def test_broadcast():
    assert broadcast(torch.arange(2), torch.ones(2, 3), 0).tolist() == [[0, 0, 0], [1, 1, 1]]


def test_composites_take_out_as_a_term():
    src, index = torch.tensor([0.0, 2, -torch.inf]), torch.tensor([0, 0, 1])
    out = torch.tensor([1.0, 3, 5])
    assert torch_scatter.scatter_logsumexp(src, index, out=out) is out
    assert_near(out, torch.tensor([math.log(1 + math.e + math.e**2), 3, 5]), 1e-6)
    assert torch_scatter.scatter_logsumexp(src, index, dim_size=3)[1:].tolist() == [-math.inf, 0]
    assert_near(
        torch_scatter.scatter_std(src[:2], index[:2], out=torch.tensor([7.0])),
        torch.tensor([3.0]),
        1e-6,
    )


ROWS = torch.ones(2, 2)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("scatter_sum", (torch.tensor([0, -1]), 0), "index must lie"),
        ("scatter_softmax", (torch.tensor([0, -1]), 0), "index must lie"),
        ("scatter_max", (torch.tensor([[0, 2], [0, 0]]), 1, None, 2), "index must lie"),
        ("scatter_mean", (torch.tensor([0, 0, 0]), 1), "index must broadcast"),
        ("scatter_mean", (torch.tensor([0, 0]), 2), "dim must be"),
        ("scatter_sum", (torch.tensor([0, 0]), 0, None, 10**12), "size must lie"),
        ("scatter_sum", (torch.tensor([0, 0]), 0, torch.ones(2, 3)), "out must have shape"),
        ("scatter", (torch.tensor([0, 0]), 0, None, None, "any"), "reduce must be"),
        ("segment_csr", (torch.tensor([0, 3]),), "must never fall"),
        ("segment_csr", (torch.tensor([[2, 1]]),), "must never fall"),
        ("gather_coo", (torch.tensor([-1]),), "index must not be negative"),
    ],
)
def test_bad_values_are_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(torch_scatter, name)(ROWS, *arguments)
