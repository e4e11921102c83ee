"""IoU and NMS cases. On the CPU the IoU's peer is Shapely."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

import pointops
from benchmarks.data import Data
from benchmarks.measure import Case, with_backward
from benchmarks.scenes import detections


def with_shapely(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    import shapely

    def polygons(boxes: np.ndarray) -> np.ndarray:
        x, y, _, dx, dy, _, heading = boxes.T[..., None]
        corners = (dx * [1, -1, -1, 1] + 1j * dy * [1, 1, -1, -1]) / 2 * np.exp(1j * heading)
        return shapely.polygons(np.stack([x + corners.real, y + corners.imag], 2))

    first, second = polygons(a), polygons(b)
    rows, columns = shapely.STRtree(second).query(first)
    shared = shapely.area(shapely.intersection(first[rows], second[columns]))
    ious = np.zeros((len(a), len(b)))
    areas = shapely.area(first)[rows] + shapely.area(second)[columns]
    ious[rows, columns] = shared / (areas - shared)
    return ious


def iou_case(data: Data, rows: int, columns: int, mode: str, wall: bool, device: str) -> Case:
    size = (4, 9000) if device == "cuda" else (1, 2000)
    boxes = detections(data, *size)[0][0].to(device)
    a, b = boxes[:rows], boxes[rows : rows + columns]
    case = Case(partial(pointops.box_iou, a, b, mode=mode), wall=wall)
    if device == "cpu" and mode == "bev" and find_spec("shapely"):
        case.peers["Shapely"] = partial(with_shapely, a.numpy(), b.numpy())
    return case


def loss_case(data: Data, device: str) -> Case:
    boxes = detections(data, 4, 9000)[0].to(device)
    return Case(
        with_backward(lambda a: pointops.box_iou(a, boxes, aligned=True).mean(), boxes + 0.1)
    )


def nms_case(
    data: Data, size: tuple[int, int], threshold: float, max_keep: int | None, device: str
) -> Case:
    boxes, scores = (part.to(device) for part in detections(data, *size))
    return Case(partial(pointops.nms, boxes, scores, threshold, max_keep=max_keep), wall=True)


def scattered_case(count: int, device: str) -> Case:
    """Cars strewn over an area that grows with their number, so that NMS keeps nearly all."""
    values = torch.rand(count, 8, generator=torch.Generator().manual_seed(0))
    side = 6 * count**0.5
    boxes = values[:, :7] * torch.tensor([side, side, 1, 1, 1, 1, 6.3])
    boxes[:, 3:6] += torch.tensor([3.5, 1.5, 1])
    return Case(partial(pointops.nms, boxes.to(device), values[:, 7].to(device), 0.5), wall=True)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    side = 4096 if device == "cuda" else 1000
    yield (
        f"box_iou, BEV, {side} x {side}",
        partial(iou_case, data, side, side, "bev", False, device),
    )
    yield "box_iou, 3D, 512 x 64, wall", partial(iou_case, data, 512, 64, "3d", True, device)
    yield "box_iou and backward, 4 x 9000 aligned", partial(loss_case, data, device)
    for size, threshold, max_keep in [
        ((4, 9000), 0.8, 512),
        ((1, 4096), 0.1, None),
        ((1, 200_000), 0.7, None),
    ]:
        name = f"nms at {threshold}, keeping {max_keep or 'any'} of {size[0]} x {size[1]}, wall"
        yield name, partial(nms_case, data, size, threshold, max_keep, device)
    yield "nms at 0.5 of 300000 scattered boxes, wall", partial(scattered_case, 300_000, device)
