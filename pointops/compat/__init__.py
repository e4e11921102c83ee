"""Drop-in replacements for the kernels that pointops succeeds, one module for each."""
