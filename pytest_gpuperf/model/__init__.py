"""Programs and the hardware that they run on, as plain data: no compiler, no CUDA, no pytest."""
