"""When searches run: ahead of each call's gate, or after the last of a test's parameters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pytest

from pytest_gpuperf.baselines.recipes import Recipe
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.devices.protocol import GpuDevice
from pytest_gpuperf.gate.pending import PendingWrites
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.gate.run import Gate
from pytest_gpuperf.plugin.progress import Progress
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.tuning.tuner import Tuner
from pytest_gpuperf.verdicts import TuningReport

Waiting = list[tuple[Request, PendingWrites]]


def _family(item: pytest.Item) -> object:
    return item.parent, getattr(item, "originalname", item.name)


class Tuning:
    def __init__(
        self, gate: Gate, gpu: GpuDevice, store: Store, progress: Progress, items: Sequence[pytest.Item]
    ) -> None:
        context = BuildContext(gate.settings, gate.compiler, gpu.hardware)
        self._tuner = Tuner(gate, context, gpu, store, progress.show)
        self._progress, self._is_across = progress, gate.settings.tune_across
        self._last = {_family(item): item for item in items}
        self._waiting: dict[object, dict[str, Waiting]] = defaultdict(lambda: defaultdict(list))  # by family and call
        self._reports: list[tuple[TuningReport, PendingWrites]] = []

    def _tune(self, waiting: Waiting) -> list[Recipe | None]:
        try:
            results = self._tuner.tune([request for request, _ in waiting])
        finally:
            self._progress.end()
        for tuned, (_, pending) in zip(results, waiting, strict=True):
            self._reports.append((tuned.report, pending))
        return [tuned.recipe for tuned in results]

    def take(self, item: pytest.Item, request: Request, pending: PendingWrites) -> Request:
        """Returns it with the recipe that was found, unless the search is for later."""
        if self._is_across and request.subjects.is_written_out:
            self._waiting[_family(item)][request.call].append((request, pending))
            return request
        (recipe,) = self._tune([(request, pending)])
        return replace(request, recipe=recipe)

    def after(self, item: pytest.Item) -> list[PendingWrites]:
        """Returns those of earlier tests, and of this one, that now hold a recipe."""
        if self._last.get(_family(item)) is not item:
            return []
        added = []
        for waiting in self._waiting.pop(_family(item), {}).values():
            for recipe, (request, pending) in zip(self._tune(waiting), waiting, strict=True):
                if recipe:
                    pending.add_recipe(self._tuner.device.hardware, request.call, recipe)
                    added.append(pending)
        return added

    def take_reports(self) -> list[TuningReport]:
        """Once their tests have ended."""
        reports = []
        for report, pending in self._reports:
            if report.recipe and not pending.may_write:
                note = "no recipe was written, as the test did not pass"
                report = replace(report, recipe=None, notes=(*report.notes, note))
            reports.append(report)
        self._reports = []
        return reports
