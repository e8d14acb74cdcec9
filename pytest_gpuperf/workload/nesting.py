"""Arguments that hold other values: dicts for structs, lists for tables, and Triton's tuples."""

from collections.abc import Callable, Mapping
from typing import Any

from pytest_gpuperf.errors import InputError

__tracebackhide__ = True  # as in kernel.py

# Far more than any real struct, and so only reached by one that holds itself.
_DEEPEST_NESTING = 32


class _DictCopy(dict[Any, Any]):
    original: object


class _ListCopy(list[Any]):
    original: object


def original_of(value: object) -> object:
    """The test's own dict or list, given a copy that `map_leaves` made of it."""
    return value.original if isinstance(value, _DictCopy | _ListCopy) else value


def is_nested(value: object) -> bool:
    return isinstance(value, Mapping | list | tuple)


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def map_leaves(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """A copy of the dicts, lists and tuples, with `function` applied to all else in them."""
    if not is_nested(value):
        return function(value)
    if depth > _DEEPEST_NESTING:
        raise InputError(f"an argument nests deeper than the limit of {_DEEPEST_NESTING} levels. Does it hold itself?")
    copy: _DictCopy | _ListCopy
    if isinstance(value, Mapping):
        copy = _DictCopy({key: map_leaves(function, member, depth + 1) for key, member in value.items()})
    else:
        copy = _ListCopy(map_leaves(function, member, depth + 1) for member in value)
    if isinstance(value, tuple):
        return type(value)(*copy) if is_named_tuple(value) else tuple(copy)
    copy.original = original_of(value)
    return copy


def snapshot(value: Any) -> Any:
    """As a struct is passed by value: a later edit of the dict does not reach this launch."""
    return map_leaves(lambda leaf: leaf, value)
