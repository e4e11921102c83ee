"""Imports of `pcdet.ops` and `mmcv.ops` give the adapters, whatever of the originals is there."""

import sys
from importlib import import_module

import pytest
import torch

from pointops.compat import mmcv, pcdet
from pointops.compat._redirects.detection import ROWS
from pointops.compat._redirects.finder import Finder


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Redirects for one test. It gives a function that writes files, and packages above them."""

    def write(files):
        for name, text in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            for package in path.relative_to(tmp_path).parents[:-1]:
                (tmp_path / package / "__init__.py").touch()
            path.write_text(text)

    def forget():
        for name in [name for name in sys.modules if name.split(".")[0] in ("pcdet", "mmcv")]:
            del sys.modules[name]

    others = [finder for finder in sys.meta_path if not hasattr(finder, "serves_pointops")]
    monkeypatch.setattr(sys, "meta_path", [Finder(ROWS), *others])
    monkeypatch.syspath_prepend(tmp_path)
    forget()
    yield write
    forget()


def test_every_row_is_served(checkout):
    checkout({"pcdet/__init__.py": "", "mmcv/__init__.py": ""})
    for row in ROWS:
        names = row.load()
        assert names
        assert {name: getattr(import_module(row.module), name) for name in names} == names
    in_files = [name for row in ROWS if row.module.startswith("mmcv.ops.") for name in row.names]
    assert sorted(in_files) == sorted(mmcv.__all__)
    assert import_module("mmcv.ops").nms is mmcv.nms
    assert callable(import_module("pcdet.ops.bev_pool").bev_pool)


def test_an_unbuilt_openpcdet(checkout):
    stack = "pcdet/ops/pointnet2/pointnet2_stack"
    checkout(
        {
            "pcdet/__init__.py": "from .version import __version__",
            "pcdet/ops/iou3d_nms/iou3d_nms_utils.py": "from . import iou3d_nms_cuda\nextra = 1",
            "pcdet/ops/ingroup_inds/ingroup_inds_op.py": "ingroup_inds_cuda",
            f"{stack}/voxel_query_utils.py": "from . import pointnet2_stack_cuda",
            f"{stack}/voxel_pool_modules.py": "from . import voxel_query_utils\nforked = True",
        }
    )
    from pcdet.ops.ingroup_inds.ingroup_inds_op import ingroup_inds
    from pcdet.ops.iou3d_nms import iou3d_nms_utils
    from pcdet.ops.pointnet2.pointnet2_stack import voxel_pool_modules

    assert import_module("pcdet").__version__ == "0.6.0"
    assert iou3d_nms_utils.extra == 1
    assert iou3d_nms_utils.boxes_iou_bev(torch.ones(1, 7), torch.ones(1, 7)) == 1
    assert ingroup_inds(torch.tensor([3, 3])).tolist() == [0, 1]
    assert voxel_pool_modules.forked
    assert voxel_pool_modules.voxel_query_utils.voxel_query is pcdet.voxel_query


def test_an_mmcv_without_its_binary_keeps_its_other_names(checkout):
    nms = """
import importlib
ext = importlib.import_module("mmcv._ext")
assert hasattr(ext, "nms_match")
nms = None
def nms_match():
    ext.nms_match()
def first_only(boxes, scores):
    return scores[:1, None], scores.new_zeros(1).long()
"""
    checkout({"mmcv/ops/nms.py": nms, "mmcv/ops/__init__.py": "from .nms import nms, nms_match"})
    from mmcv import ops

    assert ops.nms is mmcv.nms
    with pytest.raises(NotImplementedError, match="does not offer 'nms_match'"):
        ops.nms_match()
    scores, labels = torch.tensor([0.1, 0.9, 0.5]), torch.tensor([0, 0, 1])
    _, keep = ops.batched_nms(torch.ones(3, 4), scores, labels, {"type": "first_only"})
    assert keep.tolist() == [2, 0]


def test_a_name_that_is_not_offered(checkout):
    checkout({"mmcv/__init__.py": ""})
    with pytest.raises(ImportError, match="does not offer 'SubMConv3d'"):
        from mmcv.ops import SubMConv3d  # noqa: F401
