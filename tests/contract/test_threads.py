"""CPU kernels run on PyTorch's own threads, whichever compiler built them."""

import time

import pytest
import torch

import pointops


@pytest.fixture
def restore_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.usefixtures("restore_threads")
def test_set_num_threads_decides_who_works(threads):
    x = torch.rand(1, 16_000, 16)
    torch.set_num_threads(threads)
    time.sleep(0.3)  # Idle threads spin for a while.
    process, caller = time.process_time(), time.thread_time()
    pointops.nearest_neighbor(x, x)
    share = (time.thread_time() - caller) / (time.process_time() - process)
    assert (share > 0.9) == (threads == 1)
