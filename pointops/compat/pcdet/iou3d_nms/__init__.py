"""The overlap of rotated boxes, and non-maximum suppression."""
