"""`pointops.compat.install()` where the originals are absent, and around their compiled modules."""

import _lsprof
import importlib.machinery
import importlib.util
import os
import pickle
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from torch.utils import cpp_extension

import pointops
from pointops.compat import _redirects, dpvo, emd, install, knn_cuda, pytorch3d, raft, torch_cluster
from pointops.compat._redirects import rows, upstream
from pointops.compat._redirects.tables import ROWS
from pointops.compat.pointnet2 import pointnet2_modules, pointnet2_utils


@pytest.fixture
def installed(checkout):
    install()


def without(package):
    return pytest.mark.skipif(bool(importlib.util.find_spec(package)), reason=f"has {package}")


@without("knn_cuda")
def test_nothing_is_redirected_until_asked(checkout, capsys):
    assert importlib.util.find_spec("knn_cuda") is None
    install()
    state = list(sys.meta_path), dict(os.environ), cpp_extension.load
    install()
    assert (sys.meta_path, os.environ, cpp_extension.load) == state
    assert import_module("knn_cuda").KNN is knn_cuda.KNN
    assert capsys.readouterr().err == ""


@without("knn_cuda")
def test_verbose_names_what_was_imported(checkout, capsys):
    install(verbose=True)
    import_module("knn_cuda")
    assert capsys.readouterr().err == "pointops: knn_cuda -> pointops.compat.knn_cuda\n"


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.module)
def test_each_row_serves_its_names(checkout, installed, row):
    checkout.write({"own/__init__.py": "", "own/nearest_neighbors/setup.py": ""})
    name = row.module.replace("*", "own")
    if row.needs_parent:
        checkout.write({f"{name.rpartition('.')[0].replace('.', '/')}/__init__.py": ""})
        checkout.write({f"{name.partition('.')[0]}/__init__.py": ""})
    if isinstance(row, rows.Build):
        module = cpp_extension.load(name, [f"/home/{row.source}"])
    else:
        module = import_module(name)
    assert vars(module).items() >= row.load().items()
    assert row.load() or row.names == []


def test_no_module_has_two_rows_and_each_wrapper_can_be_recognised():
    modules = [row.module for row in ROWS]
    assert len(modules) == len(set(modules))
    wrappers = {row.module for row in ROWS if type(row) is rows.Wrapper}
    assert wrappers <= upstream._table().keys()


def test_every_way_to_import_a_package_that_is_absent(installed):
    import pointnet2_ops

    assert pointnet2_ops.pointnet2_modules.PointnetFPModule is pointnet2_modules.PointnetFPModule
    names = {}
    exec("from pointnet2_ops.pointnet2_utils import *", names)
    assert names["three_nn"] is pointnet2_utils.three_nn
    old_pickle = b"cpointnet2_ops.pointnet2_utils\nGroupAll\n."
    assert pickle.loads(old_pickle) is pointnet2_utils.GroupAll


@pytest.mark.parametrize(
    "name", ["knn_cuda", "pointnet2_ops", "pytorch3d", "torch_cluster", "torch_scatter"]
)
def test_a_stand_in_has_a_version(installed, name):
    assert all(part.isdigit() for part in import_module(name).__version__.split(".")[:2])


def test_extensions_with_other_names_than_their_adapters(installed):
    assert import_module("alt_cuda_corr").backward is raft.alt_cuda_corr_backward
    assert import_module("corr_sampler").forward is raft.corr_sampler_forward
    assert import_module("cuda_corr").forward is dpvo.corr_forward


def test_a_python_file_with_an_extensions_name_stays(checkout, installed):
    checkout.write({"chamfer.py": "own = 1", "chamfer_3D/own.py": "from chamfer_3D import forward"})
    assert not hasattr(import_module("chamfer"), "forward")
    assert callable(import_module("chamfer_3D.own").forward)


def test_a_stale_binary_and_the_stub_of_an_egg_are_replaced(checkout, installed):
    suffix = importlib.machinery.EXTENSION_SUFFIXES[0]
    checkout.write({f"cuda_corr{suffix}": "", "emd_cuda.py": "def __bootstrap__(): pass\n1 / 0"})
    assert import_module("emd_cuda").matchcost_forward is emd.matchcost_forward
    assert import_module("cuda_corr").forward is dpvo.corr_forward
    with pytest.raises(AttributeError, match="original failed to import"):
        import_module("cuda_corr").own  # noqa: B018


def test_a_built_extension_keeps_its_other_names(checkout, monkeypatch):
    monkeypatch.delitem(sys.modules, _lsprof.__name__)  # Any compiled module will do.
    row = rows.Extension("_lsprof", "pointops.compat.knn_cuda")
    sys.meta_path.insert(0, _redirects.Finder([row], _redirects.Options()))
    built = import_module("_lsprof")
    assert (built.knn, built.Profiler.__name__) == (knn_cuda.knn, "Profiler")


@pytest.fixture
def builds(checkout, monkeypatch):
    """The names that reach the compiler."""
    names = []

    def load(name, sources, **options):
        names.append(name)
        return SimpleNamespace(own="built")

    monkeypatch.setattr(cpp_extension, "load", load)
    install(exclude="chamfer_2D")
    yield names
    monkeypatch.undo()


def test_only_what_is_not_served_is_compiled(builds):
    module = cpp_extension.load(name="emd_ext", sources=["emd.cpp"], verbose=True)
    assert (module.matchcost_forward, builds) == (emd.matchcost_forward, [])
    assert (module.own, module.own, builds) == ("built", "built", ["emd_ext"])
    cpp_extension.load("other", "other.cpp")
    cpp_extension.load("knn", ["src/knn.cu"])
    cpp_extension.load("chamfer_2D", ["a.cu"])
    cpp_extension.load("chamfer_3D", ["a.cu"], is_python_module=False)
    assert builds[1:] == ["other", "knn", "chamfer_2D", "chamfer_3D"]


def test_knn_cudas_extension_counts_from_one(builds):
    built = cpp_extension.load("knn", ["knn_cuda/csrc/cuda/knn.cu"])
    dist, idx = built.knn(torch.tensor([[0.0, 5, 3]]), torch.tensor([[5.0]]), 2)
    assert (dist.tolist(), idx.tolist(), builds) == ([[0], [2]], [[2], [3]], [])


@without("pytorch3d")
def test_a_submodule_does_not_hide_the_function_of_its_name(installed):
    ops = import_module("pytorch3d.ops")
    import_module("pytorch3d.ops.ball_query")
    assert ops.ball_query is pytorch3d.ball_query


@without("pytorch3d")
@without("torch_cluster")
@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("from pytorch3d.ops import cubify", ImportError),
        ("import pytorch3d.ops, pytorch3d.renderer", ModuleNotFoundError),
        ("import knn_cuda; knn_cuda.missing", AttributeError),
        ("import gridding; gridding.forward", AttributeError),
        ("from torch_cluster import graclus_cluster; graclus_cluster(0, 0)", NotImplementedError),
    ],
)
def test_a_name_that_is_not_offered_says_so(installed, statement, error):
    with pytest.raises(error, match=r"pointops stands in for \S+, and does not offer '\w+'"):
        exec(statement, {})


TRY = "found = True\ntry:\n    {}\nexcept ImportError:\n    found = False\n"
FIND = "import importlib.util\nfound = importlib.util.find_spec('{}') is not None\n"


@without("mmcv")
@without("pytorch3d")
@pytest.mark.parametrize(
    ("program", "found"),
    [
        (TRY.format("import mmcv"), False),
        (TRY.format("import gridding"), False),
        (TRY.format("import pytorch3d.renderer"), False),
        (TRY.format("from pytorch3d import ops, transforms"), False),
        (TRY.format("import pytorch3d") + "if found: pytorch3d.ops, pytorch3d.io", False),
        (FIND.format("pytorch3d"), False),
        (FIND.format("torch_geometric"), False),
        ("from mmcv.ops import nms\n" + FIND.format("mmcv._ext"), False),
        ("import pytorch3d\n" + FIND.format("pytorch3d.renderer"), False),
        (TRY.format("from mmcv.ops import nms") + "def later(): mmcv.imread", True),
        (TRY.format("from pytorch3d import ops"), True),
        (TRY.format("import pytorch3d") + "pytorch3d.ops.knn_points", True),
        (TRY.format("import torch_cluster"), True),
        (FIND.format("pytorch3d") + "from pytorch3d.loss import chamfer_distance", True),
        (FIND.format("pytorch3d.ops"), True),
        ("import pytorch3d as found", True),
    ],
)
def test_a_package_is_found_only_by_a_program_that_can_then_run(
    checkout, installed, program, found
):
    if program == FIND.format("torch_geometric") and importlib.util.find_spec("torch_geometric"):
        pytest.skip("has torch_geometric")
    assert bool(checkout.run(program)["found"]) == found


def test_pygs_layers_find_their_ops(checkout, installed, device):
    flags = "WITH_KNN = False"
    checkout.write({"torch_geometric/__init__.py": "", "torch_geometric/typing.py": flags})
    assert import_module("torch_geometric.typing").WITH_KNN
    x, ptr = torch.rand(9, 3, device=device), torch.tensor([0, 4, 9], device=device)
    batch, size = torch.repeat_interleave(ptr.diff()), x.new_full((3,), 0.3)
    assert torch.ops.pyg.knn(x, x, ptr, ptr, 3).equal(torch_cluster.knn(x, x, 3, batch, batch))
    assert torch.ops.pyg.knn(x, x, None, None, 3).equal(torch_cluster.knn(x, x, 3))
    assert torch.ops.pyg.grid_cluster(x, size).equal(torch_cluster.grid_cluster(x, size))
    assert len(import_module("pointops.compat._shared.pyg").fps(x=x, batch=batch)) == 5


def test_a_late_call_patches_and_warns(checkout):
    checkout.publish({"knn_cuda.py": "KNN = None"})
    checkout.write({"emd_module.py": "emdModule = 'edited'"})
    original, edited = import_module("knn_cuda"), import_module("emd_module")
    with pytest.warns(UserWarning, match="after the import of knn_cuda:") as caught:
        install()
    assert (original.KNN, edited.emdModule) == (knn_cuda.KNN, "edited")
    assert caught[0].filename == __file__


@without("pytorch3d")
def test_an_excluded_package_is_left_alone(checkout):
    checkout.write({"own/__init__.py": ""})
    install(exclude=["pytorch3d", "pointnet2_ops._ext", "StructuralLosses"])
    for name in ("pytorch3d.ops", "pointnet2_ops._ext", "own.StructuralLosses"):
        with pytest.raises(ModuleNotFoundError):
            import_module(name)
    assert import_module("pointnet2_ops.pointnet2_utils").three_nn is pointnet2_utils.three_nn
    with pytest.raises(ValueError, match="'pytorch3D' is not among the redirected modules"):
        install(exclude="pytorch3D")


X = torch.zeros(1, 4, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "meant"),
    [
        ("ball_query", (X, X, 0.1, 16), "radius_neighbors"),
        ("ball_query", (0.1, 16, X, X, X), "radius_neighbors"),
        ("knn_query", (X, X, 16), "knn"),
        ("farthest_point_sampling", (X, 2), "farthest_points"),
        ("grouping", (X, X.long()), "group"),
    ],
)
def test_a_function_of_pointcepts_names_the_op_that_was_meant(name, arguments, meant):
    function = getattr(pointops, name)
    with pytest.raises((TypeError, ValueError), match=rf"Pointcept's .* call pointops\.{meant}$"):
        function(*arguments)
    assert pickle.loads(pickle.dumps(function)) is function
