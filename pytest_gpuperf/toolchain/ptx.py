"""The top-level structure of a PTX module: what it declares, and what each kernel reaches."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pytest_gpuperf.files import decode
from pytest_gpuperf.workload.parameters import Parameter

_NOISE = re.compile(r'//[^\n]*|/\*[\s\S]*?\*/|\.pragma\s+"[^"]*"\s*;|"[^"\n]*"')
_DECLARATION = re.compile(r"(?:\.(?:visible|extern|weak|common)\s+)*\.(entry|func|global|const|shared)\b")
_IDENTIFIER = re.compile(r"(?<![.\w$%])[A-Za-z_$%][\w$]*")
_PUNCTUATION = re.compile(r"[{};]")
_PARAMETER = re.compile(r"\.param\b.*?\.([bsuf])(\d+)\b[^\[]*(?:\[(\d+)\])?", re.DOTALL)
_VARIABLE = re.compile(r"(?:\.v(\d)\s*)?\.[bsuf](\d+)\s+([\w$%]+)\s*((?:\[\d+\]\s*)*)(=)?")
_VERSION = re.compile(r"\.version\s+(\d+)\.(\d+)")
_TARGET = re.compile(r"\.target\s+sm_(\d+)")
_INDIRECT_CALL = re.compile(r"\.call(?:prototype|targets)\b")
# Instructions by which one thread can rely on seeing another's writes.
_SYNCHRONISING = re.compile(
    r"(?<![\w$%.])(bar|barrier|mbarrier|membar|fence|atom|red|griddepcontrol|multimem)\."
    r"|\.(volatile|relaxed|acquire|release|acq_rel|mmio|cv|cg)\b"
)
_GENERIC_ADDRESS = re.compile(r"\bcvta\.(local|shared|const|param)\b")
_GENERIC_ACCESS = re.compile(r"(?<![\w$%.])(ld|st)(\.v\d)?\.[bsuf]\d+\s")


@dataclass(frozen=True)
class _Item:
    kind: str
    names: tuple[str, ...]
    start: int
    end: int


@dataclass(frozen=True)
class PtxVariable:
    symbol: str
    size_bytes: int
    is_constant: bool
    has_initialiser: bool


class PtxModule:
    def __init__(self, text: str) -> None:
        self._text = text
        self._plain = _NOISE.sub(lambda noise: " " * len(noise[0]), text)
        self._items: list[_Item] = []
        position = 0
        while match := _DECLARATION.search(self._plain, position):
            position = self._end(match.end(), is_function=match[1] in ("entry", "func"))
            self._items.append(_Item(match[1], self._names(match, position), match.start(), position))

    @classmethod
    def from_bytes(cls, data: bytes) -> "PtxModule":
        """As a user or a tool saved it: in any encoding, and perhaps with a C string's NUL."""
        return cls(decode(data).rstrip("\0").encode("ascii", "replace").decode())

    def _end(self, start: int, is_function: bool) -> int:
        depth = 0
        for mark in _PUNCTUATION.finditer(self._plain, start):
            depth += (mark[0] == "{") - (mark[0] == "}")
            if depth == 0 and (mark[0] == ";" or is_function):
                return mark.end()
        return len(self._plain)

    def _names(self, match: re.Match[str], end: int) -> tuple[str, ...]:
        head = re.split(r"[={;]", self._plain[match.end() : end], maxsplit=1)[0]
        head = re.sub(r"\([^()]*\)", " ", head)
        return tuple(_IDENTIFIER.findall(head))

    @property
    def entries(self) -> list[str]:
        return list(dict.fromkeys(n for item in self._items if item.kind == "entry" for n in item.names[:1]))

    @cached_property
    def variables(self) -> list[PtxVariable]:
        found = []
        for item in self._items:
            if item.kind in ("const", "global") and (match := _VARIABLE.search(self._plain, item.start, item.end)):
                lanes, bits, symbol, bounds, equals = match.groups()
                count = int(lanes or 1) * math.prod(map(int, re.findall(r"\d+", bounds)))
                found.append(PtxVariable(symbol, count * int(bits) // 8, item.kind == "const", bool(equals)))
        return found

    def names_reached(self, entry: str) -> set[str]:
        """Of the functions and variables that a kernel uses."""
        return {name for item in self._reached([entry]) for name in item.names}

    def _kernel(self, entry: str) -> _Item:
        return next(item for item in reversed(self._items) if item.kind == "entry" and entry in item.names)

    def code(self, entry: str) -> str:
        """The kernel's definition, without comments."""
        item = self._kernel(entry)
        return self._plain[item.start : item.end]

    def _head(self, entry: str) -> str:
        return self.code(entry).partition("{")[0]

    def text(self, entry: str) -> str:
        """The kernel's definition, as it is written."""
        item = self._kernel(entry)
        return self._text[item.start : item.end]

    def with_kernel(self, entry: str, text: str) -> "PtxModule":
        item = self._kernel(entry)
        return PtxModule(self._text[: item.start] + text + self._text[item.end :])

    def with_entry_renamed(self, entry: str, name: str) -> "PtxModule":
        # A dot tells an instruction from a kernel of the same name, such as `add`.
        mention = re.compile(rf"(?<![.\w$%]){re.escape(entry)}(?![.\w$])")
        return PtxModule(mention.sub(name, self._text))

    def with_version_at_least(self, major: int, minor: int) -> "PtxModule":
        found = _VERSION.search(self._plain)
        if not found or (int(found[1]), int(found[2])) >= (major, minor):
            return self
        return PtxModule(f"{self._text[: found.start()]}.version {major}.{minor}{self._text[found.end() :]}")

    @property
    def target_sm(self) -> int:
        """The oldest architecture that it is written for, as 90 for sm_90."""
        found = _TARGET.search(self._plain)
        return int(found[1]) if found else 0

    def parameters(self, entry: str) -> list[Parameter]:
        """What PTX tells: sizes, and integer from float, but not signedness or what a pointer points at."""
        listed = self._head(entry).partition("(")[2].partition(")")[0]
        parameters = []
        for index, match in enumerate(filter(None, map(_PARAMETER.search, listed.split(",")))):
            kind, width, count = match.groups()
            dtypes = {"b": (), "f": (f"float{width}",)}.get(kind, (f"int{width}", f"uint{width}"))
            size = int(width) // 8 * int(count or 1)
            parameters.append(Parameter(f"arg{index}", size, number_dtypes=() if count else dtypes))
        return parameters

    def limits_resources(self, entry: str) -> bool:
        """Whether the author bounded the kernel's threads or registers."""
        return bool(re.search(r"\.(maxntid|reqntid|maxnreg)\b", self._head(entry)))

    def synchronises(self, entry: str) -> bool:
        reached = self._reached([entry])
        return any(_SYNCHRONISING.search(self._plain, item.start, item.end) for item in reached)

    def mixes_address_spaces(self, entry: str) -> bool:
        """Whether it may use one pointer for both global memory and another kind."""
        code = self.code_reached(entry)
        return bool(_GENERIC_ADDRESS.search(code) and _GENERIC_ACCESS.search(code))

    def code_reached(self, entry: str) -> str:
        """The kernel, with the functions and variables that it uses, without comments."""
        items = sorted(self._reached([entry]), key=lambda item: item.start)
        return "\n".join(self._plain[item.start : item.end] for item in items)

    def needs_call_stack(self, entry: str) -> bool:
        """Whether it makes a call that is indirect, recursive or to the driver, as `printf` and `assert` do."""
        code = self.code_reached(entry)
        if _INDIRECT_CALL.search(code) or re.search(r"\.extern\s+\.func\b", code):
            return True
        return any(self._is_recursive(item) for item in self._reached([entry]) if item.kind == "func")

    def _is_recursive(self, function: _Item) -> bool:
        body = self._plain[function.start : function.end].partition("{")[2]
        return function in self._reached(_IDENTIFIER.findall(body))

    def _reached(self, roots: Iterable[str]) -> set[_Item]:
        reached: set[_Item] = set()
        names = set(roots)
        while new := {item for item in self._items if names.intersection(item.names)} - reached:
            reached |= new
            names = {name for item in new for name in _IDENTIFIER.findall(self._plain, item.start, item.end)}
        return reached

    def reduced_to(self, entries: Iterable[str]) -> str:
        """The module without the kernels, functions and variables that `entries` do not reach.

        So the rest of a file neither costs compile time nor moves these kernels' constants.
        """
        if ".debug_info" in self._plain:
            return self._text  # the debug tables refer to everything
        aliased = _IDENTIFIER.findall(" ".join(re.findall(r"\.alias\b[^;]*", self._plain)))
        keep = self._reached([*entries, *aliased])
        pieces, position = [], 0
        for item in self._items:
            if item not in keep:
                # The line ends stay, so that ptxas reports the lines of the user's file.
                pieces += [
                    self._text[position : item.start],
                    "\n" * self._text.count("\n", item.start, item.end),
                ]
                position = item.end
        return "".join([*pieces, self._text[position:]])
