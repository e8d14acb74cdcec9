"""Runs lifted machine code on this processor, to check numerics with no GPU. It never measures a time."""
