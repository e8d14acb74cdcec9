"""A baseline or recipe file as JSON, in whatever state people and version control have left it."""

import base64
import json
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from pytest_gpuperf.files import decode
from pytest_gpuperf.model.steps import Binary

# Real files take some kilobytes, and nest 8 deep. Past these limits a file is refused before it costs much.
LARGEST_FILE_BYTES = 64 << 20
LARGEST_BINARIES_BYTES = 256 << 20
DEEPEST_NESTING = 16
# xz's largest preset needs 65 MB to decompress; a header can ask for gigabytes.
_DECOMPRESSOR_BYTES = 128 << 20
_CONFLICT = re.compile(r"^(?:<{7,}|>{7,}|={7,})(?: |$)", re.MULTILINE)
_MISSING_FIELD = re.compile(r"Object missing required field `(\w+)`")
LFS_POINTER = "version https://git-lfs.github.com/spec/"
IS_LFS_POINTER = (
    "it is a Git LFS pointer, not the file itself. Fetch that with git lfs pull (in CI, check out with LFS)."
)


@dataclass(frozen=True)
class Kind:
    name: str
    format: int
    option: str  # that writes it
    to_delete: str = "it"  # so that it is written anew

    @property
    def remedy(self) -> str:
        return f"Restore it from version control, or delete {self.to_delete} and record again with {self.option}."


BASELINE, RECIPES = Kind("baseline", 3, "--gpuperf-update"), Kind("recipe", 1, "--gpuperf-tune")
BINARY = Kind("binary", BASELINE.format, BASELINE.option, to_delete="the baseline")
REMEDY = BASELINE.remedy


class UnreadableError(ValueError):
    """Says what is wrong with a file, and what to do."""


def too_large(size_bytes: int, kind: Kind = BASELINE) -> UnreadableError:
    return UnreadableError(
        f"it takes {size_bytes:,} bytes, over the limit of {LARGEST_FILE_BYTES >> 20} MB. {kind.remedy}"
    )


def _is_too_deep(document: object) -> bool:
    level = [document]
    for _ in range(DEEPEST_NESTING + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return False
        level = [child for value in containers for child in (value.values() if isinstance(value, dict) else value)]
    return True


def _why_not_json(text: str, error: ValueError, kind: Kind) -> str:
    if not text.strip("\0 \t\n"):
        return f"it is empty. {kind.remedy}"
    if text.startswith(LFS_POINTER):
        return IS_LFS_POINTER
    if _CONFLICT.search(text):
        return (
            "it has merge conflict markers. Keep one side whole, with git checkout --ours or --theirs, "
            f"then run {kind.option}."
        )
    if text.lstrip().startswith("{") and text.count("{") > text.count("}") and "\n}" not in text:
        return f"it is damaged: it was cut off after {len(text):,} characters. {kind.remedy}"
    return f"it is damaged ({error}). {kind.remedy}"


def parse(data: bytes, kind: Kind = BASELINE) -> dict[str, Any]:
    """The document, if it is within the limits and of a format that this release reads."""
    if len(data) > LARGEST_FILE_BYTES:
        raise too_large(len(data), kind)
    text = decode(data)
    try:
        document = json.loads(text)  # msgspec's parser refuses the lone surrogates that a test's id can hold
        too_deep = _is_too_deep(document)
    except RecursionError:
        too_deep = True
    except ValueError as error:
        raise UnreadableError(_why_not_json(text, error, kind)) from None
    if too_deep:
        raise UnreadableError(f"it nests deeper than the limit of {DEEPEST_NESTING} levels. {kind.remedy}")
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise UnreadableError(f"it is not a {kind.name}, as it has no format number. {kind.remedy}")
    if version > kind.format:
        raise UnreadableError(
            f"it has format {version}, and this release reads up to format {kind.format}. Upgrade pytest-gpuperf."
        )
    return dict(document)


@contextmanager
def explained(kind: Kind) -> Iterator[None]:
    """While a parsed document is held to its schema, and read."""
    try:
        yield
    except UnreadableError:
        raise
    except (ValueError, msgspec.ValidationError) as error:
        if missing := _MISSING_FIELD.match(str(error)):
            raise UnreadableError(f"it lacks {missing[1]!r}. {kind.remedy}") from None
        raise UnreadableError(f"it is damaged ({error!s:.160}). {kind.remedy}") from None


def _plain(value: object) -> object:
    """A name or a number that a test gave may be NumPy's, or of another subclass."""
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    raise NotImplementedError(f"a {type(value).__name__} cannot be stored")


def to_json(document: msgspec.Struct, *, indent: int, sort_keys: bool = False) -> bytes:
    """In the very layout of earlier releases, so that no update rewrites a line that still holds."""
    data = msgspec.to_builtins(document, enc_hook=_plain)
    return json.dumps(data, indent=indent, sort_keys=sort_keys).encode() + b"\n"


def _indented(value: object, depth: int, deepest: int) -> str:
    if depth == deepest or not value or not isinstance(value, dict | list | tuple):
        return json.dumps(value, sort_keys=True, separators=(",", ":"))
    if isinstance(value, dict):
        opening, closing = "{}"
        items = [f"{json.dumps(key)}: {_indented(value[key], depth + 1, deepest)}" for key in sorted(value)]
    else:
        opening, closing = "[]"
        items = [_indented(item, depth + 1, deepest) for item in value]
    margin = " " * depth
    lines = ",\n".join(f"{margin} {item}" for item in items)
    return f"{opening}\n{lines}\n{margin}{closing}"


def to_compact_json(document: msgspec.Struct, *, deepest: int) -> bytes:
    """With sorted keys, and a single line for each value that lies `deepest` levels down."""
    data = msgspec.to_builtins(document, enc_hook=_plain)
    return _indented(data, 0, deepest).encode() + b"\n"


def binary_id(cubin: bytes) -> str:
    return Binary.of(cubin).id


def decompress(data: bytes, most_bytes: int) -> bytes:
    """Stops at `most_bytes`. Raises LZMAError."""
    return lzma.LZMADecompressor(memlimit=_DECOMPRESSOR_BYTES).decompress(data, most_bytes)


def pack(cubins: set[bytes]) -> dict[str, str]:
    return {binary_id(cubin): base64.b64encode(lzma.compress(cubin)).decode() for cubin in cubins}


def unpack(binaries: dict[str, str]) -> dict[str, bytes]:
    cubins, room_bytes = {}, LARGEST_BINARIES_BYTES
    for name, text in binaries.items():
        try:
            cubin = decompress(base64.b64decode(text), room_bytes + 1)
        except (ValueError, TypeError, lzma.LZMAError) as error:
            raise UnreadableError(f"the binary {name:.40} is damaged ({error}). {REMEDY}") from None
        room_bytes -= len(cubin)
        if room_bytes < 0:
            raise UnreadableError(
                f"its binaries decompress to more than the limit of {LARGEST_BINARIES_BYTES >> 20} MB. {REMEDY}"
            )
        if binary_id(cubin) != name:
            raise UnreadableError(f"the binary {name:.40} is damaged. {REMEDY}")
        cubins[name] = cubin
    return cubins
