"""Turns what a library asked of the driver into a program. Nothing here needs a GPU.

A device reports `events`. The `recorder` ties their addresses to blocks of memory, and `assembly` gives those buffers.
"""
