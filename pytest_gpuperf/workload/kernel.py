"""A kernel in a file, and a launch of it."""

import math
import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.settings import parse_defines
from pytest_gpuperf.workload.arrays import ShapeLike, whole_numbers

# What is described at import time fails during collection, where pytest shows frames unless told not to.
__tracebackhide__ = True

Dim3 = tuple[int, int, int]
StrPath = str | os.PathLike[str]

# The same on every architecture that CUDA 12 and 13 compile for.
MAX_BLOCK_THREADS = 1024
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True)
class Source:
    """A file and how to compile it. Kernels with equal sources share a module, and so its variables."""

    path: Path
    defines: tuple[str, ...]  # NAME or NAME=VALUE
    include_dirs: tuple[Path, ...]
    options: tuple[str, ...]
    options_dir: Path  # what relative paths in `options` start from


def defines_of(defines: Mapping[str, object] | Iterable[str]) -> tuple[str, ...]:
    if not isinstance(defines, Mapping):
        return parse_defines(_strings(defines, "defines"))
    return parse_defines(
        f"{name}" if value is None else f"{name}={int(value) if isinstance(value, bool) else value}"
        for name, value in defines.items()
    )


def _strings(values: object, what: str) -> list[str]:
    items = [values] if isinstance(values, str | os.PathLike) or not isinstance(values, Iterable) else values
    try:
        return [os.fsdecode(item) for item in items]  # type: ignore[arg-type]
    except TypeError:
        raise InputError(f"`{what}` must be a list of strings, not {values!r}") from None


def _split_options(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot read the options {text!r}: {error}") from None


def _dim3(value: ShapeLike, what: str, limits: Dim3) -> Dim3:
    sizes = whole_numbers(value, f"the {what}")
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
        raise InputError(f"the {what} must be one to three positive sizes, not {sizes}")
    x, y, z = (*sizes, 1, 1)[:3]
    if what == "block" and math.prod(sizes) > MAX_BLOCK_THREADS:
        raise InputError(
            f"the block {sizes} is too large: it has {math.prod(sizes)} threads, "
            f"and CUDA allows at most {MAX_BLOCK_THREADS}"
        )
    if x > limits[0] or y > limits[1] or z > limits[2]:
        raise InputError(f"the {what} {sizes} is too large: CUDA allows at most {limits}")
    return x, y, z


class Kernel:
    """The kernel `name` in a `.cu`, `.ptx` or `.cubin` file.

    Relative paths start from the file that makes the `Kernel`. Nothing is read until a test uses it.
    """

    def __init__(
        self,
        path: StrPath,
        name: str,
        *,
        defines: Mapping[str, object] | Iterable[str] | None = None,
        include_dirs: StrPath | Iterable[StrPath] | None = None,
        options: str | Iterable[str] | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a kernel's path must be a string or a Path, not {path!r}")
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"a kernel's name must be a C++ name such as 'ops::scale<float>', not {name!r}")
        # Not the frame's file name: cached bytecode keeps the old one when a checkout is moved.
        caller = sys._getframe(1).f_globals.get("__file__")
        here = Path(caller).absolute().parent if caller else Path.cwd()
        self.name = name.strip()
        self.source = Source(
            here / path,
            defines_of(defines or ()),
            tuple(here / folder for folder in _strings(include_dirs or (), "include_dirs")),
            tuple(_split_options(options) if isinstance(options, str) else _strings(options or (), "options")),
            here,
        )

    def __call__(self, grid: ShapeLike, block: ShapeLike, args: Iterable[object], shared_mem: int = 0) -> "Launch":
        """Describe a launch. Nothing runs until it is given to the `gpuperf` fixture."""
        if not isinstance(args, tuple | list):
            raise InputError(f"the arguments of {self.name} must be a tuple, not {type(args).__name__}")
        shared = whole_numbers(shared_mem, "shared_mem")
        if len(shared) != 1 or shared[0] < 0:
            raise InputError(f"shared_mem must be a number of bytes, not {shared_mem!r}")
        return Launch(self, _dim3(grid, "grid", _MAX_GRID), _dim3(block, "block", _MAX_BLOCK), tuple(args), shared[0])

    def __repr__(self) -> str:
        return f"Kernel({str(self.source.path)!r}, {self.name!r})"


@dataclass(frozen=True, eq=False)
class Launch:
    """What calling a `Kernel` returns."""

    kernel: Kernel
    grid: Dim3
    block: Dim3
    args: tuple[object, ...]
    shared_mem: int


def launch_list(given: object, what: str) -> list[Launch]:
    launches: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not launches:
        raise InputError(f"{what} is an empty list: give at least one launch")
    for launch in launches:
        if not isinstance(launch, Launch):
            advice = ": call it, as in kernel(grid, block, args)" if isinstance(launch, Kernel) else ""
            raise InputError(f"{what} must be a launch or a list of them, not a {type(launch).__name__}{advice}")
    return launches
