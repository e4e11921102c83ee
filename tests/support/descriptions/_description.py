"""What the shared tests need to know about an op."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch

from support import assert_near


@dataclass(frozen=True)
class Description:
    """How to call an op, and which of the conventions' promises apply to it. For example:

    "nearest_neighbor": Description(
        pointops.nearest_neighbor,
        make=ragged_clouds,
        fuzz=fuzz_nearest_neighbor,
        trained=("x", "y"),
        variants={"manhattan": {"options": {"norm": 1}}},
    )
    """

    # Takes tensors and options by keyword, and returns a tensor or a tuple of tensors. To describe
    # a class, wrap it in a function that builds the object and uses it.
    function: Callable
    # For the contract suite: `make(batch, size)` returns the tensors by keyword, on the CPU, drawn
    # from PyTorch's generator. Either number may be 0. The first tensor must be floating-point,
    # and stay valid when scaled. None leaves the op to the fuzzer.
    make: Callable | None
    # For the fuzzer: `fuzz(draw)` takes a `Draw` and returns a random, valid `Call`.
    fuzz: Callable | None
    # The contract suite's arguments that are not tensors.
    options: dict = field(default_factory=dict)
    # Further ways to call the op: from a name to the fields that differ. A variant inherits all
    # the others but `fuzz`.
    variants: dict = field(default_factory=dict)

    # The inputs that get gradients.
    trained: tuple = ()
    # The inputs whose type the first result keeps. Other floating-point inputs are coordinates.
    features: tuple = ()
    # The floating-point inputs that may hold integers instead.
    integers: tuple = ()
    # The scores and weights, whose floating-point type is free.
    any_float: tuple = ()
    # The maps that go through PyTorch's matrix product, whose rounding depends on the threads.
    multiplied: tuple = ()
    # The inputs that may have any number of axes.
    any_rank: tuple = ()
    # For a packed batch: from the position of each result that holds indices to the input whose
    # rows they are, as in {1: "y"}.
    indices: dict = field(default_factory=dict)

    # How far float32 results, and then gradients, may be off, as a share of their largest entry.
    tolerance: float = 1e-5
    grad_tolerance: float = 1e-5
    # False where the gradient holds fixed something that moves with the inputs.
    gradcheck: bool = True
    # True if the second derivative must be right. Otherwise it must raise.
    second_derivative: bool = False
    # False where the backward pass adds with atomics, and so raises in deterministic mode.
    repeats_on_cuda: bool = True
    # True if CUDA's results are the CPU's to the bit.
    same_on_all_devices: bool = False
    # True where autocast narrows the features, as it does for a convolution.
    follows_autocast: bool = False
    # False where ordinary inputs may give NaN or infinity.
    finite: bool = True
    # False where torch.export and torch.func are not promised, as for an object.
    transforms: bool = True
    # False where only eager mode is promised, as when a result's size depends on the data. This
    # also leaves out the transforms, CUDA graphs and meta tensors.
    compiles: bool = True
    # False for a call that is made of PyTorch's own ops. Its forward mode must be right.
    has_kernel: bool = True
    # True if the call's arguments are not the described tensors, as when it takes a list. Its
    # family's tests must then check its errors.
    wrapped: bool = False

    def variant(self, name):
        return replace(self, **{"fuzz": None, "variants": {}} | self.variants[name])

    def as_in(self, call):
        """This op with the function and the options of one of the fuzzer's calls."""
        return replace(self, function=call.function or self.function, options=call.options)

    def inputs(self, device="cpu", dtype=torch.float32, batch=3, size=21):
        """The same values for every device and dtype."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(size)
            made = self.make(batch, size)
        return {
            name: (value.float().to(dtype) if value.is_floating_point() else value).to(device)
            for name, value in made.items()
        }

    def __call__(self, inputs):
        results = self.function(**inputs, **self.options)
        return (results,) if isinstance(results, torch.Tensor) else tuple(results)

    def tracked(self, inputs):
        return {
            name: value.detach().requires_grad_(name in self.trained)
            for name, value in inputs.items()
        }

    def gradients(self, results, inputs, **options):
        if not self.trained:
            return ()
        return torch.autograd.grad(scalar(results), [inputs[n] for n in self.trained], **options)

    def run(self, inputs, call=None):
        """The results, and the gradients of a weighted sum of them."""
        inputs = self.tracked(inputs)
        results = (self if call is None else call)(inputs)
        return tuple(result.detach() for result in results), self.gradients(results, inputs)

    def assert_agree(self, actual, expected):
        """Compares two outcomes of `run`."""
        tolerances = self.tolerance, self.grad_tolerance
        for group, wanted, tolerance in zip(actual, expected, tolerances, strict=True):
            for value, reference in zip(group, wanted, strict=True):
                assert_near(value, reference, tolerance if value.is_floating_point() else 0)


@dataclass(frozen=True)
class Call:
    """One of the fuzzer's calls of an op."""

    # The tensors by keyword, on the CPU.
    inputs: dict
    # The other arguments, in place of the description's.
    options: dict = field(default_factory=dict)
    # Takes the results, on the CPU, and asserts what only this op promises, whatever the values.
    check: Callable = lambda *results: None
    # In place of the description's, to reach the same kernels another way.
    function: Callable | None = None


def scalar(results):
    """A sum with uneven weights, so that a misplaced gradient shows."""
    return sum(
        (result.flatten() * (torch.arange(result.numel(), device=result.device) % 7 + 1)).sum()
        for result in results
        if result.is_floating_point()
    )
