"""The fuzzer's random sizes, types and values, and checks that several families use."""

import math
import random

import torch

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

# Vector widths, warps, tiles, and the sizes at which kernels hand over to others.
EDGES = (8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)


class Draw(random.Random):
    """Random sizes, types and tensors. Unless it is `tame`, tensors hold extreme values."""

    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(self.getrandbits(32))
        self.tame = self.chance(0.4)
        self._double = self.chance(0.3)

    def chance(self, probability):
        return self.random() < probability

    def size(self, most, least=0):
        edges = [edge for edge in EDGES if edge < most]
        if self.chance(0.04):
            return least
        if edges and self.chance(0.4):
            return self.choice(edges) + self.randint(-1, 1)
        if self.chance(0.2):
            return self.randint(most // 2 + 1, most)
        return max(least, int((most + 1) ** self.random()))

    def features(self, *shape, dtype=None):
        return self._spoilt(torch.randn(shape).to(dtype or self.choice(FLOATS)))

    def coordinates(self, values):
        """`values` in a random type. A call's coordinates are all float64, or none of them is."""
        narrow = self.choice(FLOATS[:2]) if self.chance(0.2) else torch.float32
        return self._spoilt(values.to(torch.float64 if self._double else narrow))

    def points(self, *shape):
        values = torch.rand(shape)
        tied, equal, on_a_line = (values * 4).round() / 4, values * 0, values[..., :1].expand(shape)
        return self.coordinates(self.choice([values, values, values * 30, tied, equal, on_a_line]))

    def integers(self, low, high, *shape):
        values = torch.randint(low, max(high, low + 1), shape)
        return values.int() if self.chance(0.5) else values

    def spoil(self, values, extremes):
        if not self.tame and values.numel():
            for extreme in self.sample(extremes, self.randint(0, 3)):
                count = self.choice([1, 1, 3, values.numel() // 8, 2 * values.numel()])
                values.view(-1)[torch.randint(values.numel(), (count,))] = extreme
        return values

    def _spoilt(self, values):
        limits = torch.finfo(values.dtype)
        large = [limits.max, limits.min, limits.max**0.5, min(2.0**31, limits.max)]
        return self.spoil(values.contiguous(), [math.nan, math.inf, -math.inf, limits.tiny, *large])


def assert_within(values, low, high):
    """Asserts `low <= values < high`, where `high` may be a tensor."""
    assert ((low <= values) & (values < high)).all()


def never_negative(*results):
    assert not any((result < 0).any() for result in results)
