"""Where the baselines may be, if their folder is not where a run looks."""

from collections.abc import Iterable
from pathlib import Path

from pytest_gpuperf.baselines.store import Store


def found_above(missing: Path, starts: Iterable[Path]) -> Path | None:
    """The nearest folder with baselines that the same relative path leads to from above one of `starts`."""
    for start in starts:
        if missing.is_relative_to(start):
            for parent in start.parents:
                if Store(folder := parent / missing.relative_to(start)).paths():
                    return folder
    return None
