"""Reductions and softmaxes over groups of rows."""
