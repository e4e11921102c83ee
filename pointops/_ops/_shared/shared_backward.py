"""Lets the lookups of a pyramid share one backward pass.

Autograd would have each lookup make a whole gradient of the tensors that it reads, its sources,
and then add these up. Instead `_DeferredLookup` only sets its samples' gradient aside. Autograd
runs `_SumDeferred` after all lookups, and that makes the sources' gradients from all at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pointops._dispatch.eager import is_differentiated, is_eager

__all__ = ["SharedBackward", "can_defer"]


def can_defer(*sources: Tensor) -> bool:
    """Only plain eager autograd can: tracers and transforms must see each gradient's path."""
    return is_eager() and is_differentiated(*sources)


class SharedBackward(ABC):
    """The lookups of one pyramid. They must read the sources as `attach` returns them.

    `cache` is a tensor or None. It is made from the sources, whose gradients include its own.
    """

    def __init__(self, source: Tensor) -> None:
        self.lookups = 0
        self._stream = _stream(source)
        # Backward passes may nest or run side by side, so each has a list of its own.
        self._by_pass: dict[int, list[tuple[Tensor, ...]]] = {}

    def attach(self, *sources: Tensor) -> tuple[Tensor, ...]:
        attached: tuple[Tensor, ...] = _SumDeferred.apply(self, *sources)
        return attached

    def __call__(self, coords: Tensor, cache: Tensor | None, *sources: Tensor) -> Tensor:
        self.lookups += 1
        samples: Tensor = _DeferredLookup.apply(self, coords, cache, *sources)
        return samples

    @abstractmethod
    def look_up(self, coords: Tensor, cache: Tensor | None, *sources: Tensor) -> Tensor: ...

    @abstractmethod
    def to_save(self, for_coords: bool, cache: Any, *sources: Tensor) -> Sequence[Tensor]:
        """What the next three methods get as `saved`."""

    @abstractmethod
    def coords_grad(self, grad: Tensor, coords: Tensor, *saved: Tensor) -> Tensor: ...

    @abstractmethod
    def source_grads(self, grad: Tensor, coords: Tensor, *saved: Tensor) -> Sequence[Tensor]: ...

    @abstractmethod
    def summed_source_grads(
        self, grads: Sequence[Tensor], coords: Sequence[Tensor], *saved: Tensor
    ) -> Sequence[Tensor]: ...

    def accepts(self, grad: Tensor) -> bool:
        """Not where autograd must see the gradient: to differentiate, batch or synchronise it."""
        return (
            is_eager()
            and not torch.is_grad_enabled()
            and not torch._C._functorch.is_legacy_batchedtensor(grad)
            and _stream(grad) == self._stream
        )

    def defer(self, grad: Tensor, coords: Tensor, *saved: Tensor) -> None:
        key = torch._C._current_graph_task_id()
        if key not in self._by_pass:
            # A pass that wants only the coordinates' gradient never reaches the sources.
            engine = torch.autograd.Variable._execution_engine
            engine.queue_callback(lambda: self._by_pass.pop(key, None))  # type: ignore[arg-type]
        self._by_pass.setdefault(key, []).append((grad, *(t.detach() for t in (coords, *saved))))

    def take_sums(self) -> Sequence[Tensor] | None:
        deferred = self._by_pass.pop(torch._C._current_graph_task_id(), None)
        if deferred is None:
            return None
        grads, coords = zip(*(lookup[:2] for lookup in deferred), strict=True)
        return self.summed_source_grads(grads, coords, *deferred[0][2:])


def _stream(tensor: Tensor) -> int | None:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None


class _DeferredLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shared: SharedBackward, coords: Tensor, *others: Any) -> Tensor:
        samples = shared.look_up(coords, *others)
        ctx.shared = shared
        ctx.save_for_backward(coords, *shared.to_save(ctx.needs_input_grad[1], *others))
        ctx.set_materialize_grads(False)
        return samples

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        grads: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if grad is not None:
            inputs = grad, *ctx.saved_tensors
            if ctx.shared.accepts(grad):
                ctx.shared.defer(*inputs)
            else:
                grads[3:] = ctx.shared.source_grads(*inputs)
            if ctx.needs_input_grad[1]:
                grads[1] = ctx.shared.coords_grad(*inputs)
        return tuple(grads)


class _SumDeferred(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shared: SharedBackward, *sources: Tensor) -> tuple[Tensor, ...]:
        ctx.shared = shared
        ctx.set_materialize_grads(False)
        return sources

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        """`grads` come from the lookups that were not deferred."""
        sums = ctx.shared.take_sums()
        if sums is None:
            return None, *grads
        return None, *(s if g is None else s + g for s, g in zip(sums, grads, strict=True))
