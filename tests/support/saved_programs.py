"""Saves a program and pickles as a user would, for later versions to load.

`python tests/support/saved_programs.py FOLDER` writes them with whichever pointops it imports.
"""

import importlib
import pickle
import sys
from pathlib import Path

import torch

import pointops
from pointops import metrics
from pointops.compat import chamfer, pcdet, torchvision

TRAINED = ("x", "y", "features", "fmap", "flow")
COMPAT = ("chamfer", "droid", "emd", "pcdet", "pointnet2", "pytorch3d", "torchvision")


class EveryOp(torch.nn.Module):
    def forward(self, x, y, lengths, features, boxes, batch_indices, fmap, flow, cells):
        mask = pointops.roi_mask(x, boxes, batch_indices)
        volume = torch.einsum("nchw,ncyx->nhwyx", fmap, fmap)
        grid = pointops.VoxelGrid(cells, (1, 4, 4, 4))
        idx, count = pointops.voxel_query(
            x[0], grid, y[0], cells, max_range=(1, 1, 2), radius=0.5, nsample=4
        )
        return (
            *pointops.nearest_neighbor(x, y, x_lengths=lengths, norm=1),
            *pointops.chamfer_neighbors(x, y, y_lengths=lengths),
            pointops.chamfer_distance(x, y, x_lengths=lengths, squared=False, reduction="none"),
            metrics.hausdorff(x, y),
            pointops.match_cost(x, y, pointops.approx_match(x, y)),
            pointops.approx_emd(x, y, y_lengths=lengths),
            pointops.certified_emd(x, y, tolerance=1e-6),
            mask,
            pointops.points_in_boxes(x, boxes.expand(2, -1, -1)),
            pointops.roi_avg_pool(features, mask, batch_indices),
            pointops.roi_pool(x, features, boxes, batch_indices, reduce="max"),
            pointops.corr_index(volume, flow, 1),
            pointops.CorrPyramid(fmap, fmap, radius=1, num_levels=2)(flow),
            count,
            pointops.voxel_group(features[0], idx),
        )


def example_inputs():
    """In float64, so that rounding does not tell versions or devices apart."""
    torch.manual_seed(0)
    floats = {
        "x": torch.rand(2, 12, 3),
        "y": torch.rand(2, 12, 3),
        "features": torch.randn(2, 12, 2),
        "boxes": torch.rand(3, 7) * 0.5 + 0.4,
        "fmap": torch.randn(1, 2, 4, 4),
        "flow": torch.rand(1, 2, 4, 4) * 3,
    }
    return {name: value.double() for name, value in floats.items()} | {
        "lengths": torch.tensor([12, 7]),
        "batch_indices": torch.tensor([1, 0, 1]),
        "cells": torch.nn.functional.pad(torch.randint(4, (12, 3)), (1, 0)),
    }


def results_and_gradients(program, inputs):
    inputs = {name: v.detach().requires_grad_(name in TRAINED) for name, v in inputs.items()}
    results = program(**inputs)
    loss = sum(result.square().sum() for result in results if result.requires_grad)
    grads = torch.autograd.grad(loss, [inputs[name] for name in TRAINED])
    return [value.detach().cpu() for value in (*results, *grads)]


def compat_modules():
    return [
        chamfer.chamfer_3DDist(),
        pcdet.VoxelQueryAndGrouping((1, 1, 1), 0.5, 4),
        torchvision.CorrBlock(num_levels=2, radius=1),
    ]


def public_names():
    names = ["pointops", "pointops.metrics", *(f"pointops.compat.{name}" for name in COMPAT)]
    for module in map(importlib.import_module, names):
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                yield f"{module.__name__}:{name}", value


def forward_schemas():
    names = sorted(torch._C._dispatch_get_all_op_names())
    names = [name.split("::")[1] for name in names if name.startswith("pointops::")]
    names = [name for name in names if "." not in name]
    ops = [getattr(torch.ops.pointops, name) for name in names if not name.endswith("backward")]
    return [str(op.default._schema) for op in ops]


def save(folder):
    inputs = example_inputs()
    program = torch.export.export(EveryOp(), (), inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of the machine.
    torch.export.save(program, folder / "program.pt2")
    saved = {
        "inputs": inputs,
        "outputs": results_and_gradients(EveryOp(), inputs),
        "schemas": forward_schemas(),
        "names": {name: pickle.dumps(value) for name, value in public_names()},
        "modules": pickle.dumps(compat_modules()),
    }
    torch.save(saved, folder / "record.pt")


if __name__ == "__main__":
    save(Path(sys.argv[1]))
