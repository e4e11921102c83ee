"""Redirects for 3D detectors."""

from .rows import Redirect

ROWS: list[Redirect] = []
