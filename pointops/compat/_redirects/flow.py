"""Redirects for optical flow, stereo and visual odometry."""

from .rows import Redirect

ROWS: list[Redirect] = []
