"""What users saved with earlier versions still loads, and gives what it gave then."""

import functools
import importlib
import inspect
import io
import pickle
import pickletools
import pkgutil
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest
import torch
from support import assert_near, assert_same, example_pair, needs_torch, saved_programs
from support.saved_modules import MODULES
from torch.export.passes import move_to_device_pass

import pointops
from pointops import _migrations
from pointops.compat import chamfer, pcdet, torchvision

DATA = Path(__file__).parents[1] / "data"
FIRST, LATEST = VERSIONS = ["0.1.0", "0.1.0-264b4af"]

needs_the_saving_pytorch = needs_torch("2.11")


@functools.cache
def record(version):
    return torch.load(DATA / version / "record.pt")


@functools.cache
def exported(version):
    return torch.export.load(DATA / version / "program.pt2")


def on_device(version, device):
    if device == "cpu":
        return exported(version).module()
    return move_to_device_pass(torch.export.load(DATA / version / "program.pt2"), device).module()


def assert_as_recorded(found, recorded):
    """Both map the names of calls to the names of their outputs, and those to tensors."""
    for call, outputs in recorded.items():
        assert found[call].keys() == outputs.keys(), call
        for name, expected in outputs.items():
            try:
                assert found[call][name].dtype == expected.dtype
                assert_near(found[call][name], expected, tolerance_of(call, expected))
            except AssertionError as error:
                raise AssertionError(f"{call}, {name}: {error}") from None


def tolerance_of(call, expected):
    # The certified solvers were asked for 1e-6, and some adapters answer in float32.
    return 1e-6 if call.startswith("certified") or expected.dtype == torch.float32 else 1e-7


def test_the_same_source_gives_the_same(device):
    found = saved_programs.run_program(saved_programs.EveryOp(), record(LATEST)["inputs"], device)
    assert_as_recorded(found, record(LATEST)["outputs"])


@needs_the_saving_pytorch
def test_the_latest_program_runs_and_trains(device):
    found = saved_programs.run_program(on_device(LATEST, device), record(LATEST)["inputs"], device)
    assert_as_recorded(found, record(LATEST)["outputs"])


@needs_the_saving_pytorch
def test_the_first_program_runs_and_trains(device):
    """Its record is one list: the results, then the gradients of their sum of squares."""
    inputs = {name: value.to(device, copy=True) for name, value in record(FIRST)["inputs"].items()}
    leaves = [inputs[name].requires_grad_() for name in ("x", "y", "features", "fmap", "flow")]
    results = on_device(FIRST, device)(**inputs)
    loss = sum(result.square().sum() for result in results if result.requires_grad)
    found = *results, *torch.autograd.grad(loss, leaves)
    for actual, expected in zip(found, record(FIRST)["outputs"], strict=True):
        assert actual.dtype == expected.dtype
        assert_near(actual, expected, 1e-7)


def ops_in(schemas):
    return {schema.removeprefix("pointops::").partition("(")[0] for schema in schemas}


@needs_the_saving_pytorch
@pytest.mark.parametrize(("version", "unreachable"), [(FIRST, set()), (LATEST, {"voxel_group"})])
def test_a_program_calls_every_forward_op_of_its_version(version, unreachable):
    targets = [node.target for node in exported(version).graph.nodes]
    ours = [op for op in targets if getattr(op, "namespace", None) == "pointops"]
    assert ops_in(op.name() for op in ours) == ops_in(record(version)["schemas"]) - unreachable


@pytest.mark.parametrize("version", VERSIONS)
def test_forward_ops_have_only_gained_arguments_with_defaults(version):
    def describe(arguments):
        return [(argument.name, str(argument.type)) for argument in arguments]

    for old in map(torch._C.parse_schema, record(version)["schemas"]):
        new = getattr(torch.ops.pointops, old.name.split("::")[1]).default._schema
        kept = len(old.arguments)
        assert describe(new.arguments[:kept]) == describe(old.arguments)
        assert all(argument.has_default_value() for argument in new.arguments[kept:])
        assert describe(new.returns) == describe(old.returns)
        for before, now in zip(old.arguments, new.arguments, strict=False):
            assert not before.has_default_value() or now.default_value == before.default_value


@pytest.mark.parametrize("version", VERSIONS)
def test_pickles_of_public_functions_and_classes_load(version):
    for name, pickled in record(version)["names"].items():
        loaded = pickle.loads(pickled)
        current = "pointops:group" if name == "pointops:voxel_group" else name
        assert loaded is pkgutil.resolve_name(current), name


@pytest.mark.slow
def test_a_pickle_loads_before_pointops_is_imported():
    names = ["pointops:knn", "pointops.compat._chamfer_extension:forward"]
    pickles = [record(LATEST)["names"][name] for name in reversed(names)]
    program = f"import pickle; print(*(pickle.loads(p).__name__ for p in {pickles}))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "forward knn\n"


@pytest.mark.parametrize("source", ["pickle", "state_dict"])
@pytest.mark.parametrize("name", record(LATEST)["modules"])
def test_a_saved_module_runs_and_trains(name, source, device):
    saved = record(LATEST)["modules"][name]
    if source == "pickle":
        module = torch.load(io.BytesIO(saved["pickle"]), weights_only=False)
    else:
        module = MODULES[name][0]().double()
        module.load_state_dict(saved["state_dict"])
    assert_same(module.state_dict(), saved["state_dict"])
    found = saved_programs.run_module(name, module, record(LATEST)["inputs"], device)
    assert_as_recorded(found, saved["outputs"])


def test_the_record_holds_every_module_of_its_version():
    values = map(pickle.loads, record(LATEST)["names"].values())
    kinds = {v for v in values if inspect.isclass(v) and issubclass(v, torch.nn.Module)}
    assert kinds == {type(MODULES[name][0]()) for name in record(LATEST)["modules"]}


def test_the_first_pickled_modules_run():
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

    expected = run(
        chamfer.chamfer_3DDist(),
        pcdet.VoxelQueryAndGrouping((1, 1, 1), 0.5, 4),
        torchvision.CorrBlock(num_levels=2, radius=1),
    )
    assert_same(run(*pickle.loads(record(FIRST)["modules"])), expected)


def test_an_old_cache_does_not_stop_a_model_from_loading():
    kinds = [type(cache).__name__ for cache in pickle.loads(record(LATEST)["caches"])]
    assert kinds == ["NeighborIndex", "VoxelGrid", "CorrPyramid", "StereoPyramid"]


def test_every_migration_is_needed():
    pickles = [pickled for version in VERSIONS for pickled in record(version)["names"].values()]
    held = {text for pickled in pickles for _, text, _ in pickletools.genops(pickled)}
    assert {*_migrations.MODULES, *_migrations.NAMES} <= held
    released = [schema for version in VERSIONS for schema in record(version)["schemas"]]
    assert ops_in(_migrations.OPS) <= ops_in(released)
    for name in _migrations.MODULES:  # A row would hide a file of its name.
        package = importlib.import_module(name.rpartition(".")[0])
        assert PathFinder.find_spec(name, package.__path__) is None


def test_a_migrated_name_is_not_public():
    assert not [name for name in _migrations.NAMES if hasattr(pointops, name)]


def test_new_pickles_name_only_public_modules():
    """If this fails for a new adapter, end its module with `publish(__name__)`."""
    public = saved_programs.exports(saved_programs.public_modules())
    assert {"pointops:knn", "pointops.metrics:jsd", "pointops.compat.mmcv:nms"} <= public.keys()
    assert [name for name, value in public.items() if "._" in value.__module__] == []
    assert [name for name, v in public.items() if pickle.loads(pickle.dumps(v)) is not v] == []


def test_public_things_say_where_users_find_them():
    for name, value in saved_programs.exports([pointops, pointops.metrics, pointops.nn]).items():
        assert f"{value.__module__}:{value.__qualname__}" == name
        if inspect.isfunction(value):
            assert f"def {value.__name__}(" in inspect.getsource(value)
    assert pointops.CorrPyramid.__call__.__module__ == "pointops"
