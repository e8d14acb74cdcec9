"""Which of the plugin's extras fits this environment. PyTorch pins CUDA's packages, so it decides."""

import re
from importlib import metadata

_DEFAULT_MAJOR = 13
# As PyTorch's requirements name it: `nvidia-cudnn-cu12`, say.
_MAJOR_IN_A_NAME = re.compile(r"^nvidia-[\w-]+-cu(\d\d)\b")


def pytorch_cuda() -> int | None:
    """The major release that the installed PyTorch needs. Importing it would take seconds."""
    try:
        requirements = metadata.requires("torch") or ()
    except metadata.PackageNotFoundError:
        return None
    return next((int(found[1]) for found in map(_MAJOR_IN_A_NAME.match, requirements) if found), None)


def installed_cuda() -> int | None:
    """That of the extra which is installed."""
    for major in (13, 12):
        if any(metadata.distributions(name=f"cupy-cuda{major}x")):
            return major
    return None


def fitting_cuda() -> int:
    return pytorch_cuda() or installed_cuda() or _DEFAULT_MAJOR


def fitting_extra() -> str:
    return f"pytest-gpuperf[cu{fitting_cuda()}]"
