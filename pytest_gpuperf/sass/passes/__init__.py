"""Rewrites of lifted code. None changes a rounding or the order of any arithmetic.

This module imports nothing, so that `facts` can be used without xDSL. `pipeline` has the passes in their order.
"""
