"""Arguments that hold other values: dicts for structs, lists for tables, and Triton's tuples."""

from collections.abc import Callable, Mapping
from typing import Any

from pytest_gpuperf.errors import InputError

__tracebackhide__ = True  # as in kernel.py

# Far more than any real struct, and so only reached by one that holds itself.
_DEEPEST_NESTING = 32


def is_nested(value: object) -> bool:
    return isinstance(value, Mapping | list | tuple)


def map_leaves(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """A copy of the dicts, lists and tuples, with `function` applied to all else in them."""
    if not is_nested(value):
        return function(value)
    if depth > _DEEPEST_NESTING:
        raise InputError(f"an argument nests deeper than the limit of {_DEEPEST_NESTING} levels. Does it hold itself?")
    if isinstance(value, Mapping):
        return {key: map_leaves(function, member, depth + 1) for key, member in value.items()}
    members = [map_leaves(function, member, depth + 1) for member in value]
    if isinstance(value, list):
        return members
    is_named_tuple = hasattr(value, "_fields")
    return type(value)(*members) if is_named_tuple else tuple(members)


def snapshot(value: Any) -> Any:
    """As a struct is passed by value: a later edit of the dict does not reach this launch."""
    return map_leaves(lambda leaf: leaf, value)
