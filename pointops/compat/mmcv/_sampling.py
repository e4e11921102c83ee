"""mmcv's farthest-point sampling, in space and among features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.checks import check_choice
from pointops.compat._shared.detection.sampling import farthest_sample
from pointops.compat._shared.detection.tensors import at_least_float32


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """int32 (B, num_points) from `points_xyz` (B, N, 3). Point 0 repeats once all are taken."""
    check_shape("points_xyz", points_xyz, "B, N, 3")
    return farthest_sample(points_xyz, num_points)


class PointsSampler(nn.Module):
    """3DSSD's sampling (Yang et al., 2020): each mode takes `num_point` from its range of points.

    "D-FPS" measures distances in space, "F-FPS" in space and features together, and "FS" takes
    both samples, features first. A range starts where the last ended, and -1 ends at the end.
    """

    def __init__(
        self,
        num_point: Sequence[int],
        fps_mod_list: Sequence[str] = ("D-FPS",),
        fps_sample_range_list: Sequence[int] = (-1,),
    ) -> None:
        super().__init__()
        lengths = [len(num_point), len(fps_mod_list), len(fps_sample_range_list)]
        if len(set(lengths)) > 1:
            raise ValueError(f"the three lists must have one length, got {lengths}")
        for mode in fps_mod_list:
            check_choice("each of fps_mod_list", mode, "D-FPS", "F-FPS", "FS")
        self.num_point, self.fps_mod_list = num_point, fps_mod_list
        self.fps_sample_range_list = fps_sample_range_list

    def forward(self, points_xyz: Tensor, features: Tensor | None) -> Tensor:
        """int32 indices (B, S) for `points_xyz` (B, N, 3) and `features` (B, C, N)."""
        check_shape("points_xyz", points_xyz, "B, N, 3")
        batch, size, _ = points_xyz.shape
        samples, start = [], 0
        for count, mode, end in zip(
            self.num_point, self.fps_mod_list, self.fps_sample_range_list, strict=True
        ):
            if end >= size:
                raise ValueError(f"fps_sample_range_list must stay below {size}, got {end}")
            span = slice(start, None if end == -1 else end)
            xyz = at_least_float32(points_xyz[:, span])
            if mode != "D-FPS":
                if features is None:
                    raise TypeError(f"features must be a tensor for {mode}, got None")
                check_shape("features", features, f"{batch}, C, {size}")
                joint = torch.cat([xyz, features[:, :, span].mT], 2)
                samples.append(farthest_sample(joint, count) + start)
            if mode != "F-FPS":
                samples.append(farthest_sample(xyz, count) + start)
            start = end
        return torch.cat(samples, 1)
