"""Batch norm, fused with what follows it."""
