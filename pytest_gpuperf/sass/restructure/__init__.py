"""Passes that lay a kernel's work over threads in another way. Each result keeps its operations, and their order.

Each module begins with the condition under which its pass is legal. `pipeline` has the passes in their order.
"""
