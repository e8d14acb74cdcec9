"""The gate: build, check, capture, rebuild, measure, compare, record. Stages return values, and write no baseline."""

from collections.abc import Sequence

from pytest_gpuperf.baselines.base import Base
from pytest_gpuperf.baselines.lookup import Lookup
from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.gate.baselines import Baselines
from pytest_gpuperf.gate.build import Built, NotBuiltError, build
from pytest_gpuperf.gate.capture import capture
from pytest_gpuperf.gate.check import check
from pytest_gpuperf.gate.checker import Checker
from pytest_gpuperf.gate.compare import compare
from pytest_gpuperf.gate.measure import measure
from pytest_gpuperf.gate.rebuild import rebuild
from pytest_gpuperf.gate.record import record
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.gate.summarize import Outcome, summarize
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.toolchain.compiler import Compiler


class Gate:
    def __init__(self, settings: Settings, lookup: Lookup, devices: Sequence[Device], base: Base | None) -> None:
        """Raises InputError if --gpuperf-against names hardware whose binaries cannot run here."""
        self.settings, self.devices = settings, devices
        self.compiler = Compiler(settings.nvcc, settings.cache_dir)
        self.baselines = Baselines(settings, lookup, [device.hardware for device in devices], base)

    def run(self, request: Request, device: Device) -> Outcome:
        settings = self.settings
        try:
            built = build(request, device, self.compiler, self.baselines, settings)
        except NotBuiltError as error:
            return Outcome(error.report)
        with device.bench(built.workload.contents, settings.timeout_s) as bench:
            checker = Checker(bench, built.expectations)
            checked = check(built, checker, settings)
            built, checked = capture(built, checked, checker, settings, self.baselines)
            context = BuildContext(settings, self.compiler, device.hardware)
            built, checked = rebuild(built, checked, checker, context, self.baselines)
            measured = measure(built, checked, checker, settings)
        compared = compare(measured, request)
        recorded = record(built, measured, compared, settings.update, binaries_suffice=settings.records_a_base)
        return summarize(built, checked, measured, compared, recorded, settings)

    def up_to_capture(self, request: Request, device: Device) -> Built:
        """For a search, which needs a callable's launches before they are judged. Raises NotBuiltError."""
        built = build(request, device, self.compiler, self.baselines, self.settings)
        with device.bench(built.workload.contents, self.settings.timeout_s) as bench:
            checker = Checker(bench, built.expectations)
            checked = check(built, checker, self.settings)
            built, _ = capture(built, checked, checker, self.settings, self.baselines)
        return built
