"""The op behind `metrics.pairwise`. `csrc/ops/pairwise/pairwise.cpp` explains its arguments."""

from typing import Any

from torch import Tensor

from pointops._dispatch.op import NO_GRADIENT, Op


def _fake(samples: Tensor, references: Tensor | None, *_: Any) -> Tensor:
    return samples.new_empty(
        samples.shape[0], (samples if references is None else references).shape[0]
    )


pairwise_op = Op("pairwise", _fake, NO_GRADIENT)
