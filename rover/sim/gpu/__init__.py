"""The same kernels on a GPU."""
