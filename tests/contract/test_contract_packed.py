"""The rules that every op on packed batches keeps."""

import pytest
import torch
from support.descriptions import each_op
from support.descriptions._clouds import unpack, within_lengths


def offsets_of(op):
    return [name for name in op.make(1, 1) if name.endswith("offsets")]


def is_on_points(op):
    """An op on features alone has no padded form."""
    return op.compiles and "features" not in op.make(1, 1)


ON_PACKED_CLOUDS = each_op(offsets_of)


def offsets_for(inputs, side):
    return inputs.get(f"{side}_offsets", inputs.get("offsets"))


def as_rows(idx, offsets):
    """From indices within each cloud of a padded batch to rows of the packed one."""
    starts = offsets[:-1].view(-1, *[1] * (idx.dim() - 1))
    return torch.where(idx >= 0, idx + starts, idx)


@each_op(offsets_of, is_on_points)
@pytest.mark.parametrize(("batch", "size"), [(40, 1), (3, 21), (3, 301), (2, 4500)])
def test_a_packed_batch_gives_what_a_padded_one_gives(op, device, batch, size):
    """At size 1, many clouds are empty."""

    def by_padding(packed):
        padded = unpack(packed)
        real = [within_lengths(padded, side) for side in "xy" if side in padded]
        results = list(op(padded))
        for position, side in op.indices.items():
            results[position] = as_rows(results[position], offsets_for(packed, side))
        for position, wanted in enumerate(actual[0]):
            if results[position].dim() > wanted.dim():  # One row for each point of one side.
                rows = next(mask for mask in real if mask.sum() == len(wanted))
                results[position] = results[position][rows]
        return results

    inputs = op.inputs(device, batch=batch, size=size)
    actual = op.run(inputs)
    op.assert_agree(actual, op.run(inputs, by_padding))


@ON_PACKED_CLOUDS
@pytest.mark.parametrize(
    ("position", "change"),
    [(0, 1), (0, -1), (1, -1000), (1, 1000), (-1, 1), (-1, -1)],
    ids=["late start", "early start", "negative", "falling", "late end", "early end"],
)
def test_bad_offsets_raise_on_the_cpu(op, position, change):
    for name in offsets_of(op):
        inputs = op.inputs()
        inputs[name][position] += change
        with pytest.raises(ValueError, match=rf"\b{name}\b"):
            op(inputs)


@each_op(offsets_of, is_on_points)
def test_lengths_beside_offsets_are_refused(op, device):
    inputs = op.inputs(device)
    for name in offsets_of(op):
        with pytest.raises(ValueError, match=r"lengths.*offsets|offsets.*lengths"):
            op(inputs | {name.replace("offsets", "lengths"): inputs[name].diff()})
