from pathlib import Path

DATA = Path(__file__).parent.parent / "data"
REPOSITORY = Path(__file__).parent.parent.parent
# Beside sm_90. The three generations differ the most in their machine code.
OTHER_GENERATIONS = ("sm_75", "sm_100", "sm_120")
OTHER_ARCHS = (*OTHER_GENERATIONS, "sm_80", "sm_103", "sm_121")
