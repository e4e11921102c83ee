"""PointNet++, for padded and for stacked batches."""
