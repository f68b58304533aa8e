"""One tick of one rover, as kernels for the CPU and the GPU alike."""
