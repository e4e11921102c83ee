"""No op escapes the contract suite and the fuzzer."""

import dataclasses
import inspect

import torch
from support import Recorder
from support.descriptions import DESCRIPTIONS, OPS
from support.descriptions._draw import Draw

import pointops
from pointops import _migrations


def test_every_public_function_and_class_is_described():
    def is_result(value):
        return dataclasses.is_dataclass(value) or hasattr(value, "_fields")

    public = {
        name
        for module in (pointops, pointops.metrics)
        for name in module.__all__
        if callable(value := getattr(module, name)) and not is_result(value)
    }
    assert "chamfer_distance" in public
    assert public - set(DESCRIPTIONS) == set()
    functions = {name for name in public if inspect.isfunction(getattr(pointops, name, None))}
    assert {name for name in functions if not DESCRIPTIONS[name].make} == set()
    assert {name for name in functions if not DESCRIPTIONS[name].fuzz} == set()


def registered_ops():
    names = torch._C._dispatch_get_all_op_names()
    names = [name for name in names if not name.endswith(".varying")]  # Those call the others.
    migrated = {f"pointops::{schema.partition('(')[0]}" for schema in _migrations.OPS}
    return {name for name in names if name.startswith("pointops::")} - migrated


def called_ops(recorder):
    return {op.name() for op, _ in recorder.calls}


def test_the_contract_suite_reaches_every_registered_op():
    with Recorder() as recorder:
        for op in OPS.values():
            op.run(op.inputs())
    assert called_ops(recorder) == registered_ops()


def test_the_fuzzer_reaches_every_registered_op():
    with Recorder() as recorder:
        for seed in range(12):
            for name, op in DESCRIPTIONS.items():
                if op.fuzz:
                    call = op.fuzz(Draw(f"{name} {seed}"))
                    op.as_in(call).run(call.inputs)
            if called_ops(recorder) == registered_ops():
                break
    assert called_ops(recorder) == registered_ops()
