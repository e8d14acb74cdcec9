"""The binaries of NVIDIA's closed libraries. They are not the user's to publish, so only the cache has them."""

import lzma
from contextlib import suppress
from pathlib import Path

from pytest_gpuperf.baselines import binaries
from pytest_gpuperf.baselines.document import UnreadableError
from pytest_gpuperf.model.hashing import full_hash
from pytest_gpuperf.model.steps import Binary, Code
from pytest_gpuperf.toolchain import cache

# A run that only gates pays for this, and the default preset takes three times as long.
_XZ_PRESET = 0


def _path(cache_dir: Path, binary: Binary) -> Path:
    """Named like any other entry, so that trimming counts it."""
    name = full_hash(("closed binary", binary.id))
    return cache_dir / name[:2] / name[2:]


def keep(cache_dir: Path, code: Code) -> None:
    path = _path(cache_dir, code.binary)
    with suppress(OSError):
        if path.exists():
            cache.note_use(path)
        elif code.is_at_hand:
            cache.add_entry(cache_dir, path, lzma.compress(code.cubin, preset=_XZ_PRESET))


def find(cache_dir: Path, binary: Binary) -> bytes | None:
    path = _path(cache_dir, binary)
    with suppress(OSError):
        try:
            cubin = binaries.decompress(path.read_bytes(), binary)
        except UnreadableError:
            path.unlink()  # or `keep` would never replace it
            return None
        cache.note_use(path)
        return cubin
    return None
