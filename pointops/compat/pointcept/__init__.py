"""The interface of Pointcept's extension, which is also called `pointops`.

Clouds are packed, (n, 3). An `offset` (B,) holds the end of each, with no leading 0. Indices are
int32 rows of the packed tensor, and distances are not squared.
"""

from pointops._publish import publish
from pointops.compat.pointcept._features import (
    aggregation,
    attention_fusion_step,
    attention_relation_step,
    ball_query_and_group,
    grouping,
    grouping2,
    interpolation,
    interpolation2,
    knn_query_and_group,
    query_and_group,
    subtraction,
)
from pointops.compat.pointcept._queries import (
    ball_query,
    batch2offset,
    farthest_point_sampling,
    knn_query,
    offset2batch,
    random_ball_query,
)

__all__ = [
    "aggregation",
    "attention_fusion_step",
    "attention_relation_step",
    "ball_query",
    "ball_query_and_group",
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "interpolation2",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
    "query_and_group",
    "random_ball_query",
    "subtraction",
]

publish(__name__)
