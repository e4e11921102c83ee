"""PointRCNN's compiled modules for boxes, which lie in KITTI's camera frame."""
