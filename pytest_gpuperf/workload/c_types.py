"""A C++ type, as the compiler lays it out."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Field:
    name: str
    offset_bytes: int
    type: "CType"
    bits: range | None = None  # of a bit field, counted from `offset_bytes`


@dataclass(frozen=True, eq=False)
class CType:
    """A struct's fields may point back at it, so these form a graph with circles."""

    spelled: str
    size_bytes: int
    number_dtypes: tuple[str, ...] = ()  # what a number may become
    fields: Sequence[Field] = field(default=(), repr=False)  # of a struct or a union, with those of its bases
    element: "CType | None" = None  # of an array, or what a pointer points at
    length: int | None = None  # of an array
    is_const: bool = False
    is_struct: bool = False  # or a union, whose definition is known. It may have no fields

    @property
    def is_pointer(self) -> bool:
        return self.element is not None and self.length is None

    @property
    def innermost(self) -> "CType":
        """An array's element, however many axes it has. Any other type is its own."""
        if self.element and self.length is not None:
            return self.element.innermost
        return self
