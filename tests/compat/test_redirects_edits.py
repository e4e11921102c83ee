"""A Python file is replaced only if it is provably the upstream's. Any other runs as it is."""

import base64
import hashlib
import sys
from importlib import import_module

import pytest
import torch

from pointops.compat import chamfer, install, knn_cuda, pointflow, pytorch3d, torch_cluster
from pointops.compat._redirects import Finder, Options, rows, tables
from pointops.compat.pointnet2 import pointnet2_modules, pointnet2_utils

UNBUILT = "import a_binary_that_was_never_built"
LOSS = """
import chamfer
def ChamferDistanceL2(a, b):
    return chamfer.forward(a, b)[0].mean()
"""
POINTNET2 = {
    "pointnet2_ops/__init__.py": "import pointnet2_ops.pointnet2_modules",
    "pointnet2_ops/pointnet2_utils.py": "import pointnet2_ops._ext as _ext\nthree_nn = 'theirs'",
    "pointnet2_ops/pointnet2_modules.py": "from . import pointnet2_utils\nPointnetFPModule = 1",
}


@pytest.fixture(autouse=True)
def _installed(checkout):
    install(verbose=True)


def test_the_upstreams_file_gets_the_adapter_and_keeps_the_rest(checkout):
    checkout.publish({"extensions/chamfer_dist/__init__.py": f"{LOSS}own = 1"})
    saved_on_windows = f"# A note.\n{LOSS}\nown = 1  \n".replace("\n", "\r\n")
    checkout.write({"extensions/chamfer_dist/__init__.py": saved_on_windows})
    module = import_module("extensions.chamfer_dist")
    assert (module.ChamferDistanceL2, module.own) == (chamfer.ChamferDistanceL2, 1)
    assert "own" in module.__loader__.get_source(module.__name__)


def test_an_edited_loss_runs_as_edited(checkout, capsys):
    checkout.publish({"extensions/chamfer_dist/__init__.py": LOSS})
    checkout.write({"extensions/chamfer_dist/__init__.py": LOSS.replace("mean()", "mean() * 2")})
    loss = import_module("extensions.chamfer_dist").ChamferDistanceL2
    assert loss(torch.ones(1, 2, 3), torch.zeros(1, 1, 3)) == 6
    assert "extensions.chamfer_dist runs as it is" in capsys.readouterr().err


@pytest.mark.parametrize(
    "row", [row for row in tables.ROWS if isinstance(row, rows.Wrapper)], ids=lambda row: row.module
)
def test_no_row_touches_an_edited_file(checkout, row):
    name = row.module.replace("*", "own")
    packages = [*tables.packages_above(name), name]
    checkout.write({f"{package.replace('.', '/')}/__init__.py": "edit = 1" for package in packages})
    module = import_module(name)
    assert module.edit == 1
    assert vars(module).keys().isdisjoint(row.load())


@pytest.mark.parametrize(("line", "error"), [(UNBUILT, ImportError), ("def", SyntaxError)])
def test_a_mistake_in_an_edited_file_is_not_hidden(checkout, line, error):
    checkout.write({"extensions/chamfer_dist/__init__.py": line})
    with pytest.raises(error):
        import_module("extensions.chamfer_dist")


@pytest.mark.parametrize("folder", ["", "pointnet2_ops_lib/", "models/pointnet2_ops_lib/"])
@pytest.mark.parametrize("edited", [None, "pointnet2_utils", "pointnet2_modules"])
def test_an_edit_holds_for_the_files_built_on_it_even_in_an_uninstalled_copy(
    checkout, folder, edited
):
    checkout.publish(POINTNET2)
    checkout.write({".git/HEAD": "", f"{folder}note": ""})
    (checkout.folder / "pointnet2_ops").rename(checkout.folder / folder / "pointnet2_ops")
    if edited:
        name = f"pointnet2_ops/{edited}.py"
        checkout.write({folder + name: f"{POINTNET2[name]}\nedit = 1"})
    package = checkout.run("import pointnet2_ops", "completion/train.py")["pointnet2_ops"]
    layer, search = package.pointnet2_modules.PointnetFPModule, package.pointnet2_utils.three_nn
    assert layer == (1 if edited else pointnet2_modules.PointnetFPModule)
    assert search == ("theirs" if edited == "pointnet2_utils" else pointnet2_utils.three_nn)


def test_pointflows_unbuilt_wrappers(checkout):
    backend = "from own.StructuralLosses.StructuralLossesBackend import MatchCost as match_cost"
    sources = "own/pytorch_structural_losses"
    checkout.write({f"{sources}/__init__.py": "", f"{sources}/match_cost.py": backend})
    program = """
from own.StructuralLosses.match_cost import match_cost
from own.StructuralLosses.nn_distance import nn_distance
"""
    names = checkout.run(program, "own/scores.py")
    assert names["match_cost"] is pointflow.MatchCost
    assert names["nn_distance"] is pointflow.nn_distance


def test_a_wrapper_over_an_excluded_extension_is_left_alone(checkout):
    checkout.publish({"extensions/chamfer_dist/__init__.py": LOSS})
    checkout.write({"chamfer.py": ""})
    install(exclude="chamfer")
    assert (
        import_module("extensions.chamfer_dist").ChamferDistanceL2 is not chamfer.ChamferDistanceL2
    )


def pytorch3d_files(knn):
    return {
        "pytorch3d/__init__.py": "",
        "pytorch3d/transforms.py": "own = 1",
        "pytorch3d/ops/__init__.py": "from .knn import knn_points\nfrom .icp import icp",
        "pytorch3d/ops/knn.py": knn,
        "pytorch3d/ops/icp.py": "from .knn import knn_points, own\nicp = knn_points, own",
    }


def test_an_installed_library_keeps_the_rest_and_uses_ours(checkout):
    checkout.publish(pytorch3d_files("knn_points = own = 1"))
    ops = import_module("pytorch3d.ops")
    assert (ops.ball_query, ops.icp) == (pytorch3d.ball_query, (pytorch3d.knn_points, 1))


def test_an_unbuilt_library_serves_ours_and_says_why_not_the_rest(checkout):
    checkout.publish(pytorch3d_files(UNBUILT))
    from pytorch3d.ops import knn_points
    from pytorch3d.transforms import own

    assert (knn_points, own) == (pytorch3d.knn_points, 1)
    with pytest.raises(AttributeError, match=r"not offer 'cubify'.*failed to import.*never_built"):
        import_module("pytorch3d.ops").cubify  # noqa: B018


def test_an_edit_in_a_library_is_run_or_fails_but_is_never_dropped(checkout):
    checkout.publish(pytorch3d_files("knn_points = own = 1"))
    checkout.write(pytorch3d_files(UNBUILT))
    with pytest.raises(ModuleNotFoundError, match="never_built"):
        import_module("pytorch3d.ops")
    checkout.write(pytorch3d_files("knn_points = own = 'edited'"))
    assert import_module("pytorch3d.ops").knn_points == "edited"


def test_a_library_that_is_served_whole_never_runs(checkout):
    checkout.publish({"own/__init__.py": "theirs = 1", "own/part.py": ""})
    sys.meta_path.insert(0, Finder([rows.Replace("own", "pointops.compat.knn_cuda")], Options()))
    library = import_module("own")
    assert (library.KNN, hasattr(library, "theirs")) == (knn_cuda.KNN, False)
    with pytest.raises(ModuleNotFoundError, match="does not offer 'part'"):
        import_module("own.part")


def test_a_library_for_another_cuda_is_replaced(checkout):
    checkout.write({"torch_cluster/__init__.py": "raise RuntimeError('different CUDA versions')"})
    with pytest.warns(UserWarning, match="torch_cluster failed to import .*different CUDA"):
        library = import_module("torch_cluster")
    assert (library.knn, library.__version__) == (torch_cluster.knn, "1.6.3")


@pytest.mark.parametrize(
    ("changes", "served"),
    [
        ({}, True),
        ({"knn_cuda/other.py": "edit = 1"}, False),
        ({"knn_cuda-9.dist-info/direct_url.json": "{}"}, False),
    ],
)
def test_a_release_from_an_index_needs_no_recorded_digest(checkout, changes, served):
    files = {"knn_cuda/__init__.py": "KNN = 'a newer one'", "knn_cuda/other.py": ""}
    record = ""
    for name, text in files.items():
        hashed = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        record += f"{name},sha256={hashed.rstrip('=')},{len(text)}\n"
    checkout.write(files | {"knn_cuda-9.dist-info/RECORD": record} | changes)
    assert (import_module("knn_cuda").KNN is knn_cuda.KNN) == served
