"""When searches run: ahead of each call's gate, or after the last of a test's parameters."""

from collections import defaultdict
from collections.abc import Sequence

import pytest

from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.gate import Gate
from pytest_gpuperf.plugin.progress import Progress
from pytest_gpuperf.stages.jobs import Workshop
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.tuning.tuner import Tuner
from pytest_gpuperf.verdicts import TuningReport
from pytest_gpuperf.workload.binding import MAIN


def _family(item: pytest.Item) -> object:
    return item.parent, getattr(item, "originalname", item.name)


class Tuning:
    def __init__(self, gate: Gate, device: Device, progress: Progress, items: Sequence[pytest.Item]) -> None:
        workshop = Workshop(gate.settings, gate.compiler, device.hardware)
        self._tuner, self._progress = Tuner(workshop, device, gate.lookup.store, progress.show), progress
        self._last = {_family(item): item for item in items}
        self._waiting: dict[object, dict[str | None, list[Request]]] = defaultdict(lambda: defaultdict(list))
        self._is_across, self._reports = gate.settings.tune_across, list[TuningReport]()

    def _tune(self, requests: Sequence[Request]) -> None:
        try:
            self._reports += self._tuner.tune(requests)
        finally:
            self._progress.end()

    def take(self, item: pytest.Item, request: Request) -> None:
        if MAIN in request.callables:
            note = "not tuned, as a Python callable has no compiler settings to search"
            self._reports.append(
                TuningReport(request.test, request.name, self._tuner.device.hardware.name, notes=(note,))
            )
        elif self._is_across:
            self._waiting[_family(item)][request.name].append(request)
        else:
            self._tune([request])

    def after(self, item: pytest.Item) -> None:
        if self._last.get(_family(item)) is item:
            for requests in self._waiting.pop(_family(item), {}).values():
                self._tune(requests)

    def take_reports(self) -> list[TuningReport]:
        reports, self._reports = self._reports, []
        return reports
