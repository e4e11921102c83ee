"""One description for each op, which feeds both the contract suite and the fuzzer.

Each module here whose name has no leading underscore describes one family in a dict `OPS`, from
the public name to a `Description` (see _description.py). It is found without being listed.
"""

import importlib
import pkgutil

import pytest

from ._description import scalar

__all__ = [
    "DESCRIPTIONS",
    "OPS",
    "compiles",
    "each_op",
    "has_gradients",
    "scalar",
    "takes",
    "transforms",
]


def _find_descriptions():
    found = {}
    for module in pkgutil.iter_modules(__path__):
        if module.name.startswith("_"):
            continue
        for name, op in importlib.import_module(f"{__name__}.{module.name}").OPS.items():
            assert name not in found, f"{name} is described twice"
            found[name] = op
            for variant in op.variants:
                found[f"{name}-{variant}"] = op.variant(variant)
    return found


DESCRIPTIONS = _find_descriptions()

# The contract suite checks the descriptions that can make inputs.
OPS = {name: op for name, op in DESCRIPTIONS.items() if op.make}


def each_op(*conditions):
    """Runs a test once for each `op` that meets all the conditions."""
    kept = {name: op for name, op in OPS.items() if all(holds(op) for holds in conditions)}
    return pytest.mark.parametrize("op", kept.values(), ids=kept.keys())


def takes(*names):
    return lambda op: set(names) <= set(op.make(1, 1))


def has_gradients(op):
    return bool(op.trained)


def compiles(op):
    return op.compiles


def transforms(op):
    return op.compiles and op.transforms
