"""What a Python process that the plugin starts needs from this one."""

import os
import sys
from pathlib import Path

# An audit event for each of the user's files that nvcc has read, which Python would not see.
INCLUDE_EVENT = "pytest_gpuperf.include"
# Two versions that are compared both get it, so that Triton's autotuner chooses alike for a kernel that they share.
KEEP_AUTOTUNING = "TRITON_CACHE_AUTOTUNING"


def python_path() -> str:
    """For PYTHONPATH. pytest puts the tests' folder first, where a user's `types.py` would hide the standard one."""
    library = Path(os.__file__).parent
    paths = [Path(path).absolute() for path in sys.path if path]
    return os.pathsep.join(map(str, sorted(paths, key=lambda path: path not in (library, library / "lib-dynload"))))
