"""The public ops, one file or folder for each family in `csrc/ops/`."""
