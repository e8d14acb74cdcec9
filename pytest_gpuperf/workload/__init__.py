"""Launches, arrays and programs as plain data: no CUDA, no pytest."""
