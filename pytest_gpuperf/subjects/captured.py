"""Makes builds of what was captured from a callable, or from a test's own launch."""

from dataclasses import replace

from pytest_gpuperf.capture.assembly import Assembler, Captured
from pytest_gpuperf.capture.recording import Recording
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines import LIFTS, pipeline_named
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.workload.binding import Workload
from pytest_gpuperf.workload.function import LiveCall


def captured_call(live: Program, recording: Recording, assembler: Assembler) -> Captured:
    """Raises CaptureError."""
    call = live.host_call
    assert isinstance(call, LiveCall)
    given = [buffer for buffer in live.buffers if buffer.name not in call.returned]
    returned = [buffer for buffer in live.buffers if buffer.name in call.returned]
    return assembler.of_call(recording, call.name, given, returned)


def workload_of(captured: Captured) -> Workload:
    """For a program that has no arrays but those that were captured with it."""
    buffers = {buffer.name: buffer for buffer in captured.program.buffers}
    outputs = {name: output for name, (output, _) in captured.real_results.items()}
    return Workload({}, buffers, dict(captured.contents), dict(outputs), {})


def lifted_builds(vendor: Build, context: BuildContext) -> list[Build]:
    """Under those of the run's pipelines that need no source."""
    names = [name for name in context.settings.pipelines if name in LIFTS]
    if not names:
        return []
    from pytest_gpuperf.pipelines.captured import job_of  # which imports the lifter

    job, builds = job_of(vendor.program, context.compiler, context.hardware.sm_count), []
    for name in names:
        product = pipeline_named(name).build(job)
        build = Build(vendor.variant, name, True, product.program, product.fallback, context.compiler.nvcc.version)
        notes = () if product.fallback else product.left_as_captured
        builds.append(replace(build, is_exact=product.is_exact, notes=notes))
    return builds
