"""At the end of a run: the stored files that no test is judged by."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pytest_gpuperf.baselines.store import Owner, file_name
from pytest_gpuperf.baselines.unused import remove_unused_binaries
from pytest_gpuperf.model.program import FROM_A_TEST
from pytest_gpuperf.plugin.session import Session

Shown = Callable[[Path], str]


def list_or_prune(session: Session, shown: Shown, unclaimed: Sequence[str], *, ran_all: bool) -> list[str]:
    """Those of tests that no longer exist. Returns what to say of them.

    `unclaimed` are the tests that failed before their baseline was looked for. Each may be a renamed one.
    """
    lookup, prunes = session.lookup, session.settings.prune
    heirs = lookup.heirs()
    # A recipe has the name of its test's baseline, and goes when that does.
    by_name = {path.name: heir for path, heir in heirs.items()}
    heirs |= {path: by_name[path.name] for path in lookup.orphaned_recipes if path.name in by_name}
    gone = {path: orphan.test for path, orphan in lookup.orphans.items()} | lookup.orphaned_recipes
    remarks = []
    for path, test in gone.items():
        if lookup.store.owner_of(path, test) is Owner.UNKNOWN:
            if prunes:
                remarks.append(f"Kept {shown(path)}: {test} may be another project's. If not, delete the file")
        elif path in heirs:
            remarks.append(f"{shown(path)} now serves {heirs[path]}, until an update on that hardware")
        elif prunes and unclaimed:
            remarks.append(f"Nothing was pruned: {unclaimed[0]} failed before it could claim a baseline")
        elif prunes and ran_all:
            path.unlink()
            remarks.append(f"Removed {shown(path)}: {test} no longer exists")
        else:
            remarks.append(f"{test} no longer exists; --gpuperf-prune removes {shown(path)}")
    return remarks


def prune_binaries(session: Session, shown: Shown) -> list[str]:
    """Those that no baseline uses. Returns what to say of them."""
    removed, kept = remove_unused_binaries(session.lookup.store)
    remarks = []
    for folder, count in Counter(path.parent for path in removed).items():
        what = "binary" if count == 1 else "binaries"
        remarks.append(f"Removed {count} {what} that no baseline uses from {shown(folder)}")
    for folder in kept:
        remarks.append(f"Kept all of {shown(folder)}: a baseline beside it cannot be read. gpuperf show names it")
    return remarks


def left_by_their_tests(session: Session, shown: Shown) -> Iterator[str]:
    """A warning for each baseline whose test still exists, but no longer uses the fixture."""
    tests = {file_name(test): test for test in session.collection.without_fixture}
    for path in session.lookup.store.paths() if tests else ():
        test = tests.get(path.name)
        if test and not _is_of_own_launches(session, path):
            yield f"{test} no longer uses the gpuperf fixture. If that is meant, delete {shown(path)}"


def _is_of_own_launches(session: Session, path: Path) -> bool:
    """--gpuperf-capture recorded it, and only a run with that option gates it."""
    entries = [entry for _, baseline in session.lookup.store.readable([path]) for entry in baseline.entries]
    return bool(entries) and all(entry.program.captured_from == FROM_A_TEST for entry in entries)
