"""A baselines folder that is elsewhere: on the machine that started the run, or in a git revision."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from pytest_gpuperf.baselines import binaries, document, schema
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.model.hardware import Hardware


class Snapshot(Store):
    def __init__(
        self, root: Path, files: Mapping[str, bytes | str], project: Path | None = None, cache_dir: Path | None = None
    ) -> None:
        """`files` has each one's bytes, or why they could not be read."""
        super().__init__(root, project, cache_dir)
        self._files = {root / name: content for name, content in files.items()}
        self._written: list[bytes] = []

    def _matching(self, pattern: str) -> list[Path]:
        inside = {path: path.relative_to(self.root) for path in self._files}
        return sorted(
            p for p, name in inside.items() if name.match(pattern) and len(name.parts) == pattern.count("/") + 1
        )

    def has(self, path: Path) -> bool:
        return path in self._files

    def _bytes(self, path: Path) -> bytes:
        content = self._files[path]
        if isinstance(content, str):
            raise document.UnreadableError(content)
        return content

    def _write(self, path: Path, data: bytes) -> None:
        self._files[path] = data
        self._written.append(data)

    def _writing_to(self, folder: Path) -> AbstractContextManager[None]:
        return nullcontext()

    def _write_binary(self, hardware: Hardware, binary_id: str, data: bytes) -> None:
        self._files[binaries.path_in(self.root / hardware.name, binary_id)] = data
        sent = schema.SentBinary(document.BINARY.format, schema.HardwareRecord.of(hardware), binary_id, data)
        self._written.append(document.to_json(sent, indent=0))

    def take_written(self) -> list[bytes]:
        written, self._written = self._written, []
        return written
