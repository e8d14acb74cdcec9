"""What is passed to a kernel: bytes, some of which stand for addresses that only a device knows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

POINTER_BYTES = 8
TENSOR_MAP_BYTES = 128


def scalar_sizes(entry: str) -> tuple[int, ...]:
    """A parameter of another size may be a struct, whose padding holds whatever was in its library's memory.

    C++ templates pass functors of 8 bytes. A kernel with a C name, such as Triton's, seldom has a struct so small.
    """
    return (4,) if entry.startswith("_Z") else (4, 8)


@dataclass(frozen=True)
class Address:
    buffer: str
    offset_bytes: int = 0

    @property
    def buffer_names(self) -> list[str]:
        return [self.buffer]

    def renamed(self, names: Mapping[str, str]) -> "Address":
        return replace(self, buffer=names[self.buffer])

    def identity(self, numbers: Mapping[str, int]) -> object:
        return numbers[self.buffer], self.offset_bytes


@dataclass(frozen=True)
class Tiling:
    """All of a TMA descriptor but its address. Axes are in NumPy's order, with the innermost last."""

    dtype: str  # as in CU_TENSOR_MAP_DATA_TYPE_..., in lower case
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]  # of all axes but the last
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle_bytes: int = 0
    l2_promotion_bytes: int = 0
    fills_with_nan: bool = False


@dataclass(frozen=True)
class Pointer:
    """An address that the device writes into an argument: as it is, or within a TMA descriptor."""

    at: int  # the position among the argument's bytes
    address: Address
    tiling: Tiling | None = None

    @property
    def size_bytes(self) -> int:
        return TENSOR_MAP_BYTES if self.tiling else POINTER_BYTES


@dataclass(frozen=True)
class Argument:
    """A parameter's value, or what the host copies to the device. `data` is zero where the pointers go."""

    name: str
    data: bytes
    pointers: tuple[Pointer, ...] = ()

    @classmethod
    def pointing_at(cls, name: str, buffer: str) -> "Argument":
        return cls(name, bytes(POINTER_BYTES), (Pointer(0, Address(buffer)),))

    @property
    def whole_buffer(self) -> str | None:
        """The buffer's name, if this is nothing but a pointer to its start."""
        if not self.pointers:
            return None
        buffer = self.pointers[0].address.buffer
        return buffer if self == Argument.pointing_at(self.name, buffer) else None

    @property
    def is_plain(self) -> bool:
        """Whether it is only bytes, or only a whole buffer."""
        return not self.pointers or self.whole_buffer is not None

    @property
    def buffer_names(self) -> list[str]:
        return [pointer.address.buffer for pointer in self.pointers]

    def resolved(self, encode: Callable[[Pointer], bytes]) -> bytes:
        """The bytes to pass, given a device's way to write each pointer."""
        data = bytearray(self.data)
        for pointer in self.pointers:
            data[pointer.at : pointer.at + pointer.size_bytes] = encode(pointer)
        return bytes(data)

    def with_word(self, at: int, word: int) -> "Argument":
        """With plain bytes in place of the pointer there."""
        data = self.data[:at] + word.to_bytes(POINTER_BYTES, "little") + self.data[at + POINTER_BYTES :]
        return Argument(self.name, data, tuple(pointer for pointer in self.pointers if pointer.at != at))

    def renamed(self, names: Mapping[str, str]) -> "Argument":
        """With its pointers leading to other buffers."""
        pointers = [replace(pointer, address=pointer.address.renamed(names)) for pointer in self.pointers]
        return replace(self, pointers=tuple(pointers))

    def identity(self, numbers: Mapping[str, int]) -> object:
        """Free of names, given a number for each buffer. Stored recipes hold digests of the first two forms."""
        if not self.pointers:
            return self.data
        if self.whole_buffer is not None:
            return numbers[self.whole_buffer]
        return self.data, [(pointer.at, pointer.address.identity(numbers), pointer.tiling) for pointer in self.pointers]
