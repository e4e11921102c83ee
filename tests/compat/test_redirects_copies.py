"""Compiled modules are served inside checkouts that are laid out as the real ones are."""

from importlib import import_module

import pytest

from pointops.compat import install, kpconv, pointnet2


@pytest.fixture(autouse=True)
def _installed(checkout):
    install()


def test_votenets_own_folder_named_pointnet2(checkout):
    checkout.write({"pointnet2/pytorch_utils.py": "own = True"})
    names = checkout.run("try:\n    import pointnet2._ext as _ext\nexcept ImportError:\n    pass")
    assert names["_ext"].group_points is pointnet2.pointnet2_utils.grouping_operation
    assert import_module("pointnet2.pytorch_utils").own


def test_kpconvs_folder_of_sources_has_the_name_of_its_module(checkout):
    checkout.write({"cpp_wrappers/cpp_subsampling/grid_subsampling/grid_subsampling.cpp": ""})
    module = import_module("cpp_wrappers.cpp_subsampling.grid_subsampling")
    assert module.subsample is module.compute is kpconv.subsample


def test_randla_nets_build_folders_are_supplied_only_beside_its_sources(checkout):
    name = "own.nearest_neighbors.lib.python.nearest_neighbors"
    checkout.write({"own/__init__.py": ""})
    with pytest.raises(ModuleNotFoundError):
        import_module(name)
    checkout.write({"own/nearest_neighbors/knn.pyx": ""})
    assert import_module(name).knn_batch is kpconv.knn_batch


@pytest.mark.parametrize("init", [{}, {"chamfer3D/__init__.py": ""}])
def test_chamfer_distance_pytorchs_folder_named_chamfer3d_is_still_found(checkout, init):
    checkout.write({"chamfer3D/dist_chamfer_3D.py": "own = True", **init})
    assert import_module("chamfer3D.dist_chamfer_3D").own
