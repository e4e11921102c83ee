"""The release of `pointnet2_ops` that the adapters follow. Projects' copies of it import this."""

__all__ = ["__version__"]

__version__ = "3.0.0"
