"""Run by test_listener.py, in a process whose libcuda.so.1 is mock_driver.cpp."""

import ctypes
import os
import signal
import struct
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_gpuperf.capture.events import Allocated, Copied, Filled, Freed, Launched, Unsupported
from pytest_gpuperf.capture.recorder import Recorder
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.devices.cuda import cupti
from pytest_gpuperf.devices.cuda.listener import Listener
from pytest_gpuperf.devices.cuda.process_memory import ProcessMemory
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.steps import Attributes

PARAMETERS = (struct.pack("<Q", 0x7F0012345600), struct.pack("<i", 77))
SIDE_STREAM = 0x5000

mock = ctypes.CDLL("libcuda.so.1")
mock.allocate.restype = mock.load.restype = mock.load_and_launch.restype = ctypes.c_uint64
mock.release.argtypes, mock.launch_on.argtypes = [ctypes.c_uint64], [ctypes.c_uint64] * 2
mock.cuptiGetCallbackName = cupti.library().cuptiGetCallbackName
cupti.library = lambda: mock
Listener.start()


def heard(action, *arguments):
    events = []
    with Listener.get().listening(events.append):
        action(*arguments)
    return events


@pytest.mark.parametrize(
    ("action", "arguments", "entry", "attributes", "stream"),
    [
        ("launch", (), "function", Attributes(), SIDE_STREAM),
        ("launch_kernel_handle", (), "kernel", Attributes(), 0),
        ("launch_cooperative", (), "function", Attributes(cooperative=True), 0),
        ("launch_packed", (), "function", Attributes(), 0),
        ("launch_with_attributes", (0,), "function", Attributes(), SIDE_STREAM),
        ("launch_with_attributes", (3,), "function", Attributes(cluster=(1, 2, 1), programmatic=True), SIDE_STREAM),
    ],
)
def test_each_way_to_launch_is_read(action, arguments, entry, attributes, stream):
    (launch,) = heard(getattr(mock, action), *arguments)
    assert launch == Launched(launch.kernel, (1, 2, 3), (4, 5, 6), 1024, PARAMETERS, attributes, stream)
    assert launch.kernel.entry == entry


def test_an_attribute_that_a_replay_would_lack_is_unsupported():
    (event,) = heard(mock.launch_with_attributes, 4)
    assert "ACCESS_POLICY_WINDOW" in event.refusal


def test_a_launch_into_a_graph_is_no_work_yet():
    assert heard(mock.launch_into_graph) == []


def test_fills_and_copies_are_read():
    assert heard(mock.fill_and_copy) == [
        Filled(Span(0x1000, 10), b"\xab"),
        Filled(Span(0x1000, 20), b"\xcd\xab"),
        Filled(Span(0x1000, 40), b"\x01\xef\xcd\xab"),
        *[Copied(0x3000, 0x2000, 64)] * 3,
        Unsupported("it calls cuMemcpy2DAsync_v2, which a replay cannot do"),
    ]


def test_jaxs_way_to_allocate_is_read_and_its_host_function_is_ignored():
    assert heard(mock.map_and_unmap) == [Allocated(Span(0x3000, 64), is_mapped=True), Freed(0x3000)]


def test_allocations_are_read():
    allocated, freed = heard(lambda: mock.release(mock.allocate(100)))
    assert (allocated, freed) == (Allocated(Span(freed.address, 100)), Freed(allocated.span.start))


def test_nothing_is_heard_afterwards():
    events = heard(mock.launch)
    mock.launch()
    assert len(events) == 1


@pytest.mark.parametrize("is_lazy", [False, True])
def test_kernels_of_one_name_are_told_apart_by_their_handles(is_lazy):
    images = [b".text.same\0 one", b".text.same\0 two"]
    functions, address = [mock.load(image, len(image), b"same", is_lazy) for image in images], mock.allocate(4)
    for image, function in zip(images, functions, strict=True):
        (launch,) = heard(mock.launch_on, function, address)
        assert [(module.image, module.is_closed) for module in launch.kernel.own_modules] == [(image, False)]


def test_a_module_that_loaded_within_a_launch_is_found_in_a_new_context():
    images = [b".text.same\0 one", b".text.same\0 two"]
    kernels, address = [mock.load_and_launch(image, len(image), b"same") for image in images], mock.allocate(4)
    for image, kernel in zip(images, kernels, strict=True):
        (launch,) = heard(mock.launch_on, kernel, address)
        assert not launch.kernel.own_modules
        launch.kernel.load_again()
        assert [module.image for module in launch.kernel.own_modules] == [image]
    assert mock.count_contexts() == 1


def test_a_module_that_a_closed_library_loads_is_closed():
    closed = ctypes.CDLL(os.environ["CLOSED_LIBRARY"])
    closed.load_own.restype = ctypes.c_uint64
    (launch,) = heard(mock.launch_on, closed.load_own(), mock.allocate(4))
    assert [module.is_closed for module in launch.kernel.own_modules] == [True]


def test_memory_is_read_before_the_launch_that_first_uses_it():
    function, address = mock.load(b"", 0, b"adds_one", False), mock.allocate(16)
    recorder = Recorder(ProcessMemory([]), {}, [])
    with Listener.get().listening(recorder.note):
        mock.launch_on(function, address + 4)
        mock.launch_on(function, address + 4)
    (block,) = recorder.blocks
    assert (recorder.refusal, len(recorder.events), block.span) == (None, 2, Span(address, 16))
    assert (block.before.any(), list(recorder.read(block.span).view(np.int32))) == (False, [0, 2, 0, 0])


def test_work_is_reported_again_once_it_is_queued():
    address, seen = mock.allocate(4), []

    def look(event):
        seen.append(ctypes.c_int.from_address(address).value)

    with Listener.get().listening(look, look):
        mock.launch_on(mock.load(b"", 0, b"adds_one", False), address)
    assert seen == [0, 1]


@pytest.mark.parametrize("graph", [b"chain", b"nested"])
def test_a_graph_stands_for_its_nodes_in_order(graph):
    mock.instantiate(graph)
    fill, first, second, copy = heard(mock.launch_graph)
    assert (fill, copy) == (Filled(Span(0x1000, 20), b"\xcd\xab"), Copied(0x3000, 0x2004, 64))
    assert first == Launched(first.kernel, (1, 1, 1), (32, 1, 1), 0, PARAMETERS, Attributes(in_graph=True), SIDE_STREAM)
    early = Attributes(in_graph=True, cluster=(2, 1, 1), programmatic=True)
    assert second == replace(first, grid=(2, 1, 1), attributes=early)


def test_a_graphs_kernel_can_be_replaced():
    mock.instantiate(b"chain")
    mock.set_first_kernel()
    _, first, second, _ = heard(mock.launch_graph)
    assert (first.kernel.entry, first.grid, second.grid) == ("kernel", (9, 1, 1), (2, 1, 1))


@pytest.mark.parametrize(
    ("graph", "edit", "reason"),
    [
        (b"branches", None, "with branches"),
        (b"with_host", None, "CU_GRAPH_NODE_TYPE_HOST"),
        (b"chain", "disable_node", "cuGraphNodeSetEnabled has changed"),
        (b"chain", "destroy_graph", "was made before"),
    ],
)
def test_a_graph_that_cannot_be_replayed_says_why(graph, edit, reason):
    mock.instantiate(graph)
    if edit:
        getattr(mock, edit)()
    (event,) = heard(mock.launch_graph)
    assert reason in event.reason


def test_ctrl_c_in_a_callback_is_not_lost():
    def interrupted(event):
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    with pytest.raises(KeyboardInterrupt):
        with Listener.get().listening(interrupted):
            mock.launch()
        time.sleep(1)


def test_a_second_subscriber_learns_that_cupti_is_held(monkeypatch):
    monkeypatch.setattr(Listener, "_started", None)
    Listener.start()
    with pytest.raises(CaptureError, match="a profiler holds CUPTI"):
        Listener.get()


def test_it_gives_way_to_pytorchs_profiler(monkeypatch):
    """This ends the listener, so it comes last."""

    class Profile:
        def _prepare_trace(self):
            return cupti.Subscription.is_held

    listener = Listener.get()
    monkeypatch.setattr(listener, "_must_watch_for_profiler", True)
    listener.watch_for_profiler()  # before PyTorch is imported
    monkeypatch.setitem(sys.modules, "torch.autograd.profiler", SimpleNamespace(profile=Profile))
    listener.watch_for_profiler()
    assert cupti.Subscription.is_held
    assert Profile()._prepare_trace() is False
    with pytest.raises(CaptureError, match="a profiler holds CUPTI"):
        Listener.get()
