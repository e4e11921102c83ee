"""Finds the packages that pointops has adapters for, to time them beside it."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from pointops.compat._redirects.finder import active_finder

HAS_CUDA = {
    "spconv": lambda: not import_module("spconv.cppconstants").CPU_ONLY_BUILD,
    "torch_scatter": lambda: import_module("torch_scatter").cuda_version != -1,
}


def installed(module: str, device: str) -> dict[str, Any]:
    """`module` under the name of its package, or nothing if that has no build for `device`."""
    package = module.partition(".")[0]
    # Under the runner, the import would give the adapter, and pointops would race itself.
    if active_finder() or not find_spec(package):
        return {}
    if device == "cuda" and package in HAS_CUDA and not HAS_CUDA[package]():
        return {}
    return {package: import_module(module)}
