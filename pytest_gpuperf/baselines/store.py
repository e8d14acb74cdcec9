"""The baselines folder: a folder for each hardware, and in it a file for each test."""

import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from pytest_gpuperf.baselines.format import Baseline, dumps, loads
from pytest_gpuperf.errors import BaselineError
from pytest_gpuperf.files import write_atomically
from pytest_gpuperf.workload.hardware import Hardware

_LONGEST_STEM = 100


def file_name(test: str) -> str:
    """Readable and safe anywhere. The hash keeps apart the ids that read alike."""
    words = re.findall(r"[A-Za-z0-9_]+", test.replace(".py::", "::").rpartition("/")[2])
    digest = hashlib.sha256(test.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{'-'.join(words)[:_LONGEST_STEM] or 'test'}-{digest}.json"


def _read(path: Path) -> Baseline:
    try:
        return loads(path.read_bytes())
    except OSError as error:
        raise BaselineError(f"cannot read the baseline {path}: {error.strerror}") from None
    except ValueError as error:
        raise BaselineError(f"cannot read the baseline {path}: {error}") from None


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, hardware: str, test: str) -> Path:
        return self.root / hardware / file_name(test)

    def load(self, hardware: str, test: str) -> Baseline | None:
        path = self.path(hardware, test)
        return _read(path) if path.exists() else None

    def save(self, baseline: Baseline) -> None:
        path = self.path(baseline.hardware.name, baseline.test)
        try:
            write_atomically(path, dumps(baseline))
        except OSError as error:
            raise BaselineError(f"cannot write the baseline {path}: {error.strerror}") from None

    def _readable(self, paths: Iterator[Path]) -> Iterator[tuple[Path, Baseline]]:
        """A damaged file is its own test's failure, not every run's."""
        for path in sorted(paths):
            with suppress(BaselineError):
                yield path, _read(path)

    def hardware(self) -> dict[str, Hardware]:
        """What has baselines, by folder."""
        folders = sorted(self.root.glob("*/"))
        firsts = {folder.name: next(self._readable(folder.glob("*.json")), None) for folder in folders}
        return {name: first[1].hardware for name, first in firsts.items() if first}

    def other_than(self, tests: Collection[str]) -> Iterator[tuple[Path, Baseline]]:
        """The baselines of all other tests, on any hardware."""
        names = set(map(file_name, tests))
        return self._readable(path for path in self.root.glob("*/*.json") if path.name not in names)
