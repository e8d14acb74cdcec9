"""A kernel, and a launch of it."""

import math
import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.steps import Dim3
from pytest_gpuperf.model.targets import CUDA, TRITON
from pytest_gpuperf.settings import parse_defines
from pytest_gpuperf.workload.arrays import ShapeLike, whole_numbers
from pytest_gpuperf.workload.foreign import HostCopies, is_from
from pytest_gpuperf.workload.nesting import is_nested, map_leaves, snapshot
from pytest_gpuperf.workload.source import Source, is_code, of_cupy
from pytest_gpuperf.workload.triton_call import GridFunction, TritonCall, jit_function_of
from pytest_gpuperf.workload.views import View

# What is described at import time fails during collection, where pytest shows frames unless told not to.
__tracebackhide__ = True

StrPath = str | os.PathLike[str]

# The same on every architecture that CUDA 12 and 13 compile for.
MAX_BLOCK_THREADS = 1024
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)
_OPEN = (0, 0, 0)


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


def _dim3(value: object, what: str, limits: Dim3) -> Dim3:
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


def grid_of(value: object) -> Dim3:
    return _dim3(value, "grid", _MAX_GRID)


def _symbols(given: object) -> dict[str, object]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(f"`symbols` must be a dict from variables' names to values, not {given!r:.80}")
    return dict(snapshot(given))


class Kernel:
    """The kernel `name` in a `.cu`, `.ptx` or `.cubin` file, a string of CUDA source or a `cupy.RawModule`.

    A `cupy.RawKernel` or a Triton function needs no name. Relative paths start from the file that makes the `Kernel`.
    Nothing is read until a test uses it.
    """

    def __init__(
        self,
        path: StrPath | Any,
        name: str | None = None,
        *,
        defines: Mapping[str, object] | Iterable[str] | None = None,
        include_dirs: StrPath | Iterable[StrPath] | None = None,
        options: str | Iterable[str] | None = None,
    ) -> None:
        # Not the frame's file name: cached bytecode keeps the old one when a checkout is moved.
        caller = Path(sys._getframe(1).f_globals.get("__file__") or "<stdin>").absolute()
        here = caller.parent
        source = Source(
            caller,
            defines_of(defines or ()),
            tuple(here / folder for folder in _strings(include_dirs or (), "include_dirs")),
            tuple(_split_options(options) if isinstance(options, str) else _strings(options or (), "options")),
            here,
        )
        self.triton_function: Any = None  # with its decorators
        self._is_cooperative = False
        if is_from(path, "triton"):
            if name or defines or include_dirs or options:
                raise InputError("a Triton function is all that Kernel takes: its constants and options go in the call")
            self.triton_function, name = path, jit_function_of(path).__name__
        elif is_from(path, "cupy") and hasattr(path, "enable_cooperative_groups"):
            source, name = of_cupy(path, source), name or getattr(path, "name", None)
            self._is_cooperative = bool(path.enable_cooperative_groups)
        elif isinstance(path, str) and is_code(path):
            source = source.with_text(path)
        elif isinstance(path, str | os.PathLike):
            source = replace(source, path=here / path)
        else:
            raise InputError(
                "a kernel's path must be a string or a Path, or else CUDA source, a cupy.RawKernel or RawModule, "
                f"or a function under @triton.jit, not {path!r}"
            )
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"a kernel's name must be a C++ name such as 'ops::scale<float>', not {name!r}")
        self.name, self.source = name.strip(), source

    def __call__(
        self,
        grid: ShapeLike | GridFunction,
        block: ShapeLike | Sequence[object] | None = None,
        args: Iterable[object] | None = None,
        shared_mem: int = 0,
        *,
        constants: Mapping[str, object] | None = None,
        **options: object,
    ) -> "Launch":
        """Describe a launch. Nothing runs until it is given to the `gpuperf` fixture.

        With `cooperative=True`, all its blocks run at once, so they may wait for each other.
        `cluster=` is the size of a thread block cluster, in blocks.
        `symbols=` gives values to `__constant__` and `__device__` variables, by name.
        A Triton kernel takes `(grid, args, constants=, num_warps=, ...)`, as its compiler chooses block and shared_mem.
        """
        if self.triton_function is not None:
            if shared_mem or (block is not None and args is not None):
                raise InputError(
                    f"Triton chooses the block and shared_mem of {self.name}: "
                    "call it as in kernel(grid, args=(x, y, n), constants={'BLOCK': 1024}, num_warps=4)"
                )
            given = next((each for each in (args, block) if each is not None), ())
            return self._triton_launch(grid, given, constants or {}, options)
        cooperative = options.pop("cooperative", self._is_cooperative)
        if not isinstance(cooperative, bool):
            raise InputError(f"`cooperative` must be True or False, not {cooperative!r}")
        cluster = options.pop("cluster", None)
        symbols = _symbols(options.pop("symbols", None))
        if constants is not None or options:
            raise InputError(
                f"{self.name} takes no `{next(iter(options), 'constants')}`, as it is not a Triton kernel: call it "
                "as in kernel(grid, block, args, shared_mem=0, cooperative=False, cluster=None, symbols=None)"
            )
        arguments, shared = self._arguments(args), whole_numbers(shared_mem, "shared_mem")
        if len(shared) != 1 or shared[0] < 0:
            raise InputError(f"shared_mem must be a number of bytes, not {shared_mem!r}")
        return Launch(
            self,
            grid_of(grid),
            _dim3(block, "block", _MAX_BLOCK),
            arguments,
            shared[0],
            cooperative=cooperative,
            cluster=None if cluster is None else _dim3(cluster, "cluster", _MAX_GRID),
            symbols=symbols,
        )

    def _arguments(self, args: object) -> tuple[object, ...]:
        if not isinstance(args, tuple | list):
            raise InputError(f"the arguments of {self.name} must be a tuple, not {type(args).__name__}")
        return tuple(snapshot(args))

    def _triton_launch(
        self, grid: ShapeLike | GridFunction, args: object, constants: object, options: Mapping[str, object]
    ) -> "Launch":
        if not isinstance(constants, Mapping) or not all(isinstance(name, str) for name in constants):
            raise InputError(f"`constants` must be a dict from parameters' names to values, not {constants!r}")
        if twice := constants.keys() & options.keys():
            raise InputError(f"`{min(twice)}` of {self.name} is given both in `constants` and as a keyword")
        call = TritonCall({**constants, **options}, grid if callable(grid) else None)
        return Launch(self, _OPEN if callable(grid) else grid_of(grid), _OPEN, self._arguments(args), 0, call)

    def __repr__(self) -> str:
        if self.triton_function is not None:
            return f"Kernel({self.name})"
        return f"Kernel({str(self.source.path)!r}, {self.name!r})"


@dataclass(frozen=True, eq=False)
class Launch:
    """What calling a `Kernel` returns. Sizes that are known only once Triton has compiled it are 0."""

    kernel: Kernel
    grid: Dim3
    block: Dim3
    args: tuple[object, ...]
    shared_mem: int
    triton: TritonCall | None = None
    cooperative: bool = False
    in_graph: bool = False
    cluster: Dim3 | None = None
    symbols: Mapping[str, object] = field(default_factory=dict)

    @property
    def language(self) -> str:
        return TRITON if self.triton else CUDA

    @property
    def needs_layouts(self) -> bool:
        """Whether its values can be packed only once the compiler has told how their types are laid out."""
        return bool(self.symbols) or any(map(is_nested, self.args))

    def choosing(self, chosen: Mapping[str, object]) -> "Launch":
        """With these of Triton's settings. A launch of CUDA has none."""
        return replace(self, triton=replace(self.triton, chosen=chosen)) if self.triton else self

    def on_host(self, copies: HostCopies) -> "Launch":
        """With NumPy arrays for other libraries'."""

        def hosted(value: object) -> object:
            return value.on_host(copies) if isinstance(value, View) else copies.of(value)

        triton = self.triton and replace(self.triton, keywords=map_leaves(hosted, self.triton.keywords))
        return replace(
            self, args=map_leaves(hosted, self.args), symbols=map_leaves(hosted, self.symbols), triton=triton
        )


def launch_list(given: object, what: str) -> list[Launch]:
    launches: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not launches:
        raise InputError(f"{what} is an empty list: give at least one launch")
    for launch in launches:
        if isinstance(launch, list | tuple):
            raise InputError(f"{what} has a list inside a list: unpack it, as in [first, *others]")
        if not isinstance(launch, Launch):
            advice = ": call it, as in kernel(grid, block, args)" if isinstance(launch, Kernel) else ""
            raise InputError(f"{what} must be a launch or a list of them, not a {type(launch).__name__}{advice}")
    return launches
