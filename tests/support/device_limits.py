"""The limits of smaller GPUs, for `--device-limits`."""

from contextlib import contextmanager
from typing import NamedTuple

from pointops import _C


class Limits(NamedTuple):
    shared_bytes: int
    cluster: int
    multiprocessors: int


LIMITS = {
    "turing": Limits(64 * 1024, 1, 40),
    "ampere": Limits(99 * 1024, 1, 28),
    "mig": Limits(227 * 1024, 2, 16),
}


@contextmanager
def limited_to(limits):
    before = _C.swap_device_caps(limits)
    try:
        yield
    finally:
        _C.swap_device_caps(before)
