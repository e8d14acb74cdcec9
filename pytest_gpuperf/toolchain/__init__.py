"""Compilers, PTX, cubins and the compile cache."""
