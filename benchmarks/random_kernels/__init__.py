"""Seeded random kernels over the operations that the lifter covers. `agreement.py` runs them."""
