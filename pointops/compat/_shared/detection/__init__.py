"""What the adapters for OpenPCDet and mmcv share."""
