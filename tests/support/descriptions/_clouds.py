"""Batches of clouds, padded or packed, for the families that take them."""

import torch


def clouds(batch, size):
    return {"x": torch.rand(batch, size, 3), "y": torch.rand(batch, size + size // 3, 3)}


def ragged_clouds(batch, size):
    made = clouds(batch, size)
    for name in "xy":
        capacity = made[name].shape[1]
        made[f"{name}_lengths"] = torch.randint(capacity // 2, capacity + 1, (batch,))
    return made


def packed_clouds(batch, size):
    return pack(ragged_clouds(batch, size))


def ragged_cloud(batch, size):
    """For an op on one batch of clouds. `pack` gives its packed form."""
    return {
        "x": torch.rand(batch, size, 3),
        "lengths": torch.randint(size // 2, size + 1, (batch,)),
    }


def random_clouds(draw, most, ragged=True):
    n, m = draw.size(most), draw.size(most)
    batch = draw.size(max(2, min(70, 2 * most // max(n, m, 1))))
    dims = draw.choice([1, 2, 3, 3, 3, 4, 5, 6, 9, 17])
    if dims not in (2, 3, 4):  # Most ops are slower in other dimensions.
        n, m = min(n, 1100), min(m, 1100)
    inputs = {"x": draw.points(batch, n, dims), "y": draw.points(batch, m, dims)}
    for name, capacity in [("x_lengths", n), ("y_lengths", m)]:
        if ragged and draw.chance(0.4):
            inputs[name] = draw.integers(0, capacity + 1, batch)
    return inputs


def maybe_packed(draw, inputs):
    return pack(inputs) if draw.chance(0.35) else inputs


def random_loss_options(draw):
    return {"squared": draw.chance(0.5), "reduction": draw.choice(["mean", "sum", "none"])}


def _prefixes(inputs):
    """The prefix, such as "x_", of each batch's keywords for lengths and offsets."""
    return {"x": "x_", "y": "y_"} if "y" in inputs else {"x": ""}


def within_lengths(inputs, side):
    """Which points of a padded batch are not padding."""
    batch, capacity = inputs[side].shape[:2]
    lengths = inputs.get(f"{side}_lengths", inputs.get("lengths", torch.full((batch,), capacity)))
    return torch.arange(capacity, device=lengths.device) < lengths[:, None]


def usable(inputs, side):
    """Which points of a padded batch are neither padding nor non-finite."""
    return within_lengths(inputs, side) & inputs[side].isfinite().all(-1)


def pack(inputs):
    """The same clouds end to end, with offsets in place of lengths."""
    packed = dict(inputs)
    for side, prefix in _prefixes(inputs).items():
        real = within_lengths(inputs, side)
        lengths = packed.pop(f"{prefix}lengths", real.sum(1))
        packed[side] = inputs[side][real]
        packed[f"{prefix}offsets"] = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).to(lengths)
    return packed


def unpack(inputs):
    """The same clouds padded with zeros, with lengths in place of offsets."""
    padded = dict(inputs)
    for side, prefix in _prefixes(inputs).items():
        lengths = padded[f"{prefix}lengths"] = padded.pop(f"{prefix}offsets").diff()
        shape = len(lengths), max(lengths.tolist(), default=0), inputs[side].shape[1]
        padded[side] = inputs[side].new_zeros(shape)
        padded[side][within_lengths(padded, side)] = inputs[side]
    return padded


def as_padded(inputs, own, other, idx, *others):
    """A call's inputs and results for each point of `own`, as if its batch had been padded.

    `idx` holds indices of `other`.
    """
    if f"{own}_offsets" not in inputs:
        return inputs, idx, *others
    padded = unpack(inputs)
    real = within_lengths(padded, own)

    def spread(values, filler):
        return values.new_full((*real.shape, *values.shape[1:]), filler).index_put((real,), values)

    starts = inputs[f"{other}_offsets"][real.nonzero()[:, 0]].view(-1, *[1] * (idx.dim() - 1))
    assert ((idx == -1) | (idx >= starts)).all()
    idx = torch.where(idx >= 0, idx - starts, idx)
    return padded, spread(idx, -1), *(spread(values, 0) for values in others)
