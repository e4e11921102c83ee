"""Imports of `pcdet.ops` and `mmcv.ops` give the adapters, whatever of the originals is there."""

from importlib import import_module

import pytest
import torch

from pointops.compat import install, mmcv, pcdet
from pointops.compat._redirects.tables.detection import ROWS


@pytest.fixture(autouse=True)
def _installed(checkout):
    install()


def test_each_name_of_mmcvs_is_served_in_its_own_file_too(checkout):
    checkout.write({"mmcv/__init__.py": ""})
    in_files = [name for row in ROWS if row.module.startswith("mmcv.ops.") for name in row.names]
    assert sorted(in_files) == sorted(mmcv.__all__)
    assert import_module("mmcv.ops").nms is mmcv.nms


def test_an_unbuilt_openpcdet_with_edits(checkout):
    stack = "pcdet/ops/pointnet2/pointnet2_stack"
    edited_iou = """
from . import iou3d_nms_cuda
def boxes_iou_bev(a, b):
    out = a.new_zeros(len(a), len(b))
    iou3d_nms_cuda.boxes_iou_bev_gpu(a, b, out)
    return out / 2
"""
    checkout.publish({f"{stack}/voxel_query_utils.py": "from . import pointnet2_stack_cuda"})
    checkout.write(
        {
            "pcdet/__init__.py": "from .version import __version__",
            "pcdet/ops/iou3d_nms/iou3d_nms_utils.py": edited_iou,
            f"{stack}/voxel_pool_modules.py": "from . import voxel_query_utils\nforked = True",
        }
    )
    from pcdet.ops.bev_pool import bev_pool
    from pcdet.ops.iou3d_nms import iou3d_nms_utils
    from pcdet.ops.pointnet2.pointnet2_stack import voxel_pool_modules

    assert import_module("pcdet").__version__ == "0.6.0"
    assert callable(bev_pool)
    assert iou3d_nms_utils.boxes_iou_bev(torch.ones(1, 7), torch.ones(1, 7)) == 0.5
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
    files = {"mmcv/ops/nms.py": nms, "mmcv/ops/__init__.py": "from .nms import nms, nms_match"}
    checkout.publish(files | {"mmcv/__init__.py": ""})
    from mmcv import ops

    assert ops.nms is mmcv.nms
    with pytest.raises(NotImplementedError, match="does not offer 'nms_match'"):
        ops.nms_match()
    scores, labels = torch.tensor([0.1, 0.9, 0.5]), torch.tensor([0, 0, 1])
    _, keep = ops.batched_nms(torch.ones(3, 4), scores, labels, {"type": "first_only"})
    assert keep.tolist() == [2, 0]


def test_a_name_that_is_not_offered(checkout):
    checkout.write({"mmcv/__init__.py": ""})
    with pytest.raises(ImportError, match="does not offer 'SubMConv3d'"):
        from mmcv.ops import SubMConv3d  # noqa: F401
