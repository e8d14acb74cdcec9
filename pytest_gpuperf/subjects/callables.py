"""Makes builds of Python callables."""

from pytest_gpuperf.devices.protocol import Bench, Device
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines import VENDOR
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.subjects.given import Subjects
from pytest_gpuperf.workload.arrays import Out, Output
from pytest_gpuperf.workload.binding import MAIN, Workload, bind
from pytest_gpuperf.workload.function import Invocation, LiveCall
from pytest_gpuperf.workload.nesting import map_leaves
from pytest_gpuperf.workload.views import View


def _program(variant: str, invocation: Invocation, workload: Workload) -> Program:
    names = workload.names
    given = [names[id(array)] for _, array in invocation.arrays()]
    returned = {name: output for name, output in workload.outputs.items() if name not in given}
    call = LiveCall(invocation.name, variant, invocation=invocation, names=names, returned=returned)
    return Program.of([call], [workload.buffers[name] for name in (*given, *returned)])


def callable_builds(subjects: Subjects, workload: Workload) -> list[Build]:
    """A callable has one build, as its libraries' makers compiled it."""
    return [
        Build(variant, VENDOR, True, _program(variant, invocation, workload), fallback=None, toolkit=None)
        for variant, invocation in subjects.callables.items()
    ]


def returned_outputs(subjects: Subjects, device: Device, timeout_s: float) -> list[Out]:
    """The outputs that nothing is given, if a callable is the subject. If the test names none, one run shows them."""
    if not subjects.is_callable:
        return []
    given = _given_outputs(subjects)
    if given or subjects.named_outputs or not device.hardware.is_gpu:
        return [output for output in subjects.named_outputs if output not in given]
    subject = subjects.callables[MAIN]
    workload = bind({}, device.memory_bytes, {MAIN: subject})
    with device.bench(workload.contents, timeout_s) as bench:
        assert isinstance(bench, Bench)
        layouts = bench.returned(_program(MAIN, subject, workload))
    return [Out(shape, dtype) for shape, dtype in layouts]


def _given_outputs(subjects: Subjects) -> list[Output]:
    values: list[object] = [array for invocation in subjects.callables.values() for _, array in invocation.arrays()]
    for launches in subjects.launches.values():
        for launch in launches:
            map_leaves(values.append, (launch.args, launch.symbols))
    arrays = [value.array if isinstance(value, View) else value for value in values]
    return [array for array in arrays if isinstance(array, Output)]
