"""A captured kernel's binary as a file of its own: a cubin, compressed with xz and named by its hash."""

import lzma
import re
from pathlib import Path

from pytest_gpuperf.baselines import document
from pytest_gpuperf.baselines.document import BINARY, UnreadableError
from pytest_gpuperf.model.steps import Binary

FOLDER = "binaries"  # in each hardware's folder
FILE_NAME = re.compile(r"[0-9a-f]{16}\.xz")
_XZ_START, _XZ_END = b"\xfd7zXZ\0", b"YZ"


def path_in(hardware_folder: Path, binary_id: str) -> Path:
    return hardware_folder / FOLDER / f"{binary_id}.xz"


def compress(cubin: bytes) -> bytes:
    """Raises ValueError for what could not be read back."""
    data = lzma.compress(cubin)
    if len(data) > document.LARGEST_FILE_BYTES:
        raise ValueError(f"a binary would pass the limit of {document.LARGEST_FILE_BYTES >> 20} MB for a file")
    return data


def check_ends(data: bytes) -> None:
    """Finds what a checkout or a copy does to a file, at no cost. Raises UnreadableError."""
    if data.startswith(document.LFS_POINTER.encode()):
        raise UnreadableError(document.IS_LFS_POINTER)
    if not data:
        raise UnreadableError(f"it is empty. {BINARY.remedy}")
    if not data.startswith(_XZ_START):
        raise UnreadableError(f"it is damaged: it is not an xz file. {BINARY.remedy}")
    if not data.endswith(_XZ_END):
        raise UnreadableError(f"it is damaged: it was cut off after {len(data):,} bytes. {BINARY.remedy}")


def decompress(data: bytes, binary: Binary) -> bytes:
    """Raises UnreadableError unless `data` holds that very binary."""
    check_ends(data)
    try:
        cubin = document.decompress(data, binary.size_bytes + 1)
    except lzma.LZMAError as error:
        raise UnreadableError(f"it is damaged ({error}). {BINARY.remedy}") from None
    if Binary.of(cubin) != binary:
        raise UnreadableError(f"it is damaged: it holds other code than its name says. {BINARY.remedy}")
    return cubin
