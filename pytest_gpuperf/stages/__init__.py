"""The steps that the gate takes a test through."""
