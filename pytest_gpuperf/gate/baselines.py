"""What a run's builds are judged against: the checkout's baselines or a base's, of this hardware or another."""

import os
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_gpuperf.baselines.base import NO_SUCH_TEST, Base
from pytest_gpuperf.baselines.format import Entry
from pytest_gpuperf.baselines.lookup import BaselineMatch, Lookup
from pytest_gpuperf.baselines.recipes import Recipe, Recipes
from pytest_gpuperf.errors import BaselineError, InputError
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import KernelLaunch
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.settings import Settings


@dataclass(frozen=True)
class RecipeMatch:
    for_call: Recipe | None  # None if the test has recipes, but none for this call
    path: str  # from the root directory
    stored: Recipes | None = None  # the file that it came from, unless a search has just found it


def _spelled(calls: Collection[str]) -> str:
    return ", ".join(f"name={name or None!r}" for name in sorted(calls))


class Baselines:
    def __init__(self, settings: Settings, lookup: Lookup, hardware: Sequence[Hardware], base: Base | None) -> None:
        self._settings, self._lookup, self._hardware, self._base = settings, lookup, hardware, base
        self._facing_others = self._hardware_facing(settings.against, hardware) if settings.against else []

    def _hardware_facing(self, name: str, hardware: Sequence[Hardware]) -> Sequence[Hardware]:
        """--gpuperf-against leaves another maker's hardware with its own baselines."""
        lookup, base = self._judging[0], self._base
        known = lookup.hardware
        if name in lookup.unreadable_folders:
            lookup.store.read(lookup.unreadable_folders[name])  # which raises, with the reason
        if name not in known:
            where = base.name if base else lookup.store.root
            raise InputError(f"{where} has no baselines for {name!r}. It has: {', '.join(known) or 'none'}")
        other = known[name]
        facing = [each for each in hardware if each.target.maker == other.target.maker] or hardware
        for each in facing:
            if each.arch != other.arch:
                raise InputError(
                    f"the binaries stored for {name} are for {other.arch}, but this run is for {each.arch}"
                )
        return facing

    def find(self, request: Request, vendor: Program, hardware: Hardware) -> BaselineMatch:
        if not self._settings.gating:
            return BaselineMatch({}, same_hardware=True)
        wanted = request.test, request.call, vendor, hardware
        if self._base is None:
            return self._lookup.find(*wanted, self._against(hardware))
        matches = [lookup.find(*wanted, self._against(hardware)) for lookup in self._base.lookups]
        match = self._best_at(self._base, request, matches)
        return replace(match, base=self._base.name, own=self._lookup.find(*wanted, None))

    def _best_at(self, base: Base, request: Request, matches: Sequence[BaselineMatch]) -> BaselineMatch:
        found = [match for match in matches if match.entries]
        found.sort(key=lambda match: bool(match.notes))  # its own, before one that it adopts
        missing = base.missing.get(request.test)
        if not found or (missing and missing.is_error):
            return self._missing_at(base, request, matches)
        if missing and missing != NO_SUCH_TEST:
            note = f"its committed baseline may be outdated, but has to serve. At {base.name}, {missing.reason}"
            return replace(found[0], notes=(*found[0].notes, note))
        return found[0]

    def _missing_at(self, base: Base, request: Request, matches: Sequence[BaselineMatch]) -> BaselineMatch:
        missing = base.missing.get(request.test)
        if missing is None:
            notes = (f"{base.name} has no baseline for it", *(note for match in matches for note in match.notes))
            return BaselineMatch({}, same_hardware=True, notes=notes)
        note = f"it has nothing to be compared with. At {base.name}, {missing.reason}"
        if missing.is_error and not self._settings.accepts(request.label):
            raise BaselineError(f"{note}\nIf this branch mends it, let it through with --gpuperf-accept.")
        is_new_test = missing == NO_SUCH_TEST
        gone = sorted({orphan.test for lookup in base.lookups for orphan in lookup.orphans.values()})
        if is_new_test and gone:
            note += f". It does have tests that are gone now, such as {gone[0]}"
        return BaselineMatch({}, same_hardware=True, notes=(note,), is_new_test=is_new_test)

    @property
    def _judging(self) -> Sequence[Lookup]:
        return self._base.lookups if self._base else [self._lookup]

    def stored_launches(self, test: str, hardware: Hardware) -> dict[str, KernelLaunch]:
        """The first of each of its stored calls."""
        stored = (lookup.store.load(self._against(hardware) or hardware.name, test) for lookup in self._judging)
        baseline = next(filter(None, stored), None)
        launches = {}
        for call, builds in baseline.calls.items() if baseline else ():
            if VENDOR in builds and builds[VENDOR].program.launches:
                launches[call] = builds[VENDOR].program.launches[0]
        return launches

    def keep_closed(self, program: Program) -> None:
        """A baseline only names them, so a machine can race them later only if it has met them."""
        self._lookup.store.keep_closed(program)

    def _against(self, hardware: Hardware) -> str | None:
        return self._settings.against if hardware in self._facing_others else None

    def calls_not_made(self, test: str, made: Collection[str]) -> str | None:
        """A warning, if a test that ran to its end has a baseline for other calls than those it `made`."""
        if not self._settings.gating:
            return None
        if self._base and (warning := self._calls_of_the_base_not_made(self._base, test, made)):
            return warning
        for hardware in self._hardware:
            stored = self._lookup.stored_calls(test, hardware, self._against(hardware))
            if stored is None:
                continue
            path, calls = stored
            if not made:
                return f"{test} passed without calling gpuperf(). If that is meant, delete {self._shown(path)}"
            if missing := calls.difference(made):
                advice = "If that is meant, run --gpuperf-update"
                if self._settings.update == "all":
                    advice = f"The update drops it: see git diff {shlex.quote(self._shown(self._settings.baselines))}"
                return f"{test} no longer makes its stored call with {_spelled(missing)}. {advice}"
        return None

    def _calls_of_the_base_not_made(self, base: Base, test: str, made: Collection[str]) -> str | None:
        """Unless the branch has said that it is meant: by accepting it, or by a baseline that lacks them."""
        has_own_baseline = any(self._lookup.stored_calls(test, each, against=None) for each in self._hardware)
        if has_own_baseline or self._settings.accepts(test):
            return None
        if missing := self.calls_at_the_base(test).difference(made):
            advice = "If that is meant, give --gpuperf-accept"
            return f"{test} no longer calls gpuperf() with {_spelled(missing)}, as at {base.name}. {advice}"
        return None

    def calls_at_the_base(self, test: str) -> set[str]:
        """Their names, in a run that has a base."""
        names: set[str] = set()
        for hardware in self._hardware:
            stored = (lookup.baseline_of(test, hardware) for lookup in self._judging)
            if baseline := next(filter(None, stored), None):
                names.update(baseline.calls)
        return names

    def kernels_not_launched(self, test: str, hardware: Hardware, kernels: Collection[str]) -> str:
        """A warning about a test with no fixture, whose update keeps the launches that it does not see."""
        names = ", ".join(sorted(kernels))
        if base := self._base:
            return f"{test} no longer launches {names}, as at {base.name}. If that is meant, give --gpuperf-accept"
        path = self._lookup.store.path(self._against(hardware) or hardware.name, test)
        return f"{test} no longer launches {names}. If that is meant, delete {self._shown(path)} and update"

    def own_entries(self, request: Request, hardware: Hardware, match: BaselineMatch) -> dict[str, Entry]:
        """What an update starts from. Another hardware's entries only serve to judge."""
        if match.same_hardware or not self._settings.update:
            return match.entries
        own = self._lookup.store.load(hardware.name, request.test)
        return own.calls.get(request.call, {}) if own else {}

    def recipes(self, request: Request, hardware: Hardware, match: BaselineMatch) -> RecipeMatch | None:
        if request.recipe and hardware.is_gpu:
            return RecipeMatch(request.recipe, self._recipe_path(hardware, request.test))
        recipes = self._lookup.recipes(request.test, hardware, match.own or match)
        if recipes is None:
            return None
        path = self._recipe_path(recipes.hardware, recipes.test)
        return RecipeMatch(recipes.calls.get(request.call), path, recipes)

    def _recipe_path(self, hardware: Hardware, test: str) -> str:
        return self._shown(self._lookup.store.recipe_path(hardware.name, test))

    def _shown(self, path: Path) -> str:
        return os.path.relpath(path, self._settings.root)
