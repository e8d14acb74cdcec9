"""One test's calls of the fixture: their reports, what they have to ship, and whether they checked anything."""

from collections.abc import Iterable

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.gate.pending import PendingWrites
from pytest_gpuperf.gate.summarize import Outcome
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.shipping.launches import Data, launches_to_ship
from pytest_gpuperf.verdicts import BuildReport, CallReport, Verdict


class CallLog:
    def __init__(
        self, test: str, pending: PendingWrites, settings: Settings, no_gpu: str | None, missing_tool: str | None
    ) -> None:
        """`no_gpu` is what to say of a run that has none, and `missing_tool` why the CPU cannot stand in for it."""
        self.test, self.pending, self.no_gpu = test, pending, no_gpu
        self._settings, self._missing_tool = settings, missing_tool
        self._reports: list[CallReport] = []
        self._to_check: list[BuildReport] = []
        self.names: list[str | None] = []  # of the calls so far
        self.turn_starts_at = 0  # among those, if the test runs once for each architecture
        self.to_ship: list[Data] = []
        self.skipped_for_output = False
        self.not_built: str | None = None  # why a call was not built for any hardware
        self.warning: str | None = None  # about the test as a whole
        self.remarks: list[str] = []
        self.kernels_seen: list[str] | None = None  # under --gpuperf-capture: all that it launched

    def add(self, hardware: Hardware, outcome: Outcome, *, is_first_device: bool) -> None:
        report = outcome.report
        # A call may have been made before the test asked for its device, and then again in that device's turn.
        self._reports = [each for each in self._reports if (each.name, each.hardware) != (report.name, report.hardware)]
        self._reports.append(report)
        self.pending.add(hardware, report, outcome.recorded)
        # Hardware that never runs anything counts only if there is no other.
        if is_first_device or not hardware.target.why_not_run:
            # A variant that has no code of ours skips nothing where it cannot run.
            self._to_check += [row for row in report.builds if row.gating and (row.code_hash or row.name == VENDOR)]
        if self._settings.export and not outcome.has_failed:
            self.to_ship += launches_to_ship(report, outcome.builds, outcome.job, hardware.arch)

    def add_invalid(self, message: str, hardware: Hardware) -> None:
        self._reports.append(CallReport(self.test, None, hardware.name, Verdict.INVALID.value, (), (message,)))

    def require_tools(self) -> None:
        """Under --gpuperf-strict, results may go unchecked only for a reason of their own."""
        has_no_reason = any(not build.checked_on and not build.unchecked for build in self._to_check)
        if self._settings.strict and self._missing_tool and has_no_reason:
            raise InputError(f"--gpuperf-strict, but the results could not be checked: {self._missing_tool}")

    def why_unchecked(self, builds: Iterable[BuildReport]) -> str | None:
        """Unless all of these ran."""
        build = next((build for build in builds if not build.checked_on), None)
        if build is None:
            return None
        return f"Numerics were not checked: {build.unchecked}" if build.unchecked else self.no_gpu

    def why_skipped(self) -> str | None:
        """For a test that raised nothing."""
        if self.not_built and not self._reports:
            return self.not_built
        reason = self.why_unchecked(self._to_check)
        if reason and not any(build.checked_on or build.code_hash for build in self._to_check):
            return f"Nothing was compiled or run. {reason}"
        if reason and not self._settings.gating:
            return f"Only compiled. {reason}"
        return None

    def final_reports(self) -> list[CallReport]:
        return list(map(self.pending.as_written, self._reports))
