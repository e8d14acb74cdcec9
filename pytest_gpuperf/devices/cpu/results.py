"""What programs gave on the CPU, in the cache. Equal outputs are stored once."""

import hashlib
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec
import numpy as np

from pytest_gpuperf.model.array_types import Bytes
from pytest_gpuperf.model.hashing import full_hash
from pytest_gpuperf.model.observation import Observation, StrayWrite
from pytest_gpuperf.toolchain.cache import CPU_RESULTS, add_entry, note_use


def digest(data: Bytes) -> str:
    return hashlib.sha256(data.data).hexdigest()


class _Entry(msgspec.Struct):
    outputs: dict[str, list[str]]  # the digest of each run's bytes
    stray_writes: list[StrayWrite]
    changed_inputs: dict[str, int]
    approximations: tuple[str, ...]
    blocks: tuple[int, int] | None


class Results:
    def __init__(self, cache_dir: Path, cache_bytes: int) -> None:
        self._cache_dir, self._folder = cache_dir, cache_dir / CPU_RESULTS
        self._most_bytes = cache_bytes // 4  # of one program's outputs, so that they push out little else
        self._held: WeakValueDictionary[tuple[str, str], Bytes] = WeakValueDictionary()
        self._digests: dict[int, str] = {}  # of arrays in `_held`, by their id

    def interned(self, name: str, data: Bytes) -> Bytes:
        """A copy, which is one object for an output's equal bytes."""
        key = name, digest(data)
        held = self._held.get(key)
        if held is None:
            held = self._held[key] = data.copy()
        self._digests[id(held)] = key[1]
        return held

    def _entry(self, inputs: object) -> Path:
        return self._folder / f"{full_hash(inputs)}.json"

    def _read(self, name: str, wanted: str) -> Bytes:
        note_use(self._folder / wanted)
        data = self._held.get((name, wanted))
        if data is None:
            data = self._held[name, wanted] = np.fromfile(self._folder / wanted, np.uint8)
            if digest(data) != wanted:
                del self._held[name, wanted]
                (self._folder / wanted).unlink()
                raise ValueError("it is damaged")
        return data

    def load(self, inputs: object) -> Observation | None:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            entry = msgspec.json.decode(self._entry(inputs).read_bytes(), type=_Entry)
            note_use(self._entry(inputs))
            outputs = {name: [self._read(name, wanted) for wanted in runs] for name, runs in entry.outputs.items()}
            return Observation(outputs, entry.stray_writes, entry.changed_inputs, entry.approximations, entry.blocks)
        return None

    def save(self, inputs: object, seen: Observation) -> None:
        """Its outputs must come from `interned`."""
        arrays = {self._digests[id(data)]: data for runs in seen.outputs.values() for data in runs}
        if sum(data.size for data in arrays.values()) > self._most_bytes:
            return
        outputs = {name: [self._digests[id(data)] for data in runs] for name, runs in seen.outputs.items()}
        entry = _Entry(outputs, seen.stray_writes, seen.changed_inputs, seen.approximations, seen.blocks)
        with suppress(OSError):
            for name, data in arrays.items():
                if (self._folder / name).exists():
                    note_use(self._folder / name)
                else:
                    add_entry(self._cache_dir, self._folder / name, data.data)
            add_entry(self._cache_dir, self._entry(inputs), msgspec.json.encode(entry))
