"""Pointcept's functions as attributes of `pointops`, where they are easily taken for its own."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from pointops.compat import pointcept

# The op that someone who is not porting Pointcept is likely to mean.
_OWN_OPS = {
    "ball_query": "radius_neighbors",
    "ball_query_and_group": "radius_neighbors",
    "farthest_point_sampling": "farthest_points",
    "grouping": "group",
    "grouping2": "group",
    "interpolation": "interpolate",
    "interpolation2": "interpolate",
    "knn_query": "knn",
    "knn_query_and_group": "knn",
    "offset2batch": "cloud_indices",
    "query_and_group": "knn",
    "random_ball_query": "radius_neighbors",
}


@cache
def served(name: str) -> Callable[..., Any]:
    """The function `name`. If it refuses its arguments, it names the op that may be meant."""
    function: Callable[..., Any] = getattr(pointcept, name)
    if name not in _OWN_OPS:
        return function

    @wraps(function)
    def explained(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError) as error:
            parameters = ", ".join(inspect.signature(function).parameters)
            error.args = (
                f"{error}. pointops.{name}({parameters}) is there for Pointcept's code; "
                f"other code should call pointops.{_OWN_OPS[name]}",
            )
            raise

    explained.__module__ = "pointops"  # Where pickle will look for it.
    return explained
