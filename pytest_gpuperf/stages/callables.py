"""Makes builds of Python callables."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_gpuperf.devices.protocol import Device
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.stages.build import Build
from pytest_gpuperf.stages.request import Request
from pytest_gpuperf.workload.arrays import Out, Output
from pytest_gpuperf.workload.binding import MAIN, Workload, bind
from pytest_gpuperf.workload.function import Invocation
from pytest_gpuperf.workload.program import Program, PythonCall


def _program(variant: str, invocation: Invocation, workload: Workload) -> Program:
    names = workload.names
    given = [names[id(array)] for _, array in invocation.arrays()]
    returned = {name: output for name, output in workload.outputs.items() if name not in given}
    buffers = tuple(workload.buffers[name] for name in dict.fromkeys([*given, *returned]))
    return Program((), buffers, PythonCall(invocation.name, variant, invocation, names, returned))


def with_callables(builds: Sequence[Build], request: Request, workload: Workload) -> list[Build]:
    """In the order of the variants. A callable has one build, as its libraries' makers compiled it."""
    own = [
        Build(variant, VENDOR, True, _program(variant, invocation, workload), None, None)
        for variant, invocation in request.callables.items()
    ]
    return sorted([*builds, *own], key=lambda build: request.order.index(build.variant))


def with_returned(request: Request, device: Device, timeout_s: float) -> Request:
    """If a callable is the subject and nothing is given an output, one run shows what the outputs are."""
    values = [array for invocation in request.callables.values() for _, array in invocation.arrays()]
    launched = [value for launches in request.variants.values() for launch in launches for value in launch.args]
    if MAIN not in request.callables or any(isinstance(value, Output) for value in (*values, *launched)):
        return request
    subject = request.callables[MAIN]
    workload = bind({}, device.memory_bytes, {MAIN: subject})
    with device.bench(workload.contents, timeout_s) as bench:
        layouts = bench.returned(_program(MAIN, subject, workload))
    return replace(request, returned=tuple(Out(shape, dtype) for shape, dtype in layouts))
