"""Saves a program and pickles as a user would, for later versions to load.

In `tests/`, `python -m support.saved_programs FOLDER` writes them with whichever pointops it finds.
"""

import importlib
import io
import pickle
import pkgutil
import sys
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

import pointops
from pointops import metrics
from pointops.compat import msn, pointflow, pointnet2
from support.saved_modules import MODULES, VOXELS


class EveryOp(torch.nn.Module):
    """Returns the results of each call under its name."""

    def forward(self, inputs):
        results = {}
        for family in (searches, losses, detection, flow):
            results |= family(**inputs)
        return {name: tuple(tree_leaves(values)) for name, values in results.items()}


def searches(x, y, lengths, offsets, features, **_):
    packed = x.flatten(0, 1)
    nearest = pointops.knn(x, y, 3, y_lengths=lengths)
    return {
        "nearest_neighbor": pointops.nearest_neighbor(x, y, x_lengths=lengths, norm=1),
        "knn": nearest,
        "packed knn": pointops.knn(packed, packed, 3, x_offsets=offsets, y_offsets=offsets),
        "NeighborIndex": pointops.knn(x, pointops.NeighborIndex(y, lengths=lengths), 2),
        "radius_neighbors": pointops.radius_neighbors(x, y, 0.5, 4, order="index"),
        "farthest_points": pointops.farthest_points(x.detach(), 5, start=1, return_dist=True),
        "packed farthest_points": pointops.farthest_points(packed, [2, 4], offsets=offsets),
        "group": pointops.group(features, nearest.idx),
        "interpolate": pointops.interpolate(features, nearest.idx, nearest.dist),
    }


def losses(x, y, lengths, offsets, weights, **_):
    """Of a certified solver, only what any right answer shares."""
    packed = {"x": x.flatten(0, 1), "y": y.flatten(0, 1), "x_offsets": offsets}
    matched = pointops.certified_match(x, y, lengths=lengths, tolerance=1e-6)
    moved = pointops.certified_transport(x, y[:, :9], x_weights=weights, tolerance=1e-6)
    return {
        "chamfer_neighbors": pointops.chamfer_neighbors(x, y, y_lengths=lengths),
        "chamfer_distance": pointops.chamfer_distance(x, y, x_lengths=lengths, squared=False),
        "cd_l1": metrics.cd_l1(x, y),
        "cd_l2": metrics.cd_l2(x, y, y_lengths=lengths),
        "hausdorff": metrics.hausdorff(**packed, y_offsets=offsets),
        "fscore": metrics.fscore(x, y, 0.3),
        "density_aware_chamfer": metrics.density_aware_chamfer(x, y, 10.0),
        "match_cost": pointops.match_cost(x, y, pointops.approx_match(x, y)),
        "approx_emd": pointops.approx_emd(x, y, y_lengths=lengths),
        "pointflow.match_cost": pointflow.match_cost(x, y),
        "msn.emdFunction": msn.emdFunction.apply(x, y, 0.005, 50),
        "certified_emd": pointops.certified_emd(x, y, tolerance=1e-6),
        "certified_match": (matched.cost, matched.assignment, matched.converged),
        "certified_transport": (moved.cost, moved.converged),
    }


def detection(x, y, features, boxes, scores, batch_indices, cells, **_):
    regions = boxes.detach(), batch_indices
    mask = pointops.roi_mask(x, *regions)
    upright = torch.cat([boxes[:, 3:6] / 2, boxes[:, 6:] * 0, boxes[:, :3]], 1)
    grid = pointops.VoxelGrid(cells, (1, 4, 4, 4))
    query = {"max_range": (1, 1, 2), "radius": 0.5, "nsample": 4}
    return {
        "box_iou": pointops.box_iou(boxes[:2], boxes[2:]),
        "nms": pointops.nms(boxes.detach(), scores, 0.4, labels=batch_indices, max_keep=4),
        "roi_mask": mask,
        "pointnet2.roi_mask": pointnet2.roi_mask(upright, batch_indices, x),
        "points_in_boxes": pointops.points_in_boxes(x, boxes.expand(2, -1, -1)),
        "roi_avg_pool": pointops.roi_avg_pool(features, mask, batch_indices),
        "roi_pool": pointops.roi_pool(x.detach(), features, *regions, reduce="max"),
        "roi_grid_pool": pointops.roi_grid_pool(x.detach(), features, *regions, 2),
        "roi_points": pointops.roi_points(x, *regions, 3),
        "voxel_query": pointops.voxel_query(x[0], grid, y[0], cells, **query),
        "voxelize": pointops.voxelize(x[0], *VOXELS, max_points=2)[:4],
    }


def flow(fmap, coords, **_):
    volume = torch.einsum("nchw,ncyx->nhwyx", fmap, fmap)
    options = {"radius": 1, "num_levels": 2}
    return {
        "corr_index": pointops.corr_index(volume, coords, 1),
        "CorrPyramid": pointops.CorrPyramid(fmap, fmap, **options)(coords),
        "stored volume": pointops.CorrPyramid(fmap, fmap, **options, store_volume=True)(coords),
        "StereoPyramid": pointops.StereoPyramid(fmap, fmap, **options)(coords[:, :1]),
    }


def example_inputs():
    """In float64, so that rounding does not tell versions or devices apart."""
    torch.manual_seed(0)
    floats = {
        "x": torch.rand(2, 12, 3),
        "y": torch.rand(2, 12, 3),
        "weights": torch.rand(2, 12) + 0.5,
        "features": torch.randn(2, 12, 2),
        "boxes": torch.rand(5, 7) * 0.4 + torch.tensor([0.3, 0.3, 0.3, 0.5, 0.5, 0.5, 0]),
        "scores": torch.rand(5),
        "fmap": torch.randn(1, 2, 4, 4),
        "coords": torch.rand(1, 2, 4, 4) * 3,
    }
    return {name: value.double() for name, value in floats.items()} | {
        "lengths": torch.tensor([12, 7]),
        "offsets": torch.tensor([0, 9, 24]),
        "batch_indices": torch.tensor([1, 0, 1, 1, 0]),
        "cells": torch.nn.functional.pad(torch.randint(4, (12, 3)), (1, 0)),
    }


def with_gradients(results, leaves):
    """`results`, and the gradients of their sum of squares. Those that are zero are left out."""
    results = [value for value in tree_leaves(results) if value is not None]
    found = {f"result {number}": value for number, value in enumerate(results)}
    if terms := [value.square().sum() for value in results if value.requires_grad]:
        sources = list(leaves.values())
        grads = torch.autograd.grad(sum(terms), sources, retain_graph=True, allow_unused=True)
        found |= {
            f"gradient of {name}": grad
            for name, grad in zip(leaves, grads, strict=True)
            if grad is not None and grad.any()
        }
    return {name: value.detach().cpu() for name, value in found.items()}


def as_leaves(inputs, device):
    return {
        name: value.to(device).detach().requires_grad_(value.is_floating_point())
        for name, value in inputs.items()
    }


def run_program(program, inputs, device="cpu"):
    inputs = as_leaves(inputs, device)
    leaves = {name: value for name, value in inputs.items() if value.requires_grad}
    return {name: with_gradients(values, leaves) for name, values in program(inputs).items()}


def run_module(name, module, inputs, device="cpu"):
    """A step of evaluation, one of training, and the running statistics after it."""
    inputs = as_leaves(inputs, device)
    leaves = {name: value for name, value in inputs.items() if value.requires_grad}
    leaves |= dict(module.to(device).named_parameters())
    call = MODULES[name][1]
    return {
        "eval": with_gradients(call(module.eval(), **inputs), leaves),
        "train": with_gradients(call(module.train(), **inputs), leaves),
        "buffers": {name: value.to("cpu", copy=True) for name, value in module.named_buffers()},
    }


def record_module(name, inputs):
    module = MODULES[name][0]().double()
    for value in module.state_dict().values():
        if value.is_floating_point() and value.dim() == 1:  # The norms start as the identity.
            value.uniform_(0.5, 1.5)
    file = io.BytesIO()
    torch.save(module, file)
    return {
        "pickle": file.getvalue(),
        "state_dict": {key: value.clone() for key, value in module.state_dict().items()},
        "outputs": run_module(name, module, inputs),
    }


def caches(y, cells, fmap, **_):
    fmap = fmap.detach().requires_grad_()
    return [
        pointops.NeighborIndex(y),
        pointops.VoxelGrid(cells, (1, 4, 4, 4)),
        pointops.CorrPyramid(fmap, fmap, radius=1, num_levels=2),
        pointops.StereoPyramid(fmap, fmap, radius=1, num_levels=2),
    ]


def public_modules():
    """Every module of the package that has no leading underscore in its path."""
    found = [pointops]
    for package in found:
        for child in pkgutil.iter_modules(getattr(package, "__path__", [])):
            if not child.name.startswith("_"):
                found.append(importlib.import_module(f"{package.__name__}.{child.name}"))
    return found


def exports(modules):
    return {
        f"{module.__name__}:{name}": getattr(module, name)
        for module in modules
        for name in getattr(module, "__all__", [])
        if callable(getattr(module, name)) and not name.startswith("_")
    }


def redirected_modules():
    """The runner hands out the functions of some private modules too."""
    from pointops.compat._redirects import ROWS

    return [importlib.import_module(name) for name in sorted({row.adapter for row in ROWS})]


def forward_schemas():
    names = sorted(torch._C._dispatch_get_all_op_names())
    names = [name.split("::")[1] for name in names if name.startswith("pointops::")]
    names = [name for name in names if "." not in name and not name.endswith("backward")]
    return [str(getattr(torch.ops.pointops, name).default._schema) for name in names]


def save(folder):
    inputs = example_inputs()
    program = torch.export.export(EveryOp(), (inputs,))
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # It holds the paths of the machine.
    torch.export.save(program, folder / "program.pt2")
    names = exports(public_modules() + redirected_modules())
    saved = {
        "inputs": inputs,
        "outputs": run_program(EveryOp(), inputs),
        "schemas": forward_schemas(),
        "names": {name: pickle.dumps(value) for name, value in names.items()},
        "modules": {name: record_module(name, inputs) for name in MODULES},
        "caches": pickle.dumps(caches(**inputs)),
    }
    torch.save(saved, folder / "record.pt")


if __name__ == "__main__":
    save(Path(sys.argv[1]))
