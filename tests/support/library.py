"""A GPU library in miniature, on a simulated driver. Its kernels are real cubins of `twice_source`."""

import random
import struct
from contextlib import contextmanager
from functools import cache

import numpy as np

import pytest_gpuperf
from pytest_gpuperf.capture import events
from pytest_gpuperf.capture.modules import Module, Modules
from pytest_gpuperf.capture.spans import Span, Spans
from support.building import vendor_code
from support.trace_device import US_PER_STEP, tag_in, twice_source

driver = None  # the fixture `simulated` sets it
hidden = None  # for an array that no callable's variables lead to, like a library's workspace


def _nobody(event):
    pass


class Driver:
    """As a real one does, it gives out other addresses each time, and freed ones again."""

    def __init__(self, compiler):
        self.compiler, self.modules = compiler, Modules()
        self.spans, self._bytes, self._freed, self._host = Spans(), {}, [], {}
        self._next = 0x7F00_0000_0000
        self.before = self.after = _nobody
        self.busy_us, self.waits = 0.0, False

    @contextmanager
    def listening(self, before, after=_nobody):
        self.before, self.after = before, after
        try:
            yield
        finally:
            self.before = self.after = _nobody

    def allocate(self, size_bytes):
        span = next((span for span in self._freed if span.size_bytes == size_bytes), None)
        if span:
            self._freed.remove(span)
        else:
            span = Span(self._next + 512 * random.SystemRandom().randrange(1, 99), size_bytes)
            self._next = span.end + -span.end % 512
        self.spans.add(span)
        self._bytes[span] = np.full(size_bytes, 0xAB, "u1")
        self.before(events.Allocated(span))
        return span

    def free(self, span):
        self.before(events.Freed(span.start))
        self.spans.remove(span)
        self._freed.append(span)
        del self._bytes[span]

    def view(self, address, size_bytes):
        if address in self._host:
            return self._host[address]
        span = self.spans.at(address)
        return self._bytes[span][address - span.start :][:size_bytes]

    def read(self, span):
        return self.view(*span).copy()

    def host_address(self, array):
        self._host[array.ctypes.data] = array.reshape(-1).view("u1")
        return array.ctypes.data

    def copy(self, target, source, size_bytes):
        self.before(events.Copied(target, source, size_bytes))
        self.view(target, size_bytes)[:] = self.view(source, size_bytes)


class Array:
    """Of float32."""

    dtype = np.dtype("f4")

    def __init__(self, size, base=None, start=0):
        self._driver, self.size, self.base = driver, size, base
        self.span = Span(base.span.start + 4 * start, 4 * size) if base else driver.allocate(4 * size)

    def __del__(self):
        if self.base is None:
            self._driver.free(self.span)

    @property
    def __cuda_array_interface__(self):
        return {"data": (self.span.start, False), "shape": (self.size,)}

    def __dlpack__(self, **_):
        raise BufferError

    def __array__(self, dtype=None, copy=None):
        return self._driver.read(self.span).view("f4")

    def part(self, start, size):
        return Array(size, self, start)

    def get(self):
        host = np.empty(self.size, "f4")
        driver.copy(driver.host_address(host), self.span.start, host.nbytes)
        driver.waits = True
        return host

    def item(self):
        return self.part(0, 1).get().item()


def array(values):
    host, new = np.array(values, "f4"), Array(len(values))
    driver.copy(new.span.start, driver.host_address(host), host.nbytes)
    return new


def zeros(size):
    new = Array(size)
    driver.before(events.Filled(new.span, b"\0"))
    driver.view(*new.span)[:] = 0
    return new


@cache
def _cubin(name, steps, factor, extra):
    source = twice_source(steps, factor, name=name, extra=extra)
    return vendor_code(driver.compiler, pytest_gpuperf.Kernel(source, name)).cubin


class Kernel:
    """y = factor * x. `unseen` is a further factor that no event shows, like a variable that the host has set."""

    def __init__(self, name="twice", steps=20000, factor=2, *, is_closed=False, unseen=1, extra=""):
        self._module, self._unseen = Module(_cubin(name, steps, factor, extra), is_closed), unseen
        driver.modules.add(self._module)
        driver.modules.add_handle(id(self), [self._module])
        self._loaded = driver.modules.kernel(id(self), name)

    def __call__(self, x, y=None, *, size=None, block=256, more=(), stream=0, refusal=None):
        """`more` are further parameters: bytes, or arrays."""
        y, size = y or Array(x.size), size or x.size
        parameters = [struct.pack("<Q", each.span.start) if isinstance(each, Array) else each for each in (x, y, *more)]
        parameters.insert(2, struct.pack("<i", size))
        sizes = (-(-size // block), 1, 1), (block, 1, 1), 0
        launch = events.Launched(self._loaded, *sizes, tuple(parameters), stream=stream, refusal=refusal)
        driver.before(launch)
        steps, factor = tag_in(self._module.image)
        driver.view(*y.span).view("f4")[:size] = self._unseen * factor * driver.view(*x.span).view("f4")[:size]
        driver.busy_us += time_us(steps, block)
        driver.after(launch)
        return y


def time_us(steps, block):
    """Smaller blocks are 5% slower."""
    return US_PER_STEP * steps * (1.05 if block < 256 else 1)
