"""The truncated auction of MSN (Liu et al., 2020), which `compat.msn` serves."""

from typing import Any

import torch
from torch import Tensor

from pointops._dispatch.op import NO_GRADIENT, Op


def _fake(xyz1: Tensor, *_: Any) -> Tensor:
    return xyz1.new_empty(xyz1.shape[:2], dtype=torch.int64)


msn_assignment = Op("msn_assignment", _fake, NO_GRADIENT)
