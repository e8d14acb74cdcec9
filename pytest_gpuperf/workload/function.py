"""A Python callable that queues GPU work, and one call of it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeGuard, get_args

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.steps import HostCall
from pytest_gpuperf.workload.arrays import ArrayArgument, Output
from pytest_gpuperf.workload.foreign import HostCopies, is_foreign, is_from, is_from_jax
from pytest_gpuperf.workload.kernel import Kernel
from pytest_gpuperf.workload.passed import as_passed, passed_on_host

__tracebackhide__ = True  # as in kernel.py

Library = Literal["cupy", "torch", "jax"]


def _signature(function: Callable[..., object], *, follow_wrapped: bool = True) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):  # as for most that are written in C
        return None


@dataclass(frozen=True, eq=False)
class Invocation:
    function: Callable[..., object]
    args: tuple[object, ...] = ()
    kwargs: Mapping[str, object] = field(default_factory=dict)
    library: Library = "cupy"  # whose arrays it is given

    def __post_init__(self) -> None:
        try:
            if signature := _signature(self.function, follow_wrapped=False):  # a decorator may supply arguments
                signature.bind(*self.args, **self.kwargs)
        except TypeError as error:
            raise InputError(
                f"{self.name} cannot be called with these arguments: {error}. Give them as in Function(f)(x, y)"
            ) from None

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)  # of a partial
        return str(getattr(function, "__name__", type(function).__name__))

    def with_each(self, convert: Callable[[Any], object]) -> "Invocation":
        kwargs = {name: convert(value) for name, value in self.kwargs.items()}
        return replace(self, args=tuple(map(convert, self.args)), kwargs=kwargs)

    def on_host(self, copies: HostCopies) -> "Invocation":
        return self.with_each(lambda value: passed_on_host(value, copies))

    def arguments(self) -> list[tuple[str, object]]:
        """With the names of their parameters, where those are known."""
        signature = _signature(self.function)
        named = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL] if signature else []
        named += [f"argument {position + 1}" for position in range(len(named), len(self.args))]
        return [*zip(named, self.args, strict=False), *self.kwargs.items()]

    def arrays(self) -> Iterator[tuple[str, ArrayArgument]]:
        for name, value in self.arguments():
            if passed := as_passed(value):
                yield name, passed.array

    @property
    def roots(self) -> list[tuple[str, object]]:
        """All that it can reach is reached from these."""
        return [*self.arguments(), (self.name, self.function)]


@dataclass(frozen=True, kw_only=True)
class LiveCall(HostCall):
    """A host call with its callable at hand, which a stored one lacks."""

    invocation: Invocation = field(compare=False)
    names: Mapping[object, str] = field(compare=False)  # of buffers, by their arrays' `id`
    returned: Mapping[str, Output] = field(compare=False)  # the outputs that it is not given

    def renamed(self, names: Mapping[str, str]) -> "LiveCall":
        given = {identity: names.get(name, name) for identity, name in self.names.items()}
        return replace(self, names=given, returned={names[name]: output for name, output in self.returned.items()})


class Function:
    """A callable that is given its arrays, as a kernel is: between guard bands, and shared with the other variants.

    They reach it as `library`'s: by default PyTorch's or JAX's if it or any argument is that library's, else CuPy's.
    """

    def __init__(self, function: Callable[..., object], library: Library | None = None) -> None:
        if not callable(function):
            raise InputError(f"Function takes a callable, not a {type(function).__name__}")
        if isinstance(function, Kernel):
            raise InputError("a Kernel needs no Function: call it, as in kernel(grid, block, args)")
        if not isinstance(library, str | None):
            raise InputError("a Function takes its arguments in a second call, as in Function(f)(x, y)")
        if library not in (None, *get_args(Library)):
            raise InputError(f"`library` must be 'cupy', 'torch' or 'jax', not {library!r}")
        self._function, self._library = function, library

    def __call__(self, /, *args: object, **kwargs: object) -> Invocation:
        """Describe a call. Nothing runs until it is given to the `gpuperf` fixture."""
        library = self._library or _library_of(self._function, [*args, *kwargs.values()])
        return Invocation(self._function, args, kwargs, library)


def _library_of(function: object, arguments: list[object]) -> Library:
    home = str(getattr(function, "__module__", "")).partition(".")[0]
    values = [function, *arguments]
    if home == "torch" or any(is_from(value, "torch") or getattr(value, "is_tensor", None) is True for value in values):
        return "torch"
    has_jax = any(map(is_from_jax, values))
    return "jax" if home == "jax" or (has_jax and home != "cupy") else "cupy"


def invocation_of(given: object, what: str) -> Invocation | None:
    """None for what is meant as launches."""
    if isinstance(given, Function):
        raise InputError(f"{what} is a Function with no arguments yet: call it, as in Function(f)(x, y)")
    if isinstance(given, list | tuple) and any(isinstance(each, Invocation) or _is_bare(each) for each in given):
        raise InputError(f"{what} is a list with a callable in it: write one function that does all of the work")
    if is_foreign(given):
        raise InputError(f"{what} is an array, not the call that computes it: write lambda: f(x) for f(x)")
    if _is_bare(given):
        return Invocation(given)
    return given if isinstance(given, Invocation) else None


def _is_bare(given: object) -> TypeGuard[Callable[..., object]]:
    is_kernel = isinstance(given, Kernel) or is_from(given, "triton") or hasattr(given, "enable_cooperative_groups")
    return callable(given) and not is_kernel
