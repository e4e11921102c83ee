"""The scores that point-cloud papers report: for each pair of clouds, and for whole sets."""

from pointops.metrics._jsd import jsd
from pointops.metrics._pairs import FScore, cd_l1, cd_l2, density_aware_chamfer, fscore, hausdorff
from pointops.metrics._sets import GenerativeScores, generative_scores, pairwise

__all__ = [
    "FScore",
    "GenerativeScores",
    "cd_l1",
    "cd_l2",
    "density_aware_chamfer",
    "fscore",
    "generative_scores",
    "hausdorff",
    "jsd",
    "pairwise",
]
