"""Processes, cores, files, flags and CUDA graphs. Nothing here is about rovers."""
