"""Making a packed batch, and finding the cloud of each of its rows."""

from functools import partial

import torch

import pointops
from support import assert_same

from ._description import Call, Description


def pack_three(first, last):
    return pointops.pack([first, first[:0], last])


def two_clouds(batch, size):
    return {"first": torch.randn(batch * size, 3), "last": torch.randn(2 * batch * size, 3)}


def fuzz_pack(draw):
    def check(rows, offsets):
        assert_same(rows.tensor_split(offsets[1:-1]), (first, first[:0], last))
        assert (offsets[0], offsets[-1]) == (0, len(rows))

    first = draw.features(draw.size(300), draw.size(9))
    last = draw.features(draw.size(300), first.shape[1], dtype=first.dtype)
    return Call({"first": first, "last": last}, check=check)


def clouds_of_rows(rows, ends):
    return pointops.cloud_indices(ends, rows.shape[0])


def packed_rows(batch, size):
    ends = torch.cat([torch.zeros(1).long(), torch.randint(size + 1, (batch,)).cumsum(0)])
    return {"rows": torch.zeros(ends[-1], 3), "ends": ends}


def fuzz_cloud_indices(draw):
    inputs = packed_rows(draw.size(300), draw.size(40))
    expected = torch.repeat_interleave(inputs["ends"].diff())
    return Call(inputs, check=lambda clouds: assert_same(clouds, expected))


helper = partial(Description, has_kernel=False, wrapped=True, same_on_all_devices=True)

OPS = {
    "pack": helper(
        pack_three,
        two_clouds,
        fuzz_pack,
        trained=("first", "last"),
        features=("first", "last"),
        second_derivative=True,
    ),
    "cloud_indices": helper(clouds_of_rows, packed_rows, fuzz_cloud_indices),
}
