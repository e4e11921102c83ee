"""Ops on sparse voxel grids."""
