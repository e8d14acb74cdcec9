"""The third stage: a callable that is right gives way to the launches that it makes, if their replay is right too."""

from dataclasses import dataclass, replace

from pytest_gpuperf.capture.assembly import Assembler, Captured
from pytest_gpuperf.capture.recording import NO_KERNEL
from pytest_gpuperf.devices.protocol import Bench
from pytest_gpuperf.errors import CaptureError, DeviceFaultError
from pytest_gpuperf.gate.baselines import Baselines
from pytest_gpuperf.gate.build import Built
from pytest_gpuperf.gate.check import Checked
from pytest_gpuperf.gate.checker import WAITS, Checker, Finding
from pytest_gpuperf.gate.expect import like_the_real_call
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.subjects.captured import captured_call, with_captured_arrays

_WAITS_UNSEEN = "it waits for the GPU. How long the host takes is not gated, unless the test gives max_host_us="
_OLD_BASELINE = "its baseline has no binaries, so it is gated on times. To store them, run --gpuperf-update"


def capture(
    built: Built, checked: Checked, checker: Checker, settings: Settings, baselines: Baselines
) -> tuple[Built, Checked]:
    bench, vendor = checker.bench, checked.findings.get(built.builds[0].program.key)
    if not settings.gating or not isinstance(bench, Bench) or vendor is None or vendor.failure:
        return built, checked
    assembler = Assembler(built.workload.buffers.values())
    stage = _Capturing(built, bench, checker, settings, assembler, dict(checked.findings))
    builds = [stage.or_captured(build) for build in built.builds]
    built = replace(stage.built, builds=builds)
    if builds[0].program.captured_from and not built.baseline.entries:  # its kernels may show whose heir it is
        baseline = baselines.find(built.request, builds[0].program, built.device.hardware)
        own_entries = baselines.own_entries(built.request, built.device.hardware, baseline)
        built = replace(built, baseline=baseline, own_entries=own_entries)
    return built, replace(checked, findings=stage.findings)


def _fault_of(replay: Finding, live: Finding) -> str | None:
    if replay.failure:
        return f"its replay is {replay.failure}: {replay.problems[0]}"
    if live.repeatable and replay.repeatable and (replay.ulps_from_vendor or 0) > (live.ulps_from_vendor or 0):
        return "its replay gives other bits than the call itself, though each always gives the same"
    return None


@dataclass
class _Capturing:
    built: Built  # which gains the arrays and the results that are captured
    bench: Bench
    checker: Checker
    settings: Settings
    assembler: Assembler
    findings: dict[str, Finding]

    def or_captured(self, build: Build) -> Build:
        live = self.findings[build.program.key]
        if build.program.is_replayable or live.failure:
            return build
        build = replace(build, host_us=live.habits.host_us, waits=live.habits.waits)
        if not self.settings.capture_callables:
            return build
        try:
            recording = self.bench.record(build.program)
            build = replace(build, peak_bytes=recording.peak_bytes)
            if recording.refusal == NO_KERNEL:
                build = replace(build, called=build.program)
            program = self._trusted(captured_call(build.program, recording, self.assembler), live)
        except (CaptureError, DeviceFaultError) as error:
            return replace(build, notes=(f"it was not captured, as {error}",))
        stored = self.built.baseline.entries.get(build.name)
        if stored and not stored.program.is_replayable and self.settings.update != "all":
            return replace(build, called=build.program, unused_replay=program, notes=(_OLD_BASELINE,))
        return replace(build, program=program, called=build.program)

    def _trusted(self, captured: Captured, live: Finding) -> Program:
        """Raises CaptureError unless a replay, from poisoned outputs, gives the real call's results."""
        self._take_in(captured)
        faults = []
        for interpretation in captured.interpretations(self.settings.cache_dir):
            replay = self.checker.examine_newcomer(interpretation.program)
            if fault := _fault_of(replay, live):
                faults.append(fault)
                continue
            notes = tuple(_WAITS_UNSEEN if note == WAITS else note for note in live.notes)
            self.findings[interpretation.program.key] = replace(replay, notes=notes)
            return interpretation.program
        raise CaptureError(faults[0])

    def _take_in(self, captured: Captured) -> None:
        self.bench.add(captured.contents)
        expectations = dict(self.built.expectations)
        for name, (output, real) in captured.real_results.items():
            expectations[name] = like_the_real_call(self.built.request, output, real)
            self.checker.expect(name, expectations[name])
        workload = with_captured_arrays(self.built.workload, captured)
        self.built = replace(self.built, workload=workload, expectations=expectations)
