"""Memory stays in proportion, nothing leaks, and running out of it does no lasting harm."""

import ctypes
import gc
import itertools
import math
import sys
from contextlib import contextmanager

import pytest
import torch
from support.descriptions import OPS, each_op

import pointops


class MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_heaps", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def bytes_in_use(device):
    if device == "cuda":
        return torch.cuda.memory_allocated()
    mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    mallinfo2.restype = MallocInfo
    info = mallinfo2()
    return info.mapped + info.in_heaps


@pytest.fixture
def _no_garbage_collection():
    """A cycle that holds tensors fills a GPU long before the collector comes by."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.slow
@pytest.mark.usefixtures("_no_garbage_collection")
def test_10000_steps_leak_nothing(device):
    calls = itertools.cycle([(op, op.inputs(device)) for op in OPS.values()])

    def use_after(steps):
        for op, inputs in itertools.islice(calls, steps):
            op.run(inputs)
        held = bytes_in_use(device)
        # Python's free lists and its cache of attribute names take thousands of steps to fill.
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return held, sys.getallocatedblocks()

    # Caches grow now and then, but a leak grows in every stretch.
    rounds = math.ceil(2000 / len(OPS))
    use = torch.tensor([use_after(rounds * len(OPS)) for _ in range(6)])
    more_bytes, more_objects = use.diff(dim=0).amin(0).tolist()
    # Half of what one op loses with an object, or malloc's smallest block, in each call.
    assert more_bytes < 16 * rounds
    assert more_objects < rounds / 2


@pytest.mark.cuda
def test_many_small_clouds_do_not_pay_for_one_large_one():
    small, large = torch.rand(300, 8, 3, device="cuda"), torch.rand(1, 1 << 21, 3, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    table = pointops.metrics.pairwise(small, large)
    assert torch.cuda.max_memory_allocated() - before < 5 * large.nbytes
    torch.testing.assert_close(table.flatten()[-1], pointops.chamfer_distance(small[-1], large[0]))


def test_the_call_after_running_out_of_cpu_memory_works():
    op = OPS["voxel_query"]
    inputs = op.inputs(size=20_000)
    expected = op.run(inputs)
    with pytest.raises(RuntimeError, match="DefaultCPUAllocator"):  # A petabyte of indices.
        pointops.voxel_query(**inputs, max_range=(1, 1, 1), radius=1, nsample=2_000_000_000)
    op.assert_agree(op.run(inputs), expected)


@contextmanager
def gpu_with_room_for(spare_bytes):
    torch.cuda.empty_cache()
    held, total = torch.cuda.memory_reserved(), torch.cuda.mem_get_info()[1]
    ballast, size = [], 1 << held.bit_length()
    try:
        torch.cuda.set_per_process_memory_fraction(held / total)
        while size >= 512:  # Fills the gaps in what the allocator holds, to its smallest block.
            try:
                ballast.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            except torch.OutOfMemoryError:
                size //= 2
        torch.cuda.set_per_process_memory_fraction(min(1.0, (held + spare_bytes) / total))
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.cuda
@each_op()
def test_the_call_after_running_out_of_gpu_memory_works(op):
    def fits(spare_bytes):
        with gpu_with_room_for(spare_bytes):
            try:
                op.run(inputs)
            except torch.OutOfMemoryError:
                return False
        return True

    inputs = op.inputs("cuda", batch=64, size=300)
    expected = op.run(inputs)
    gc.collect()
    in_use = torch.cuda.memory_allocated()
    assert not fits(0)
    # With more room, the call gets further before it fails.
    for megabytes in (3, 5, 23, 45):
        op.assert_agree(op.run(inputs), expected)
        if fits(megabytes << 20):
            break
    op.assert_agree(op.run(inputs), expected)
    gc.collect()
    assert torch.cuda.memory_allocated() == in_use
