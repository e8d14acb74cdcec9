"""With --gpuperf-export, ships the builds of a run that passed."""

from pathlib import Path

import pytest

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.shipping.folder import check_replaceable, export
from pytest_gpuperf.shipping.launches import Data, without_disputes


class Export:
    def __init__(self, folder: Path) -> None:
        self.folder, self._launches = folder, list[Data]()
        self._failed: set[str] = set()
        try:
            check_replaceable(folder)
        except InputError as error:
            raise pytest.UsageError(f"cannot export: {error}") from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "wasxfail") and report.skipped:  # its failure lets the run pass
            self._failed.add(report.nodeid)
        if report.nodeid not in self._failed:
            self._launches += getattr(report, "gpuperf", {}).get("to_ship", ())

    def write(self, shown: str, *, has_passed: bool) -> list[str]:
        """Returns what to say of it. Raises InputError."""
        if not has_passed:
            return [f"Nothing was exported to {shown}, as the run did not pass."]
        refusals = {f"{x['test']} is not exported: {x['refused']}": None for x in self._launches if "refused" in x}
        launches = without_disputes([launch for launch in self._launches if "refused" not in launch])
        if not launches:
            why = "".join(f"\n{refusal}" for refusal in refusals) or ", as no kernel was built"
            raise InputError(f"nothing was exported{why}")
        kernels = export(self.folder, launches)
        tuned = sum(len(build["tuned"]) for kernel in kernels.values() for build in kernel["architectures"].values())
        return [
            *refusals,
            *(
                f"{launch['test']} ships only the vendor's build for {launch['arch']}: {launch['left_out']}"
                for launch in launches
                if launch["left_out"]
            ),
            f"Exported {len(kernels)} kernel{'s' * (len(kernels) != 1)} to {shown}, "
            f"with a tuned build for {tuned} launch{'es' * (tuned != 1)}.",
        ]
