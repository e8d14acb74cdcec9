"""Machine code goes up into MLIR, and comes down through LLVM as PTX or as code for this processor.

Importing this module is cheap, and works without xDSL and llvmlite. Its siblings need them.
"""

import hashlib
from functools import cache
from importlib import metadata, util
from pathlib import Path

from pytest_gpuperf.errors import LiftError
from pytest_gpuperf.toolchain.extras import fitting_extra
from pytest_gpuperf.toolchain.tools import NVDISASM

LIBRARIES = ("xdsl", "llvmlite")


def require_lifter() -> None:
    """Raises LiftError with what to install."""
    if missing := [name for name in LIBRARIES if util.find_spec(name) is None]:
        raise LiftError(f'lifting needs {" and ".join(missing)}: pip install "{fitting_extra()}"')
    if NVDISASM.find() is None:
        raise LiftError(NVDISASM.missing)


@cache
def lifter_identity(*others: Path) -> str:
    """Changes with anything that could change the output of the lifter, and of the code in `others`."""
    folders = Path(__file__).parent, *others
    sources = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".ll"))
    versions = " ".join(map(metadata.version, LIBRARIES))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources) + versions.encode()).hexdigest()
