"""The one place where baselines and recipes are written: once the whole test has passed."""

from dataclasses import replace

from pytest_gpuperf.baselines.format import Baseline, Calls
from pytest_gpuperf.baselines.recipes import Recipe
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.gate.record import Recorded
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.verdicts import CallReport


class PendingWrites:
    """Those of one test, from all its calls of the fixture."""

    def __init__(self, test: str, store: Store, mode: str | None) -> None:
        """`mode` is the update's: "all", "new" or None."""
        self._test, self._store, self._mode = test, store, mode
        self._calls: dict[Hardware, Calls] = {}
        self._recipes: dict[tuple[Hardware, str], Recipe] = {}
        self._has_failed_build = False  # the test may have caught the failure
        self._is_disturbed = False
        self._has_passed = False
        self._is_complete = False
        self._has_stored_calls = False

    def add(self, hardware: Hardware, report: CallReport, recorded: Recorded) -> None:
        call = report.name or ""
        self._has_failed_build |= any(build.failed for build in report.builds)
        self._is_disturbed |= recorded.is_disturbed
        if self._mode:
            self._calls.setdefault(hardware, {})[call] = dict(recorded.entries)
        for name, recipe in recorded.inherited_recipes.items():
            self._recipes.setdefault((hardware, name), recipe)
        if recorded.found_recipe:
            self.add_recipe(hardware, call, recorded.found_recipe)

    def add_recipe(self, hardware: Hardware, call: str, recipe: Recipe) -> None:
        self._recipes[hardware, call] = recipe

    def note_passed(self, *, is_complete: bool) -> None:
        """`is_complete` is whether the test ran to its end. Only then does it show which calls it no longer makes."""
        self._has_passed, self._is_complete = True, is_complete

    @property
    def may_write(self) -> bool:
        return self._has_passed and not self._has_failed_build

    def commit(self) -> None:
        """Writes what has been added since the last time, if the test passed."""
        if not self.may_write:
            return
        calls, self._calls = self._calls, {}
        recipes, self._recipes = self._recipes, {}
        for (hardware, call), recipe in recipes.items():
            self._store.save_recipe(hardware, self._test, call, recipe)
        # A file with only the undisturbed calls would lose the others' baselines.
        if not self._is_disturbed:
            for hardware, own in calls.items():
                self._save(hardware, own)
            self._has_stored_calls = True

    def _save(self, hardware: Hardware, calls: Calls) -> None:
        old = self._store.load(hardware.name, self._test)
        replaces_all = self._is_complete and self._mode == "all"
        kept = {} if old is None or replaces_all else old.calls
        new = Baseline(self._test, hardware, kept | {name: entries for name, entries in calls.items() if entries})
        if new.calls and new != old:
            self._store.save(new)

    def as_written(self, report: CallReport) -> CallReport:
        """A call's report says what was to be recorded. This one says what was."""
        if self._has_stored_calls:
            return report
        if not self.may_write and report.is_recorded:
            report = replace(report, notes=(*report.notes, "no baseline was written, as the test did not pass"))
        return report.unrecorded(withheld=self.may_write and self._is_disturbed)
