"""Makes builds of what was captured from a callable, or from a test's own launch."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_gpuperf.capture.assembly import Assembler, Captured
from pytest_gpuperf.capture.recording import Recording
from pytest_gpuperf.equivalence.tolerance import FLOAT_TYPES
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines import LIFTS, OPTIMIZED, pipeline_named
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.workload.binding import MAIN, Workload
from pytest_gpuperf.workload.function import LiveCall

if TYPE_CHECKING:
    from pytest_gpuperf.subjects.recipes import Builder


def captured_call(live: Program, recording: Recording, assembler: Assembler) -> Captured:
    """Raises CaptureError."""
    call = live.host_call
    assert isinstance(call, LiveCall)
    given = [buffer for buffer in live.buffers if buffer.name not in call.returned]
    returned = [buffer for buffer in live.buffers if buffer.name in call.returned]
    return assembler.of_call(recording, call.name, given, returned)


def workload_of(captured: Captured) -> Workload:
    """For a program that has no arrays but those that were captured with it."""
    outputs = {name: output for name, (output, _) in captured.real_results.items()}
    return with_captured_arrays(Workload({}, {}, {}, dict(outputs), {}), captured)


def with_captured_arrays(workload: Workload, captured: Captured) -> Workload:
    """Only those of floats count as the test's own. Nothing says what a library relies on in the others."""
    buffers = workload.buffers | {buffer.name: buffer for buffer in captured.program.buffers}
    arrays = dict(workload.arrays)
    for name, data in captured.contents.items():
        if buffers[name].dtype in FLOAT_TYPES:
            arrays[name] = name, data.view(buffers[name].dtype)
    return replace(workload, buffers=buffers, contents={**workload.contents, **captured.contents}, arrays=arrays)


def builder_of(program: Program, workload: Workload, context: BuildContext) -> "Builder":
    from pytest_gpuperf.pipelines.captured import job_of
    from pytest_gpuperf.subjects.recipes import Builder  # which imports every pipeline

    job = job_of(program, context.compiler, context.hardware.sm_count)
    return Builder(context, workload, job, tunable=None, launches=())


def lifted_builds(vendor: Build, context: BuildContext) -> list[Build]:
    """Under those of the run's pipelines that need no source. `optimized` only advises, and not on variants."""
    without_source = (*LIFTS, OPTIMIZED) if vendor.variant == MAIN else LIFTS
    names = [name for name in context.settings.pipelines if name in without_source]
    if not names:
        return []
    from pytest_gpuperf.pipelines.captured import job_of  # which imports the lifter

    job, builds = job_of(vendor.program, context.compiler, context.hardware.sm_count), []
    for name in names:
        product = pipeline_named(name).build(job)
        gates = name in LIFTS
        build = Build(vendor.variant, name, gates, product.program, product.fallback, context.compiler.nvcc.version)
        builds.append(replace(build, is_exact=product.is_exact, notes=product.left_alone, advice=product.advice))
    return builds
