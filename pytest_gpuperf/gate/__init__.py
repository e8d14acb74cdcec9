"""Takes one call of the fixture through its stages. `run.py` is the place to start reading."""
