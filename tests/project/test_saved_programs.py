"""What users saved with version 0.1.0 still loads, and gives what it gave then."""

import pickle
import pkgutil
from pathlib import Path

import pytest
import torch
from support import assert_near, assert_same, example_pair, saved_programs
from torch.export.passes import move_to_device_pass

FOLDER = Path(__file__).parents[1] / "data" / "0.1.0"


@pytest.fixture(scope="module")
def record():
    return torch.load(FOLDER / "record.pt")


@pytest.fixture
def exported():
    if torch.__version__ < "2.11":
        pytest.skip("the program was saved by PyTorch 2.11")
    return torch.export.load(FOLDER / "program.pt2")


def assert_as_recorded(program, record, device):
    inputs = {name: value.to(device) for name, value in record["inputs"].items()}
    outputs = saved_programs.results_and_gradients(program, inputs)
    for actual, expected in zip(outputs, record["outputs"], strict=True):
        assert actual.dtype == expected.dtype
        assert_near(actual, expected, 1e-7)


def test_the_same_source_gives_the_same(record, device):
    assert_as_recorded(saved_programs.EveryOp(), record, device)


def test_an_exported_program_runs_and_trains(record, exported, device):
    assert_as_recorded(move_to_device_pass(exported, device).module(), record, device)


def test_that_program_calls_every_forward_op(record, exported):
    called = {str(node.target) for node in exported.graph.nodes}
    names = {torch._C.parse_schema(schema).name.split("::")[1] for schema in record["schemas"]}
    assert "voxel_group" in names
    assert {f"pointops.{name}.default" for name in names} <= called


def test_forward_ops_have_only_gained_arguments_with_defaults(record):
    def describe(arguments):
        return [(argument.name, str(argument.type)) for argument in arguments]

    for old in map(torch._C.parse_schema, record["schemas"]):
        new = getattr(torch.ops.pointops, old.name.split("::")[1]).default._schema
        kept = len(old.arguments)
        assert describe(new.arguments[:kept]) == describe(old.arguments)
        assert all(argument.has_default_value() for argument in new.arguments[kept:])
        assert describe(new.returns) == describe(old.returns)


def test_pickles_of_public_functions_and_classes_load(record):
    """A pickle names the private module that defined its function."""
    assert "pointops:voxel_group" in record["names"]
    for name, pickled in record["names"].items():
        assert pickle.loads(pickled) is pkgutil.resolve_name(name)


def test_pickled_modules_run(record):
    def run(chamfer, grouping, correlation):
        x, y = example_pair()
        cells, count = torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]]), torch.tensor([2])
        grid = torch.tensor([[[[0, 1]]]])
        fmap = torch.arange(32.0).view(1, 2, 4, 4)
        correlation.build_pyramid(fmap, fmap)
        return (
            chamfer(x, y),
            grouping(cells, x[0], count, x[0], count, x[0], grid),
            correlation.index_pyramid(fmap / 10),
        )

    assert_same(run(*pickle.loads(record["modules"])), run(*saved_programs.compat_modules()))
