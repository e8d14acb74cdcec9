"""Compiles Triton kernels ahead of time, with no GPU. The only code that imports Triton."""
