"""Plain CUDA kernels, and a launch of each, on which the compiler's cost model is calibrated."""
