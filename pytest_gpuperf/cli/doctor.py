"""`gpuperf doctor`."""

import argparse
import platform
from collections import Counter
from collections.abc import Mapping
from importlib import metadata

from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.cli import noise, self_check
from pytest_gpuperf.cli.output import complain, say, say_table, with_progress
from pytest_gpuperf.devices import gpu
from pytest_gpuperf.devices.protocol import GpuDevice
from pytest_gpuperf.errors import BaselineError, GpuperfError, LiftError, NoGpuError, UnusableGpuError
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.targets import DEFAULT_ARCH
from pytest_gpuperf.report.table import duration
from pytest_gpuperf.sass import LIBRARIES, require_lifter
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.toolchain.extras import fitting_cuda, fitting_extra, installed_cuda, pytorch_cuda
from pytest_gpuperf.toolchain.toolkits import installed_triton, parts_of, pin
from pytest_gpuperf.toolchain.tools import NVDISASM, SANITIZER

OK, MISSING, PROBLEM = "ok", "missing", "PROBLEM"


class _Checklist:
    """Each line is printed as soon as it is known."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def add(self, state: str, what: str, detail: str) -> None:
        self.counts[state] += 1
        say(f"{state:8}{what:19}" + detail.replace("\n", f"\n{'':27}"))


def _compiler_works(checks: _Checklist, compiler: Compiler, hardware: Hardware) -> bool:
    try:
        noise.twins(compiler, hardware, noise.CASES[0][0])
    except GpuperfError as error:
        checks.add(PROBLEM, "nvcc", str(error))
        return False
    checks.add(OK, "nvcc", f"{compiler.nvcc.version} at {compiler.nvcc.path}; it compiles for {hardware.arch}")
    return True


def _open_gpu(checks: _Checklist, settings: Settings) -> GpuDevice | None:
    try:
        device = gpu.open_gpu(settings, 0, None, complain)
    except UnusableGpuError as error:
        checks.add(PROBLEM, "GPU", str(error))
        return None
    except NoGpuError as error:
        checks.add(
            MISSING,
            "GPU",
            f"{error}\nWithout one, the CPU checks results, and nothing is timed.",
        )
        return None
    hardware, driver = device.hardware, device.environment.get("driver", "unknown")
    checks.add(
        OK,
        "GPU",
        f"{hardware.model}, {hardware.arch}, {device.memory_bytes / 1e9:.0f} GB; baselines go under {hardware.name}",
    )
    if driver == "unknown":
        checks.add(MISSING, "NVML", "throttling cannot be seen without it: pip install nvidia-ml-py")
    else:
        checks.add(OK, "NVML", ", ".join(f"{name} {value}" for name, value in device.environment.items()))
    return device


def _kernel_runs(checks: _Checklist, compiler: Compiler, device: GpuDevice | None, settings: Settings) -> bool:
    place = "the GPU" if device else "the CPU"
    try:
        if device:
            self_check.on_gpu(compiler, device, settings)
        else:
            self_check.on_cpu(compiler, settings)
    except self_check.NoDeviceError as error:
        checks.add(MISSING, "test kernel", f"it was not run, as that needs a GPU or the lifter: {error}")
        return False
    except Exception as error:  # a broken installation can raise anything, and naming it is this command's job
        cause = str(error) if isinstance(error, GpuperfError) else f"{type(error).__name__}: {error}"
        checks.add(PROBLEM, "test kernel", f"it failed on {place}: {cause}")
        return False
    checks.add(OK, "test kernel", f"it ran on {place}, and its result is right")
    return True


def _check_extra(checks: _Checklist) -> None:
    installed, needed = installed_cuda(), pytorch_cuda()
    install = f'pip install "{fitting_extra()}"'
    if installed is None:
        checks.add(MISSING, "extra", f"for a GPU{', and to fit your PyTorch' if needed else ''}: {install}")
    elif needed in (None, installed):
        checks.add(OK, "extra", f"cu{installed}{', which fits your PyTorch' if needed else ''}")
    else:
        remedy = f"pip uninstall cupy-cuda{installed}x, then {install}"
        checks.add(MISSING, "extra", f"cu{installed} is installed, but your PyTorch is for CUDA {needed}: {remedy}")


def _check_lifter(checks: _Checklist) -> None:
    try:
        require_lifter()
    except LiftError as error:
        checks.add(MISSING, "lifter", f"{error}, for the pipeline lift and for checks on the CPU")
    else:
        checks.add(OK, "lifter", ", ".join(f"{name} {metadata.version(name)}" for name in LIBRARIES))


def _check_cupti(checks: _Checklist) -> None:
    from pytest_gpuperf.devices.cuda.trace import has_cupti  # it needs the extra that a GPU needs

    use = "for capture, and for callables that wait for the GPU"
    if has_cupti():
        checks.add(OK, "CUPTI", use)
    else:
        checks.add(MISSING, "CUPTI", f'only {use}: pip install "cuda-toolkit[cupti]=={fitting_cuda()}.*"')


def _check_triton(checks: _Checklist) -> dict[str, str]:
    version = installed_triton()
    if version is None:
        checks.add(MISSING, "Triton", 'only for Triton kernels: pip install "triton>=3.6"')
        return {}
    checks.add(OK, "Triton", version)
    return {"Triton": version}


def _check_baselines(checks: _Checklist, store: Store, device: GpuDevice | None, installed: Mapping[str, str]) -> None:
    counts, toolkits = Counter[str](), set[tuple[str, str]]()
    for path in with_progress(store.paths(), "reading baselines"):
        try:
            calls = store.read(path).calls
        except BaselineError as error:
            checks.add(PROBLEM, "baselines", str(error))
            continue
        counts[path.parent.name] += 1
        toolkits |= {part for builds in calls.values() for e in builds.values() for part in parts_of(e.toolkit).items()}
    listed = ", ".join(f"{count} for {name}" for name, count in counts.items()) or "none"
    if counts and (device is None or device.hardware.name in counts):
        checks.add(OK, "baselines", f"{listed}, in {store.root}")
    else:
        whose = f" for {device.hardware.name}" if device else ""
        checks.add(MISSING, "baselines", f"{listed}, in {store.root}. Record them{whose} with pytest --gpuperf-update")
    for name, version in sorted(toolkits):
        if installed.get(name, version) != version:
            advice = f"some were built with {name} {version}. To pin it: {pin(name, version)}"
            checks.add(MISSING, "baselines' toolkit", advice)


def _check_recipes(checks: _Checklist, store: Store) -> None:
    counts = Counter[str]()
    for path in store.recipe_paths():
        try:
            counts[store.read_recipes(path).hardware.name] += 1
        except BaselineError as error:
            checks.add(PROBLEM, "recipes", str(error))
    if counts:
        checks.add(OK, "recipes", ", ".join(f"{count} for {name}" for name, count in counts.items()))


def _measure_card(checks: _Checklist, device: GpuDevice, compiler: Compiler, settings: Settings) -> None:
    rows, disturbances = [], list[str]()
    for size, cache in with_progress(noise.CASES, "measuring noise"):
        workload, programs = noise.twins(compiler, device.hardware, size)
        with device.bench(workload.contents, settings.timeout_s) as bench:
            found = noise.measure(bench, programs, cache, settings.threshold, settings.budget_s)
            disturbances += bench.conditions().disturbances
        outcome = f"{found.verdict} after {found.rounds} rounds, {found.seconds:.2f} s"
        rows.append([duration(found.median_us), cache, found.method, f"{found.spread:.2%}", outcome])
    with device.bench({}, settings.timeout_s) as bench:
        peaks = bench.peaks()
    checks.add(
        PROBLEM if disturbances else OK,
        "quiet card",
        disturbances[0] if disturbances else "no other work, no throttling",
    )
    checks.add(
        OK,
        "peaks",
        f"{peaks.copy_gb_per_s:.0f} GB/s copying; TFLOP/s: {peaks.float32_tflop_per_s:.3g} in float32, "
        f"{peaks.float64_tflop_per_s:.3g} in float64, {peaks.tensor_tflop_per_s:.3g} in float16 with mma.sync",
    )
    say("", "The noise floor: two copies of one kernel, raced. In half of all rounds they are closer than the noise.")
    headers = ["kernel", "cache", "method", "noise", f"at a threshold of {100 * settings.threshold:g}%"]
    say_table(headers, rows, ("kernel", "noise"))


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    checks, compiler = _Checklist(), Compiler(settings.nvcc, settings.cache_dir)
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("pytest-gpuperf", "pytest"))
    checks.add(OK, "Python", f"{platform.python_version()}, with {versions}")
    _check_extra(checks)
    device = _open_gpu(checks, settings)
    try:
        compiles = _compiler_works(checks, compiler, device.hardware if device else Hardware.without_gpu(DEFAULT_ARCH))
        for tool, use in ((NVDISASM, "the instruction mix and SASS diffs"), (SANITIZER, "--gpuperf-sanitize")):
            path = tool.find()
            checks.add(OK if path else MISSING, tool.name, path or f"{tool.missing}, for {use}")
        _check_lifter(checks)
        if device:
            _check_cupti(checks)
        runs = compiles and _kernel_runs(checks, compiler, device, settings)
        installed = _check_triton(checks) | ({"CUDA": compiler.nvcc.version} if compiles else {})
        _check_baselines(checks, Store(settings.baselines), device, installed)
        _check_recipes(checks, Store(settings.baselines))
        if device and runs:
            _measure_card(checks, device, compiler, settings)
        elif device and compiles:
            say("", "The noise floor was not measured: the test kernel failed.")
        else:
            say("", f"The noise floor was not measured: that needs {'a GPU' if compiles else 'nvcc and a GPU'}.")
    finally:
        if device:
            device.close()
    return int(bool(checks.counts[PROBLEM]))
