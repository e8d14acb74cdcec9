"""What built a program, as baselines store it: `13.0.88` for CUDA, `Triton 3.6.0`, or several joined by ` + `."""

import re
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata

from pytest_gpuperf.errors import CompilerMissingError
from pytest_gpuperf.toolchain.nvcc import find_nvcc, pin_command

_JOINT, _TRITON = " + ", "Triton "


def triton_toolkit(version: str) -> str:
    return _TRITON + version


def own_toolkit(cubin: bytes) -> str | None:
    """Of a user's pipeline: only the ptxas that ended it signs its work."""
    found = re.search(rb"Cuda compilation tools, release [\d.]+, V(\d+\.\d+\.\d+)", cubin)
    return f"ptxas {found[1].decode()}" if found else None


def joined(toolkits: Iterable[str | None]) -> str | None:
    return _JOINT.join(sorted(set(filter(None, toolkits)))) or None


def parts_of(toolkit: str | None) -> dict[str, str]:
    """The version of each, by its name."""
    pairs = (part.rpartition(" ") for part in (toolkit or "").split(_JOINT) if part)
    return {name or "CUDA": version for name, _, version in pairs}


def installed_triton() -> str | None:
    try:
        return metadata.version("triton").partition("+")[0]
    except metadata.PackageNotFoundError:
        return None


def installed_toolkits(nvcc: str | None) -> dict[str, str]:
    """As `parts_of` gives them."""
    versions = {}
    with suppress(CompilerMissingError):
        versions["CUDA"] = find_nvcc(nvcc).version
    if version := installed_triton():
        versions[_TRITON.strip()] = version
    return versions


def spelled_toolkit(toolkit: str | None) -> str:
    return " and ".join(f"{name} {version}" for name, version in parts_of(toolkit).items()) or "no known toolkit"


def pin(name: str, version: str) -> str | None:
    """The command that installs it."""
    if name == _TRITON.strip():
        return f'pip install "triton=={version}"'
    return pin_command(version) if name == "CUDA" else None
