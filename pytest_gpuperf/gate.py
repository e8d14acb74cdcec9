"""One test's way: build under each pipeline, check numerics, race the stored binaries, give the verdict."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pytest_gpuperf.baselines.format import Entry
from pytest_gpuperf.baselines.lookup import Found, Lookup
from pytest_gpuperf.devices.cpu.device import NEEDS_GPU, Cpu
from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.errors import CompileError, DeviceFaultError, GpuperfError, InputError, OwnPipelineError
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.settings import Settings, is_amd
from pytest_gpuperf.stages.build import Build, Plan, build_all, check_launchable, plan_builds
from pytest_gpuperf.stages.callables import with_callables, with_returned
from pytest_gpuperf.stages.check import Checker
from pytest_gpuperf.stages.expect import expectations
from pytest_gpuperf.stages.jobs import Workshop
from pytest_gpuperf.stages.judge import judge, unrecorded
from pytest_gpuperf.stages.lineup import line_up
from pytest_gpuperf.stages.record import fresh_entry, should_record
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.stages.summarize import summarize, with_changes
from pytest_gpuperf.stages.trial import Evidence, Trial, check_only
from pytest_gpuperf.stages.tuned import Builder, with_recipe
from pytest_gpuperf.stats import Floats
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.verdicts import BuildReport, CallReport, Peaks, Verdict, worst
from pytest_gpuperf.workload.arrays import Array, Output
from pytest_gpuperf.workload.binding import MAIN
from pytest_gpuperf.workload.hardware import DEFAULT_ARCH, Hardware

_ONLY_COMPILED = "code for AMD's cards is only compiled and compared, never run or timed"


@dataclass(frozen=True)
class Outcome:
    report: CallReport
    outputs: dict[Output, Array | None] = field(default_factory=dict)  # None if nothing could run
    vendor_times_us: Floats | None = None
    entries: dict[str, Entry] = field(default_factory=dict)  # what an update leaves stored
    builds: list[Build] = field(default_factory=list)  # as they were judged
    job: Job | None = None  # of the main launches


class Gate:
    def __init__(self, settings: Settings, lookup: Lookup, device: Device | None, cpu: Cpu | None = None) -> None:
        """`cpu` checks numerics where there is no `device`."""
        self.settings, self.lookup, self.device, self.cpu = settings, lookup, device, cpu
        self.compiler = Compiler(settings.nvcc, settings.cache_dir)
        self._peaks: Peaks | None = None
        compiled_only = [Hardware.without_gpu(arch) for arch in settings.arch if is_amd(arch)]
        self.hardware = [device.hardware, *compiled_only] if device else self._hardware_to_compile_for()

    def _hardware_to_compile_for(self) -> list[Hardware]:
        known = sorted(self.lookup.hardware.values(), key=lambda hardware: hardware.is_gpu)
        against = self.lookup.hardware.get(self.settings.against or "")
        known = [against] if against else known
        stored = sorted({hardware.arch for hardware in known if self.settings.gating or not is_amd(hardware.arch)})
        if all(map(is_amd, stored)):  # which alone would check no result, and skip all CUDA
            stored.append(DEFAULT_ARCH)
        archs = sorted(self.settings.arch or stored, key=is_amd)  # a test reads the first's outputs
        # A launch that is sized to the card must come out as it did for the baseline.
        return [Hardware.without_gpu(arch, next((h.sm_count for h in known if h.arch == arch), None)) for arch in archs]

    def runs_for(self, request: Request) -> list[tuple[Request, Hardware]]:
        """CUDA C++ does not compile for AMD's cards. So there, only variants that are all Triton are left."""
        portable = {name: own for name, own in request.variants.items() if all(launch.triton for launch in own)}
        return [
            (replace(request, variants=portable, callables={}) if is_amd(hardware.arch) else request, hardware)
            for hardware in self.hardware
            if MAIN in portable or not is_amd(hardware.arch)
        ]

    def run(self, request: Request, hardware: Hardware) -> Outcome:
        device, cpu = (None, None) if is_amd(hardware.arch) else (self.device, self.cpu)
        settings = self.settings
        memory_bytes = device.memory_bytes if device else None
        workshop = Workshop(settings, self.compiler, hardware)
        try:
            request = with_returned(request, device, settings.timeout_s) if device else request
            workload, jobs = workshop.jobs(request.variants, memory_bytes, request.callables, request.returned)
            builds = build_all(plan_builds(request, settings, hardware.arch), jobs, settings)
        except (CompileError, DeviceFaultError) as error:
            return Outcome(self._not_built(request, hardware, error))
        for build in builds:
            if build.pipeline == VENDOR or build.pipeline in settings.own_pipelines:
                check_launchable(build.program, hardware)
        builds, job, notes = with_callables(builds, request, workload), jobs.get(MAIN), tuple[str, ...]()
        found = self._find_baseline(request, builds[0], hardware)
        if job:
            builder = Builder(workshop, workload, job, request.tunable, request.variants[MAIN])
            builds, notes = self._apply_recipe(request, builds, found, builder)
        will_run = device is not None or (cpu is not None and any(cpu.can_run(b.program) for b in builds))
        expected = expectations(request, workload.outputs, will_run=will_run)

        if device is not None:
            with device.bench(workload.contents, settings.timeout_s) as bench:
                checker = Checker(bench, expected)
                evidence = Trial(bench, checker, request, settings, device.environment).run(builds, found)
                if settings.html and evidence.race and not self._peaks:
                    with suppress(DeviceFaultError):  # the report then has no roofline, and says so
                        self._peaks = bench.peaks()
            results = checker.vendor_outputs
        elif cpu is not None:
            with cpu.bench(workload.contents) as observer:
                evidence, results = check_only(Checker(observer, expected), builds, found, request)
        else:
            unchecked = {build.program.key: _ONLY_COMPILED for build in builds if is_amd(hardware.arch)}
            unchecked |= {build.program.key: NEEDS_GPU for build in builds if build.program.python}
            evidence, results = Evidence(line_up(builds, found, request, {}), unchecked=unchecked), {}

        reports, entries = self._conclude(request, hardware, found, evidence)
        vendor = builds[0].program
        report = CallReport(
            request.test,
            request.name,
            hardware.name,
            worst(report.verdict for report in reports if report.gating).value,
            tuple(reports),
            found.notes + notes,
            gpu=device.uuid if device else None,
            timed_at=evidence.timed_at,
            disturbances=evidence.disturbances,
            flops=request.flops,
            bytes_moved=request.bytes_moved,
            array_bytes=vendor.array_bytes,
            peaks=self._peaks,
        )
        outputs = {output: results.get(name) for name, output in workload.outputs.items()}
        vendor_times_us = evidence.race.times_us.get(vendor.key) if evidence.race else None
        return Outcome(report, outputs, vendor_times_us, entries, [c.build for c in evidence.contestants], job)

    def _find_baseline(self, request: Request, vendor: Build, hardware: Hardware) -> Found:
        if not self.settings.gating:
            return Found({}, same_hardware=True)
        against = self.settings.against if hardware in self._facing_other_baselines() else None
        return self.lookup.find(request.test, request.name or "", vendor.program, hardware, against)

    def _facing_other_baselines(self) -> list[Hardware]:
        """--gpuperf-against leaves the other maker's hardware with its own."""
        other = self.lookup.hardware.get(self.settings.against or "")
        return [h for h in self.hardware if other and is_amd(h.arch) == is_amd(other.arch)] or self.hardware

    def _apply_recipe(
        self, request: Request, builds: list[Build], found: Found, builder: Builder
    ) -> tuple[list[Build], tuple[str, ...]]:
        store, hardware, call = self.lookup.store, builder.workshop.hardware, request.name or ""
        recipes = self.lookup.recipes(request.test, hardware, found)
        if recipes is None:
            return builds, ()
        path = os.path.relpath(store.recipe_path(recipes.hardware.name, recipes.test), self.settings.root)
        if call not in recipes.calls:
            return builds, (f"{path} has no recipe for the call with name={request.name!r}",)
        if self.settings.update and recipes.test != request.test and recipes.hardware == hardware:
            for name, recipe in recipes.calls.items():  # a renamed test takes them along, as it does its baseline
                store.save_recipe(hardware, request.test, name, recipe)
        return with_recipe(builds, recipes.calls[call], path, request.test, builder), ()

    def _conclude(
        self, request: Request, hardware: Hardware, found: Found, evidence: Evidence
    ) -> tuple[list[BuildReport], dict[str, Entry]]:
        update, entries = self.settings.update, dict(found.entries)
        if update and not found.same_hardware:
            own = self.lookup.store.load(hardware.name, request.test)
            entries = dict(own.calls.get(request.name or "", {})) if own else {}
        if update == "all":
            # Other pipelines' entries stay; those of a variant that was removed, or became a callable, go.
            names = {contestant.build.name for contestant in evidence.contestants}
            entries = {
                n: e for n, e in entries.items() if n in names or (n.rpartition("/")[0] or MAIN) in request.variants
            }
        reports, environment = {}, self.device.environment if self.device else {}
        # Callables come last, since each is held to a binary that stays stored.
        for contestant in sorted(evidence.contestants, key=lambda c: bool(c.build.program.python)):
            build = contestant.build
            judgement = judge(contestant, evidence, request, gating=self.settings.gating)
            fresh = fresh_entry(contestant, request.cache, evidence, environment, entries)
            stored = entries.get(build.name)
            recorded = should_record(
                update, contestant, judgement.verdict, stored, fresh, was_judged=found.same_hardware
            )
            if withheld := recorded and bool(evidence.disturbances):
                judgement, recorded = unrecorded(judgement, contestant, evidence), False
            if recorded:
                entries[build.name] = fresh
            report = summarize(contestant, judgement, evidence, request, self.settings, recorded)
            reports[build.name] = with_changes(
                replace(report, withheld=withheld), contestant, hardware.arch, self.settings
            )
        return [reports[contestant.build.name] for contestant in evidence.contestants], entries

    def _not_built(self, request: Request, hardware: Hardware, error: GpuperfError) -> CallReport:
        crashed = Verdict.CRASHED.value
        plans = plan_builds(request, self.settings, hardware.arch)
        if isinstance(error, DeviceFaultError):  # in the run that was to show a callable's outputs
            plans = [Plan(MAIN, VENDOR, True)]
        elif isinstance(error, OwnPipelineError):
            plans = [plan for plan in plans if plan.pipeline == error.pipeline]
        builds = tuple(BuildReport(plan.name, crashed, plan.gating, failed=plan.gating) for plan in plans)
        return CallReport(request.test, request.name, hardware.name, crashed, builds, (str(error),))

    def check_against(self) -> None:
        """Whether --gpuperf-against names hardware whose binaries can run here."""
        name, known = self.settings.against, self.lookup.hardware
        if name is None:
            return
        if name not in known:
            raise InputError(
                f"{self.lookup.store.root} has no baselines for {name!r}. It has: {', '.join(known) or 'none'}"
            )
        if other := next((h.arch for h in self._facing_other_baselines() if h.arch != known[name].arch), None):
            raise InputError(f"the binaries stored for {name} are for {known[name].arch}, but this run is for {other}")
