"""One test's calls of the fixture, held until it is known whether the test passed."""

from collections.abc import Iterable

from pytest_gpuperf.baselines.format import Baseline, Calls
from pytest_gpuperf.gate import Gate, Outcome
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.settings import is_amd
from pytest_gpuperf.shipping.launches import Data, launches_to_ship
from pytest_gpuperf.verdicts import BuildReport, CallReport, Verdict
from pytest_gpuperf.workload.hardware import Hardware


class Ledger:
    def __init__(self, test: str, gate: Gate, no_gpu: str | None) -> None:
        self.test, self._gate, self.no_gpu = test, gate, no_gpu
        self.reports: list[CallReport] = []
        self.names: list[str | None] = []  # of the calls so far
        self.skipped_for_output = False
        self._to_store: dict[Hardware, Calls] = {}
        self._stored = False
        self.to_ship: list[Data] = []
        self._to_check: list[BuildReport] = []
        self.not_built: str | None = None  # why a call was not built for any hardware

    def add(self, hardware: Hardware, outcome: Outcome) -> None:
        self.reports.append(outcome.report)
        if not is_amd(hardware.arch) or hardware == self._gate.hardware[0]:  # which cannot run, so counts only if alone
            # A callable that is only a variant skips nothing where it cannot run.
            self._to_check += [b for b in outcome.report.builds if b.gating and (b.code_hash or b.name == VENDOR)]
        self._to_store.setdefault(hardware, {})[outcome.report.name or ""] = outcome.entries
        if not self._gate.settings.export or any(build.failed for build in outcome.report.builds):
            return
        if outcome.job:
            self.to_ship += launches_to_ship(outcome.report, outcome.builds, outcome.job, hardware.arch)
        else:
            self.to_ship.append({"test": outcome.report.label, "refused": "a Python callable has no binary"})

    def why_unchecked(self, builds: Iterable[BuildReport]) -> str | None:
        """Unless all of these ran."""
        build = next((build for build in builds if not build.checked_on), None)
        if build is None:
            return None
        return f"Numerics were not checked: {build.unchecked}" if build.unchecked else self.no_gpu

    def why_skipped(self) -> str | None:
        """For a test that raised nothing."""
        if self.not_built and not self.reports:
            return self.not_built
        if self._to_check and not any(build.checked_on or build.code_hash for build in self._to_check):
            return f"A Python callable runs only on a GPU. {self.no_gpu or ''}".strip()
        reason = None if self._gate.settings.gating else self.why_unchecked(self._to_check)
        return reason and f"Only compiled. {reason}"

    def add_invalid(self, message: str) -> None:
        self.reports.append(
            CallReport(self.test, None, self._gate.hardware[0].name, Verdict.INVALID.value, (), (message,))
        )

    def store(self, *, is_complete: bool) -> None:
        """In an update, write the baselines. The test's own asserts have passed by now."""
        settings, store = self._gate.settings, self._gate.lookup.store
        if not settings.update or any(build.failed for report in self.reports for build in report.builds):
            return
        if any(report.disturbances for report in self.reports):
            # A file with only some of its calls would lose the others' baselines.
            self.reports = [report.unrecorded(withheld=True) for report in self.reports]
            return
        for hardware, calls in self._to_store.items():
            old = store.load(hardware.name, self.test)
            # Only a test that ran to its end shows which calls it no longer makes.
            kept = old.calls if old and not (is_complete and settings.update == "all") else {}
            new = Baseline(self.test, hardware, kept | {name: entries for name, entries in calls.items() if entries})
            if new.calls and new != old:
                store.save(new)
        self._stored = True

    def final_reports(self) -> list[CallReport]:
        return self.reports if self._stored else [report.unrecorded() for report in self.reports]
