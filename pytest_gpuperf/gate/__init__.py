"""Takes one call of the fixture through five stages. `run.py` is the place to start reading."""
