"""The arrays that Python code can reach, such as a closure's tensors and a module's weights, by their names there."""

import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pytest_gpuperf.workload.foreign import is_from

Named = tuple[str, Any]

# The nearest come first. So many take a tenth of a second, and cover a model of a thousand modules.
_MOST_OBJECTS = 30_000
# A library's own globals lead to all of it.
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_WITHOUT_ARRAYS = ("_pytest", "pytest_gpuperf", "logging", "numba", "triton")
_LEAVES = (str, bytes, int, float, type(None), type, ModuleType, np.ndarray, np.generic)
# Where torch.nn.Module keeps what its users know as plain attributes.
_MODULE_DICTS = ("_parameters", "_buffers", "_modules")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _of_function(function: FunctionType) -> Iterator[Named]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not set yet
            yield name, cell.cell_contents
    positional = code.co_varnames[: code.co_argcount]
    yield from zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    if not code.co_filename.startswith(_INSTALLED):
        yield from ((name, function.__globals__[name]) for name in _names_in(code) if name in function.__globals__)


def _attributes(name: str, value: object) -> Iterator[Named]:
    for attribute, member in vars(value).items():
        members = member.items() if attribute in _MODULE_DICTS else [(attribute, member)]
        yield from ((f"{name}.{key}", each) for key, each in members)


def _members(name: str, value: Any) -> Iterator[Named]:
    if isinstance(value, FunctionType):
        yield from _of_function(value)
    elif isinstance(value, MethodType):
        yield from ((name, value.__self__), (name, value.__func__))
    elif isinstance(value, partial):
        yield from ((name, value.func), (name, value.args), *value.keywords.items())
    elif isinstance(value, dict):
        for position, (key, member) in enumerate(value.items()):
            yield f"{name}[{key if isinstance(key, str | int) else position}]", member
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{position}]", member) for position, member in enumerate(value))
    if hasattr(value, "__dict__") and not any(is_from(value, package) for package in _WITHOUT_ARRAYS):
        yield from _attributes(name, value)


def _is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") or hasattr(type(value), "__cuda_array_interface__")


def is_leaf_tensor(value: Any) -> bool:
    return is_from(value, "torch") and bool(value.is_leaf)


def _gradient(value: Any) -> Any:
    return value.grad if is_leaf_tensor(value) else None


def reachable_arrays(roots: Iterable[Named]) -> list[Named]:
    """Each once, under its shortest name. Tensors' gradients are among them."""
    arrays = []
    waiting = deque(roots)
    seen: dict[int, object] = {}  # with the object, so that its id is never reused
    while waiting and len(seen) < _MOST_OBJECTS:
        name, value = waiting.popleft()
        if issubclass(type(value), _LEAVES) or id(value) in seen:
            continue
        seen[id(value)] = value
        if _is_array(value):
            arrays.append((name, value))
            waiting.append((f"{name}.grad", _gradient(value)))
            continue
        with suppress(Exception):  # a proxy or a lazy object may refuse to be looked into
            waiting.extend(islice(_members(name, value), _MOST_OBJECTS))
    return arrays


def gradients(roots: Iterable[Named]) -> list[Named]:
    found = [(f"{name}.grad", _gradient(array)) for name, array in reachable_arrays(roots)]
    return [(name, gradient) for name, gradient in found if gradient is not None]
