"""A device for machines with no GPU, which knows one kind of kernel and replays recorded noise."""

import struct
import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from pytest_gpuperf.capture.recording import Recording
from pytest_gpuperf.devices.protocol import Conditions, Sanitized
from pytest_gpuperf.devices.returned import read_returned
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.model.buffers import Role
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.observation import Habits, Observation
from pytest_gpuperf.model.poisons import POISONS
from pytest_gpuperf.pipelines.fitting import first_that_fit
from pytest_gpuperf.sass.plans import Plan
from pytest_gpuperf.verdicts import Peaks
from pytest_gpuperf.workload.arrays import raw_bytes
from support import DATA

TAG = 0x5EED5EED
US_PER_STEP = 0.01


def twice_source(steps=20000, factor=2, *, name="twice", extra="", spoil=""):
    """y = factor * x, in a time proportional to `steps`. `tag` lets TraceDevice read both from the cubin."""
    return f"""
__constant__ int tag_{name}[] = {{{TAG}, {steps}, {factor}}};
extern "C" __global__ void {name}(const float* x, float* y, int n{extra}) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float work = x[i];
#pragma unroll 1
  for (int step = 0; step < {steps}; step++) work = work * 0.5f + 0.25f;
  y[i] = work > tag_{name}[0] ? work : {factor} * x[i];
  {spoil}
}}
"""


def read_tag(step):
    return tag_in(step.code.cubin)


def tag_in(cubin):
    """The kernel's steps and its factor."""
    return struct.unpack_from("<ii", cubin, cubin.index(struct.pack("<i", TAG)) + 4)


def fit_and_tag(job, unit, forms, vendor):
    """For `lift`, which folds the tag into the instructions: the vendor's is put after the end of each new cubin."""
    built = first_that_fit(job, unit, forms, vendor)
    tags = {name: code.cubin.partition(struct.pack("<i", TAG))[1:] for name, code in vendor.items()}
    codes = {name: replace(code, cubin=code.cubin + b"".join(tags[name])[:12]) for name, code in built.codes.items()}
    return replace(built, codes=codes)


def no_plan(original, cache_dir):
    return Plan(why_not="this test hides the restructurer")


class TraceDevice:
    """Runs programs made of `twice_source` kernels, and callables that say how many `us` they take."""

    checks_on = "gpu"

    def __init__(self):
        self.hardware = Hardware("NVIDIA Trace 1", "sm_90", 132)
        self.environment = {"driver": "unknown"}
        self.uuid, self.memory_bytes = "trace", 80 * 10**9
        self.state = Conditions(sm_clock_mhz=1980)
        self.sanitized = lambda program: [Sanitized(tool, True, 0, "") for tool in ("memcheck", "racecheck")]
        self.samplings, self._last_seen = [], {}
        self._shuffler = np.random.default_rng(0)
        self.observed = lambda program, outputs: outputs  # a test's way to spoil results
        self.sampled = lambda programs: None
        self.slowed = lambda program, times_us: times_us  # and to change its samples
        self.timed = lambda program, outputs: {}  # and the outputs that differ in a timed run
        self.rounds = 0
        self.use_noise("h100/quiet/gemm/cold/us")

    def use_noise(self, key):
        twins = np.load(DATA / "timings.npz")[key][:, :, :2].reshape(-1)
        self._noise, self._taken = twins / np.median(twins), 0

    def use_no_noise(self):
        self._noise = np.ones(1)

    def why_not_lifted(self, program):
        return None

    def can_run(self, program):
        return True

    @contextmanager
    def bench(self, contents, timeout_s):
        self._contents, self.timeout_s = dict(contents), timeout_s
        yield self

    def forget(self, programs):
        pass

    def idle(self):
        return nullcontext()

    def _call(self, program):
        """A callable gets its inputs as NumPy arrays, and returns its outputs."""
        call = program.host_call
        result = call.invocation.function(*call.invocation.args, **call.invocation.kwargs)
        return read_returned(result, call.name, call.returned)

    def returned(self, program):
        return [(array.shape, array.dtype) for array in self._call(program)]

    def observe(self, program, most_bytes=None):
        if call := program.host_call:
            runs = [[raw_bytes(array)] * len(POISONS) for array in self._call(program)]
            function = call.invocation.function
            habits = Habits(getattr(function, "waits", False), follows_set_aside=hasattr(function, "sets_aside"))
            return Observation(dict(zip(call.returned, runs, strict=True)), [], {}, habits=habits)
        memory = {b.name: self._contents[b.name].view("f") for b in program.buffers if b.role is Role.INPUT}
        for step in program.launches:
            source, target = step.call.buffer_names[:2]
            if step.code.entry.encode() not in step.code.cubin:
                raise DeviceFaultError(f"kernel {step.code.kernel}: named symbol not found")
            memory[target] = memory[source] * np.float32(read_tag(step)[1])
        outputs = self.observed(program, {b.name: memory[b.name] for b in program.buffers if b.is_output})
        self._last_seen[program.key] = {name: [array.view("u1")] * len(POISONS) for name, array in outputs.items()}
        return Observation(self._last_seen[program.key], [], {})

    def sanitize(self, programs):
        return [self.sanitized(program) if program.is_replayable else [] for program in programs]

    def record(self, program):
        return Recording(refusal="a trace has no launches")

    def add(self, contents):
        self._contents |= contents

    def launch_times_us(self, program, cache):
        return [US_PER_STEP * read_tag(step)[0] for step in program.launches]

    def typical_us(self, program):
        if program.host_call:
            return program.host_call.invocation.function.us
        return sum(self.launch_times_us(program, "cold"))

    def sample(self, programs, rounds, sampling):
        self.sampled(programs)
        self.samplings.append(sampling)
        self.rounds += rounds
        positions = self._taken + np.arange(rounds * len(programs)).reshape(rounds, -1)
        self._taken += positions.size
        typical_us = list(map(self.typical_us, programs))
        time.sleep(rounds * sum(typical_us) / 1e6)  # budgets are in time
        times_us = self._noise.take(self._shuffler.permuted(positions, axis=1), mode="wrap") * typical_us
        return np.column_stack(list(map(self.slowed, programs, times_us.T)))

    def odd_outputs(self, program):
        outputs = {name: runs[0].view("f") for name, runs in self._last_seen.get(program.key, {}).items()}
        return {name: array.view("u1") for name, array in self.timed(program, outputs).items()}

    def unmoved_outputs(self, program, inputs, by_zeros=False):
        return set()

    def outputs_on_other_values(self, program, inputs):
        raise AssertionError("every output has moved, so no witness is needed")

    def busy_us(self, program, sampling):
        return getattr(program.host_call.invocation.function, "busy_us", None)

    def conditions(self):
        return self.state

    def peaks(self):
        return Peaks(3000.0, 60.0, 30.0, 600.0)

    def close(self, at_once=False):
        pass
