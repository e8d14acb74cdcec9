"""Removing the binaries that no baseline uses."""

from contextlib import suppress
from pathlib import Path

from pytest_gpuperf.baselines import binaries
from pytest_gpuperf.baselines.locking import unless_written_to
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.errors import BaselineError


def _used_paths(store: Store, hardware_folder: Path) -> set[Path]:
    """By the baselines of every project. Raises BaselineError if one cannot be read, as it may use any."""
    used = set()
    for path in store.paths():
        if path.parent == hardware_folder:
            for code in store.read(path).open_codes:
                used.add(binaries.path_in(hardware_folder, code.binary.id))
    return used


def _remove_from(store: Store, folder: Path) -> list[Path]:
    used = _used_paths(store, folder.parent)
    stored = [path for path in sorted(folder.iterdir()) if binaries.FILE_NAME.fullmatch(path.name)]
    unused = [path for path in stored if path not in used]
    for path in unused:
        path.unlink()
    with suppress(OSError):
        folder.rmdir()  # if it is empty
    return unused


def remove_unused_binaries(store: Store) -> tuple[list[Path], list[Path]]:
    """Returns the files that were removed, and the folders that an unreadable baseline kept as they were."""
    removed, kept = [], []
    for folder in sorted(store.root.glob(f"*/{binaries.FOLDER}/")):
        if folder.is_symlink():  # baselines elsewhere may use it too
            continue
        with unless_written_to(folder.parent) as is_idle:
            try:
                if is_idle and folder.is_dir():
                    removed += _remove_from(store, folder)
            except BaselineError:
                kept.append(folder)
    return removed, kept
