"""PointNet++ for clouds that lie end to end."""
