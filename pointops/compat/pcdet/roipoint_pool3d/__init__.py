"""PointRCNN's pooling."""
