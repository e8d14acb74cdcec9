"""At the end of a run: lists or prunes the files of tests that are gone, or that no longer use the fixture."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_gpuperf.baselines.store import Owner
from pytest_gpuperf.plugin.session import Session


class Orphans:
    def __init__(self, session: Session, shown: Callable[[Path], str]) -> None:
        self._session, self._lookup, self._shown = session, session.lookup, shown
        self.remarks: list[str] = []
        self.has_ungated_test = False  # one that still runs, and whose baseline nothing is judged by

    def settle(self, unclaimed: Sequence[str], *, ran_all: bool) -> None:
        """`unclaimed` are the tests that failed before their baseline was looked for. Each may be a renamed one."""
        lookup, prunes = self._lookup, self._session.settings.prune
        heirs = lookup.heirs()
        # A recipe has the name of its test's baseline, and goes when that does.
        by_name = {path.name: heir for path, heir in heirs.items()}
        heirs |= {path: by_name[path.name] for path in lookup.orphaned_recipes if path.name in by_name}
        gone = {path: orphan.test for path, orphan in lookup.orphans.items()} | lookup.orphaned_recipes
        for path, test in gone.items():
            shown, owner = self._shown(path), lookup.store.owner_of(path, test)
            if owner is not Owner.THIS_PROJECT:
                if prunes and owner is Owner.UNKNOWN:
                    self.remarks.append(f"Kept {shown}: {test} may be another project's. If not, delete the file")
            elif path in heirs:
                self.remarks.append(f"{shown} now serves {heirs[path]}, until an update on that hardware")
            elif prunes and unclaimed:
                self.remarks.append(f"Nothing was pruned: {unclaimed[0]} failed before it could claim a baseline")
            elif prunes and ran_all:
                path.unlink()
                self.remarks.append(f"Removed {shown}: {self._fate(test)}")
            else:
                self.has_ungated_test |= test in self._session.collection.without_fixture
                self.remarks.append(f"{self._fate(test)}; --gpuperf-prune removes {shown}")

    def _fate(self, test: str) -> str:
        if test in self._session.collection.without_fixture:
            return f"{test} no longer uses the gpuperf fixture"
        return f"{test} no longer exists"
