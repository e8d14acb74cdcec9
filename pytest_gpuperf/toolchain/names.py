"""C++ names, mangled and not."""

import ctypes
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from pytest_gpuperf.errors import InputError

_MOST_LISTED = 50


@cache
def demangle(symbol: str) -> str:
    """The C++ name, without anonymous namespaces, which no source can spell. A C name stays as it is."""
    if not symbol.startswith("_Z"):
        return symbol
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(), None, None, None)
    if not address:
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return _visible(text)


def _visible(name: str) -> str:
    return re.sub(r"\(anonymous namespace\)::|_INTERNAL_\w+::", "", name)


def _outermost(text: str) -> Iterable[tuple[int, str]]:
    """The characters outside all brackets, with the brackets that open there."""
    depth = 0
    for index, character in enumerate(text):
        if depth == 0:
            yield index, character
        depth += (character in "<([{") - (character in ">)]}")


def split_list(text: str) -> list[str]:
    cuts = [-1, *(index for index, character in _outermost(text) if character == ","), len(text)]
    items = [text[start + 1 : end].strip() for start, end in pairwise(cuts)]
    return [item for item in items if item]


@dataclass(frozen=True)
class CppName:
    """`ops::scale<float, 4>(float*)` as `ops::scale`, `<float, 4>` and its parameter types, if given."""

    qualified: str
    template_arguments: str
    parameters: tuple[str, ...] | None

    @classmethod
    def parse(cls, name: str) -> "CppName":
        text = _visible(demangle(name)).strip()
        parameters = None
        opening = [index for index, character in _outermost(text) if character == "("]
        if opening and text.endswith(")"):
            text, parameters = text[: opening[-1]], tuple(split_list(text[opening[-1] + 1 : -1]))
        text = re.sub(r"\s*(::|<)\s*", r"\1", text.strip())
        # What comes before a space is a return type.
        text = text[max((i for i, character in _outermost(text) if character == " "), default=-1) + 1 :]
        qualified, bracket, arguments = text.partition("<")
        return cls(qualified.removeprefix("::"), bracket + arguments, parameters)

    @property
    def base(self) -> str:
        return self.qualified.rpartition("::")[2]

    def is_in(self, qualified: str) -> bool:
        """Whether this could be that fuller name, with outer namespaces left out."""
        return f"::{qualified}".endswith(f"::{self.qualified}")

    def __str__(self) -> str:
        parameters = "" if self.parameters is None else f"({', '.join(self.parameters)})"
        return self.qualified + self.template_arguments + parameters


def _squeezed(text: str) -> str:
    """Spellings of one type or template argument list, made alike."""
    text = re.sub(r"\b(half2?|nv_bfloat162?)\b", r"__\1", text)
    text = re.sub(r"\bconst\s+([\w: ]+?)\s*\*", r"\1 const*", text)
    return re.sub(r"(?<=\d)[ul]+\b|\s", "", text)


def find_entry(name: str, entries: Iterable[str], path: Path) -> str:
    """The symbol in a compiled file that a user's name stands for."""
    known = {entry: CppName.parse(entry) for entry in entries}
    if name in known:
        return name
    wanted = CppName.parse(name)
    matches = [
        entry
        for entry, found in known.items()
        if wanted.is_in(found.qualified)
        and _squeezed(wanted.template_arguments) in ("", _squeezed(found.template_arguments))
        and (wanted.parameters is None or _squeezed(str(wanted.parameters)) == _squeezed(str(found.parameters)))
    ]
    matches = [entry for entry in matches if known[entry].qualified == wanted.qualified] or matches
    if not matches:
        raise unknown_kernel(name, path, map(str, known.values()))
    if len(matches) > 1:
        raise ambiguous_kernel(name, path, (str(known[entry]) for entry in matches))
    return matches[0]


def listed(names: Iterable[str]) -> str:
    # Library headers bring kernels of their own, which nobody is looking for.
    ordered = sorted(set(names), key=lambda name: (name.startswith(("cub::", "thrust::", "cuda::")), name))
    more = f", and {len(ordered) - _MOST_LISTED} more" if len(ordered) > _MOST_LISTED else ""
    return (", ".join(ordered[:_MOST_LISTED]) or "none") + more


def unknown_kernel(name: str, path: Path, existing: Iterable[str]) -> InputError:
    return InputError(f"{path} has no kernel {name!r}. Its kernels are: {listed(existing)}")


def ambiguous_kernel(name: str, path: Path, candidates: Iterable[str]) -> InputError:
    return InputError(f"{name!r} fits several kernels in {path}. Name one of: {listed(candidates)}")
