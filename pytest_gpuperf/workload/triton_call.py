"""What a launch of a Triton kernel holds besides its arguments. Triton itself is not imported."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_gpuperf.errors import InputError

__tracebackhide__ = True  # as in kernel.py

GridFunction = Callable[[dict[str, Any]], Any]
# What a search may choose: one of the configurations of @triton.autotune, and two of the compiler's options.
CONFIG, NUM_WARPS, NUM_STAGES = TRITON_SETTINGS = "config", "num_warps", "num_stages"


@dataclass(frozen=True, eq=False)
class TritonCall:
    keywords: Mapping[str, object]  # constants and options, which Triton tells apart by the function's parameters
    grid: GridFunction | None  # unless the launch has its grid
    chosen: Mapping[str, object] = field(default_factory=dict)  # by a search, of TRITON_SETTINGS


def layers_of(function: Any) -> list[Any]:
    """From the outermost of Triton's decorators to what @triton.jit made."""
    layers = [function]
    while hasattr(layers[-1], "configs") or hasattr(layers[-1], "values"):
        layers.append(layers[-1].fn)
    return layers


def jit_function_of(function: Any) -> Any:
    inner = layers_of(function)[-1]
    if type(inner).__name__ == "InterpretedFunction":
        raise InputError("with TRITON_INTERPRET set, Triton compiles nothing that could be gated: unset it")
    if not hasattr(inner, "params"):
        raise InputError(f"Kernel takes a function under @triton.jit, not Triton's {type(inner).__name__}")
    return inner
