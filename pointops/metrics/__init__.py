"""The scores that point-cloud papers report, one for each pair of clouds."""

from pointops.metrics._pairs import FScore, cd_l1, cd_l2, density_aware_chamfer, fscore, hausdorff

__all__ = ["FScore", "cd_l1", "cd_l2", "density_aware_chamfer", "fscore", "hausdorff"]
