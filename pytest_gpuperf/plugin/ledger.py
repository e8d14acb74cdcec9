"""One test's calls of the fixture, held until it is known whether the test passed."""

from dataclasses import replace

from pytest_gpuperf.baselines.format import Baseline, Calls
from pytest_gpuperf.gate import Gate, Outcome
from pytest_gpuperf.verdicts import CallReport, Verdict
from pytest_gpuperf.workload.hardware import Hardware


class Ledger:
    def __init__(self, test: str, gate: Gate, no_gpu: str | None) -> None:
        self._test, self._gate, self.no_gpu = test, gate, no_gpu
        self.reports: list[CallReport] = []
        self.names: list[str | None] = []  # of the calls so far
        self.skipped_for_output = False
        self._to_store: dict[Hardware, Calls] = {}
        self._stored = False

    def add(self, hardware: Hardware, outcome: Outcome) -> None:
        self.reports.append(outcome.report)
        self._to_store.setdefault(hardware, {})[outcome.report.name or ""] = outcome.entries

    def add_invalid(self, message: str) -> None:
        self.reports.append(
            CallReport(self._test, None, self._gate.hardware[0].name, Verdict.INVALID.value, (), (message,))
        )

    def store(self, *, is_complete: bool) -> None:
        """In an update, write the baselines. The test's own asserts have passed by now."""
        settings, store = self._gate.settings, self._gate.lookup.store
        if not settings.update or any(build.failed for report in self.reports for build in report.builds):
            return
        for hardware, calls in self._to_store.items():
            old = store.load(hardware.name, self._test)
            # Only a test that ran to its end shows which calls it no longer makes.
            kept = old.calls if old and not (is_complete and settings.update == "all") else {}
            new = Baseline(self._test, hardware, kept | {name: entries for name, entries in calls.items() if entries})
            if new.calls and new != old:
                store.save(new)
        self._stored = True

    def final_reports(self) -> list[CallReport]:
        if self._stored:
            return self.reports
        return [replace(r, builds=tuple(replace(b, recorded=False) for b in r.builds)) for r in self.reports]
