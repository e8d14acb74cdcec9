"""Which baseline a test is judged against."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_gpuperf.baselines.format import Baseline, Entry
from pytest_gpuperf.baselines.recipes import Recipes
from pytest_gpuperf.baselines.store import Owner, Store
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.model.program import Program


@dataclass(frozen=True)
class BaselineMatch:
    entries: dict[str, Entry]
    same_hardware: bool  # so its times mean something here
    notes: tuple[str, ...] = ()
    place: tuple[str, str] | None = None  # the hardware and the test whose baseline this is
    base: str | None = None  # the revision that it is from, if it is not the checkout's own
    own: "BaselineMatch | None" = None  # the checkout's own, likewise
    is_new_test: bool = False  # whether the base is known not to have the test


def identity_of(program: Program) -> str:
    """Its kernels and inputs, by which a renamed test is known."""
    arrays = [(buffer.layout, buffer.checksum) for buffer in program.buffers if not buffer.is_working_memory]
    return short_hash(([code.kernel for code in program.codes], arrays))


def _identities(baseline: Baseline) -> set[str]:
    return {identity_of(builds["vendor"].program) for builds in baseline.calls.values() if "vendor" in builds}


class Lookup:
    def __init__(self, store: Store, collected: Callable[[], Collection[str]], is_gone: Callable[[str], bool]) -> None:
        self.store, self._collected, self._is_gone = store, collected, is_gone
        self._adopted: set[Path] = set()
        self._stored_calls: dict[tuple[str, str], set[str]] = {}  # by folder and test
        self.looked_up: dict[str, set[str]] = {}  # what each test of this run launches

    @cached_property
    def hardware(self) -> dict[str, Hardware]:
        return self.store.hardware()

    @cached_property
    def unreadable_folders(self) -> dict[str, Path]:
        """Those in which no file tells what hardware they are for, each with one of its files."""
        return {path.parent.name: path for path in self.store.paths() if path.parent.name not in self.hardware}

    @cached_property
    def orphans(self) -> dict[Path, Baseline]:
        """The baselines of tests that no longer exist."""
        others = self.store.other_than(self._collected())
        return dict(self.store.readable(self._of_gone_tests(others)))

    def _of_gone_tests(self, paths: Iterable[Path]) -> dict[Path, str]:
        gone = {}
        for path in paths:
            test = self.store.test_of(path)
            if test is not None and self._is_gone(test) and self.store.owner_of(path, test) is not Owner.ANOTHER:
                gone[path] = test
        return gone

    @cached_property
    def _adoptable(self) -> dict[tuple[str, str, str], list[Path]]:
        """The orphans by folder, call and identity."""
        index: dict[tuple[str, str, str], list[Path]] = {}
        for path, orphan in self.orphans.items():
            for call, builds in orphan.calls.items():
                if "vendor" in builds and builds["vendor"].program.codes:  # only its kernels tell one from another
                    index.setdefault((path.parent.name, call, identity_of(builds["vendor"].program)), []).append(path)
        return index

    def _folders(self, hardware: Hardware, against: str | None) -> list[str]:
        """In the order in which they serve."""
        if hardware.is_gpu or against:
            return [against or hardware.name]
        # Machine code is the same whichever card of an architecture it was recorded on.
        alike = [name for name, other in self.hardware.items() if other.arch == hardware.arch]
        # One that cannot be read may be the very one to judge by, or the only sign of an architecture to gate.
        return [*self.unreadable_folders, hardware.name, *alike]

    def serves(self, hardware: Hardware) -> bool:
        """Whether it has any baseline for it."""
        folders = {*self.hardware, *self.unreadable_folders}
        return not folders.isdisjoint(self._folders(hardware, None))

    def baseline_of(self, test: str, hardware: Hardware) -> Baseline | None:
        """The first that can be read."""
        paths = (self.store.path(folder, test) for folder in self._folders(hardware, None))
        return next((baseline for _, baseline in self.store.readable(filter(self.store.has, paths))), None)

    def _load(self, folder: str, test: str) -> Baseline | None:
        baseline = self.store.load(folder, test)
        self._stored_calls[folder, test] = set(baseline.calls if baseline else ())
        return baseline

    def stored_calls(self, test: str, hardware: Hardware, against: str | None) -> tuple[Path, set[str]] | None:
        """The first baseline that is stored under the test's present id, and the names of its calls."""
        for folder in self._folders(hardware, against):
            if (folder, test) not in self._stored_calls:
                self._load(folder, test)
            if calls := self._stored_calls[folder, test]:
                return self.store.path(folder, test), calls
        return None

    def find(self, test: str, call: str, program: Program, hardware: Hardware, against: str | None) -> BaselineMatch:
        self.looked_up.setdefault(test, set()).add(identity_of(program))
        other_calls = set[str]()
        for folder in self._folders(hardware, against):
            notes: tuple[str, ...] = ()
            baseline = self._load(folder, test)
            if baseline is None and (baseline := self._adopt(folder, test, call, program)):
                notes = (f"adopted the baseline of {baseline.test}, which no longer exists",)
            if baseline and call in baseline.calls:
                return BaselineMatch(baseline.calls[call], folder == hardware.name, notes, (folder, baseline.test))
            other_calls.update(baseline.calls if baseline else ())
        if other_calls:
            names = ", ".join(repr(name or None) for name in sorted(other_calls))
            return BaselineMatch({}, True, (f"the baseline has no call with name={call or None!r}, only with {names}",))
        return BaselineMatch({}, True, self._elsewhere(test, hardware))

    def recipes(self, test: str, hardware: Hardware, match: BaselineMatch) -> Recipes | None:
        """The test's own; else those that the baseline was built with, which may be another card's or a renamed test's.

        With no GPU and no card's baseline, they are those of a card of that architecture, so that their code is gated.
        """
        places = [(hardware.name, test)]
        if match.place:
            places += [(match.place[0], test), match.place]
        if not hardware.is_gpu and (not match.place or match.place[0] == hardware.name):
            tests = {test: None} | ({match.place[1]: None} if match.place else {})
            places += [(folder, name) for name in tests for folder in self._recipe_folders]
            places += self._former_names(test) if self._recipe_folders else ()
        stored = (self.store.load_recipes(*place) for place in dict.fromkeys(places))
        return next((recipes for recipes in stored if recipes and recipes.hardware.arch == hardware.arch), None)

    def _former_names(self, test: str) -> list[tuple[str, str]]:
        """By folder, where no update has stored the test under its new name yet."""
        return [
            (folder, self.orphans[path].test)
            for (folder, _, identity), paths in self._adoptable.items()
            if identity in self.looked_up.get(test, ()) and not self.store.has(self.store.path(folder, test))
            for path in paths
        ]

    @cached_property
    def _recipe_folders(self) -> list[str]:
        return sorted({path.parent.parent.name for path in self.store.recipe_paths()})

    @cached_property
    def orphaned_recipes(self) -> dict[Path, str]:
        """With the test that each was for."""
        return self._of_gone_tests(self.store.recipe_paths())

    def heirs(self) -> dict[Path, str]:
        """The orphans that a renamed test needs, having no baseline of its own on their hardware yet."""
        if not self.orphans:
            return {}
        living = [(test, identity) for test, identities in self.looked_up.items() for identity in identities]
        for _, baseline in self.store.readable(path for path in self.store.paths() if path not in self.orphans):
            living += [(baseline.test, identity) for identity in _identities(baseline)]
        needy = {
            (folder, identity): test
            for folder in {path.parent.name for path in self.orphans}
            for test, identity in living
            if not self.store.has(self.store.path(folder, test))
        }
        return {
            path: needy[folder, identity]
            for (folder, _, identity), paths in self._adoptable.items()
            if (folder, identity) in needy
            for path in paths
        }

    def _adopt(self, folder: str, test: str, call: str, program: Program) -> Baseline | None:
        """A renamed test left a baseline with the same kernels and inputs."""
        fitting = [
            (
                self.orphans[path].calls[call]["vendor"].program.fingerprint != program.fingerprint,
                path in self._adopted,
                path,
            )
            for path in self._adoptable.get((folder, call, identity_of(program)), ())
        ]
        if not fitting:
            return None
        path = min(fitting)[-1]
        self._adopted.add(path)
        return self.orphans[path]

    def _elsewhere(self, test: str, hardware: Hardware) -> tuple[str, ...]:
        others = [
            name for name in self.hardware if name != hardware.name and self.store.has(self.store.path(name, test))
        ]
        if not others:
            return ()
        note = (
            f"there is no baseline for {hardware.name}, only for {', '.join(others)}. "
            "Record one with pytest --gpuperf-update"
        )
        kin = [name for name in others if self.hardware[name].arch == hardware.arch]
        kin.sort(key=lambda name: not self.hardware[name].is_gpu)
        return (f"{note}, or race the stored code with --gpuperf-against={kin[0]}" if kin else note,)
