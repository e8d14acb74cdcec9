"""Kernels, launches, arrays and callables as a test describes them: no CUDA, no pytest."""
