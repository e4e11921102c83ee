"""PointNet++ for clouds of one size, as PointRCNN uses it."""
