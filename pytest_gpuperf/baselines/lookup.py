"""Which baseline a test is judged against."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_gpuperf.baselines.format import Baseline, Entry
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.workload.hardware import Hardware
from pytest_gpuperf.workload.program import Program, Role


@dataclass(frozen=True)
class Found:
    entries: dict[str, Entry]
    same_hardware: bool  # so its times mean something here
    notes: tuple[str, ...] = ()


def _identity(program: Program) -> object:
    arrays = [(buffer.layout, buffer.checksum) for buffer in program.buffers if buffer.role is not Role.SCRATCH]
    return tuple(code.kernel for code in program.codes), tuple(arrays)


def _identities(baseline: Baseline) -> set[object]:
    return {_identity(builds["vendor"].program) for builds in baseline.calls.values() if "vendor" in builds}


class Lookup:
    def __init__(self, store: Store, collected: Collection[str], is_gone: Callable[[str], bool]) -> None:
        self.store, self._collected, self._is_gone = store, collected, is_gone
        self._adopted: set[Path] = set()
        self.looked_up: dict[str, set[object]] = {}  # what each test of this run launches

    @cached_property
    def hardware(self) -> dict[str, Hardware]:
        return self.store.hardware()

    @cached_property
    def orphans(self) -> dict[Path, Baseline]:
        """The baselines of tests that no longer exist."""
        return {path: found for path, found in self.store.other_than(self._collected) if self._is_gone(found.test)}

    def find(self, test: str, call: str, program: Program, hardware: Hardware, against: str | None) -> Found:
        self.looked_up.setdefault(test, set()).add(_identity(program))
        folders, other_calls = [against or hardware.name], set[str]()
        if not hardware.is_gpu and not against:
            # Machine code is the same whichever card of an architecture it was recorded on.
            folders += [name for name, other in self.hardware.items() if other.arch == hardware.arch]
        for folder in folders:
            notes: tuple[str, ...] = ()
            baseline = self.store.load(folder, test)
            if baseline is None and (baseline := self._adopt(folder, test, call, program)):
                notes = (f"adopted the baseline of {baseline.test}, which no longer exists",)
            if baseline and call in baseline.calls:
                return Found(baseline.calls[call], folder == hardware.name, notes)
            other_calls.update(baseline.calls if baseline else ())
        if other_calls:
            names = ", ".join(repr(name or None) for name in sorted(other_calls))
            return Found({}, True, (f"the baseline has no call with name={call or None!r}, only with {names}",))
        return Found({}, True, self._elsewhere(test, hardware))

    def heirs(self) -> dict[Path, str]:
        """The orphans that a renamed test needs, having no baseline of its own on their hardware yet."""
        living = {test: set(identities) for test, identities in self.looked_up.items()}
        for path, baseline in self.store.other_than(()) if self.orphans else ():
            if path not in self.orphans:
                living.setdefault(baseline.test, set()).update(_identities(baseline))
        return {
            path: test
            for path, orphan in self.orphans.items()
            for test, identities in living.items()
            if identities & _identities(orphan) and not self.store.path(path.parent.name, test).exists()
        }

    def _adopt(self, folder: str, test: str, call: str, program: Program) -> Baseline | None:
        """A renamed test left a baseline with the same kernels and inputs."""
        fitting = [
            (vendor.program.fingerprint != program.fingerprint, path in self._adopted, path)
            for path, orphan in self.orphans.items()
            if path.parent.name == folder
            and (vendor := orphan.calls.get(call, {}).get("vendor"))
            and _identity(vendor.program) == _identity(program)
        ]
        if not fitting:
            return None
        path = min(fitting)[-1]
        self._adopted.add(path)
        return self.orphans[path]

    def _elsewhere(self, test: str, hardware: Hardware) -> tuple[str, ...]:
        others = [name for name in self.hardware if name != hardware.name and self.store.path(name, test).exists()]
        if not others:
            return ()
        note = (
            f"there is no baseline for {hardware.name}, only for {', '.join(others)}. "
            "Record one with pytest --gpuperf-update"
        )
        kin = [name for name in others if self.hardware[name].arch == hardware.arch]
        kin.sort(key=lambda name: not self.hardware[name].is_gpu)
        return (f"{note}, or race the stored code with --gpuperf-against={kin[0]}" if kin else note,)
