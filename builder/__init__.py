"""Builds the compiled code of pointops. docs/install.md lists the variables that steer it.

It never imports PyTorch, so it can build for several versions at once, and for one that has only
been unpacked.
"""
