"""`pointops.compat.install()`, on small made-up checkouts and packages."""

import importlib
import importlib.util
import os
import pickle
import sys

import pytest
import torch

import pointops.compat
from pointops.compat import _redirects, chamfer, emd, knn_cuda, pytorch3d, torch_cluster
from pointops.compat.pointnet2 import pointnet2_modules, pointnet2_utils

UNBUILT = "import a_binary_that_was_never_built"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes importable files, with no original in sight. All is undone after the test."""
    roots = {row.module.removeprefix("*.").split(".")[0] for row in _redirects.ROWS} | {"own"}

    def originals():
        return [name for name in sys.modules if name.split(".")[0] in roots]

    for name in originals():
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.syspath_prepend(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        importlib.invalidate_caches()

    yield write
    for name in originals():
        del sys.modules[name]


@pytest.fixture
def installed(write):
    pointops.compat.install()


def without(package):
    return pytest.mark.skipif(bool(importlib.util.find_spec(package)), reason=f"has {package}")


@without("knn_cuda")
def test_nothing_is_redirected_until_asked(write, capsys):
    assert importlib.util.find_spec("knn_cuda") is None
    finders = len(sys.meta_path)
    pointops.compat.install()
    path = os.environ["PYTHONPATH"]
    pointops.compat.install()
    assert (len(sys.meta_path), os.environ["PYTHONPATH"]) == (finders + 1, path)
    assert importlib.import_module("knn_cuda").KNN is knn_cuda.KNN
    assert capsys.readouterr().err == ""


def test_verbose_names_what_was_imported(write, capsys):
    pointops.compat.install(verbose=True)
    importlib.import_module("knn_cuda")
    assert capsys.readouterr().err == "pointops: knn_cuda -> pointops.compat.knn_cuda\n"


@pytest.mark.parametrize("row", _redirects.points.ROWS, ids=lambda row: row.module)
def test_each_row_serves_its_names(write, installed, row):
    if row.module.startswith("torch_geometric"):
        write({f"torch_geometric/{file}.py": "" for file in ("__init__", "typing", "nn/pool")})
    assert vars(importlib.import_module(row.module)).items() >= row.load().items()


def test_no_module_has_two_rows():
    modules = [row.module for row in _redirects.ROWS]
    assert len(modules) == len(set(modules))


def test_every_way_to_import_a_package_that_is_absent(installed):
    import pointnet2_ops

    assert pointnet2_ops.pointnet2_modules.PointnetFPModule is pointnet2_modules.PointnetFPModule
    names = {}
    exec("from pointnet2_ops.pointnet2_utils import *", names)
    assert names["three_nn"] is pointnet2_utils.three_nn
    old_pickle = b"cpointnet2_ops.pointnet2_utils\nGroupAll\n."
    assert pickle.loads(old_pickle) is pointnet2_utils.GroupAll


def test_a_checkout_keeps_all_but_its_unbuilt_files(write, installed):
    write(
        {
            "extensions/chamfer_dist/__init__.py": UNBUILT,
            "extensions/chamfer_dist/notes.py": "own = 1",
            "extensions/emd/__init__.py": "from emd_cuda import matchcost_forward",
        }
    )
    from extensions.chamfer_dist import ChamferDistanceL1, notes
    from extensions.emd import matchcost_forward

    assert ChamferDistanceL1 is chamfer.ChamferDistanceL1
    assert matchcost_forward is emd.matchcost_forward
    assert notes.own == 1


def test_a_python_file_with_an_extensions_name_stays(write, installed):
    write({"chamfer.py": "own = 1", "chamfer_3D/wrapper.py": "from chamfer_3D import forward"})
    assert importlib.import_module("chamfer").own == 1
    assert callable(importlib.import_module("chamfer_3D.wrapper").forward)


def test_a_star_matches_inside_any_package(write):
    write({"own/__init__.py": "", "own/scores.py": "from .Built.search import find"})
    row = _redirects.rows.Replace("*.Built.search", "pointops.compat.knn_cuda", {"find": "knn"})
    sys.meta_path.insert(0, _redirects.Finder([row]))
    assert importlib.import_module("own.scores").find is knn_cuda.knn


def pytorch3d_files(knn):
    return {
        "pytorch3d/__init__.py": "",
        "pytorch3d/transforms.py": "own = 1",
        "pytorch3d/ops/__init__.py": "from .knn import knn_points\nfrom .icp import icp",
        "pytorch3d/ops/knn.py": knn,
        "pytorch3d/ops/icp.py": "from .knn import knn_points, own\nicp = knn_points, own",
    }


def test_an_installed_package_keeps_the_rest_and_uses_ours(write, installed):
    write(pytorch3d_files("knn_points = own = 1"))
    ops = importlib.import_module("pytorch3d.ops")
    assert (ops.ball_query, ops.icp) == (pytorch3d.ball_query, (pytorch3d.knn_points, 1))
    assert "knn_points" in ops.__loader__.get_source("pytorch3d.ops")


def test_an_unbuilt_package_serves_ours_and_says_why_not_the_rest(write, installed):
    write(pytorch3d_files(UNBUILT))
    from pytorch3d.ops import knn_points
    from pytorch3d.transforms import own

    assert (knn_points, own) == (pytorch3d.knn_points, 1)
    with pytest.raises(AttributeError, match=r"not offer 'cubify'.*failed to import.*never_built"):
        importlib.import_module("pytorch3d.ops").cubify  # noqa: B018


def test_other_errors_of_an_original_are_not_hidden(write, installed):
    write(pytorch3d_files("1 / 0"))
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("pytorch3d.ops")


@without("pytorch3d")
def test_a_submodule_does_not_hide_the_function_of_its_name(installed):
    ops = importlib.import_module("pytorch3d.ops")
    importlib.import_module("pytorch3d.ops.ball_query")
    assert ops.ball_query is pytorch3d.ball_query


@without("pytorch3d")
@without("torch_cluster")
@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("from pytorch3d.ops import cubify", ImportError),
        ("import pytorch3d.renderer", ModuleNotFoundError),
        ("import knn_cuda; knn_cuda.missing", AttributeError),
        ("import gridding; gridding.forward", AttributeError),
        ("from torch_cluster import graclus_cluster; graclus_cluster(0, 0)", NotImplementedError),
    ],
)
def test_a_name_that_is_not_offered_says_so(installed, statement, error):
    with pytest.raises(error, match=r"pointops stands in for \S+, and does not offer '\w+'"):
        exec(statement, {})


@without("torch_geometric")
def test_pyg_is_not_made_up(installed):
    assert importlib.util.find_spec("torch_geometric") is None


def test_pygs_layers_find_their_ops(write, installed, device):
    write({"torch_geometric/__init__.py": "", "torch_geometric/typing.py": "WITH_KNN = False"})
    assert importlib.import_module("torch_geometric.typing").WITH_KNN
    x, ptr = torch.rand(9, 3, device=device), torch.tensor([0, 4, 9], device=device)
    batch, size = torch.repeat_interleave(ptr.diff()), x.new_full((3,), 0.3)
    assert torch.ops.pyg.knn(x, x, ptr, ptr, 3).equal(torch_cluster.knn(x, x, 3, batch, batch))
    assert torch.ops.pyg.knn(x, x, None, None, 3).equal(torch_cluster.knn(x, x, 3))
    assert torch.ops.pyg.grid_cluster(x, size).equal(torch_cluster.grid_cluster(x, size))
    assert len(importlib.import_module("pointops.compat._shared.pyg").fps(x=x, batch=batch)) == 5


def test_a_late_call_patches_and_warns(write):
    write({"knn_cuda.py": "KNN = None"})
    original = importlib.import_module("knn_cuda")
    with pytest.warns(UserWarning, match="after the import of knn_cuda") as caught:
        pointops.compat.install()
    assert original.KNN is knn_cuda.KNN
    assert caught[0].filename == __file__
