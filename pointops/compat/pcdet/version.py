"""Stands in for the file that OpenPCDet's setup.py writes, which an unbuilt checkout lacks."""

__all__ = ["__version__"]

__version__ = "0.6.0"
