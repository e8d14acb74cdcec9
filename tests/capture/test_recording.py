"""From events to a program, as plain values."""

import struct
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.building import vendor_code
from support.captured import library_code
from support.trace_device import twice_source

from pytest_gpuperf import Kernel
from pytest_gpuperf.capture.arrays import DeviceArray, device_array
from pytest_gpuperf.capture.assembly import Assembler
from pytest_gpuperf.capture.events import Allocated, Copied, Freed, Launched, peak_bytes
from pytest_gpuperf.capture.modules import LoadedKernel, Module, Modules
from pytest_gpuperf.capture.pools import Allocations
from pytest_gpuperf.capture.recorder import Recorder
from pytest_gpuperf.capture.recording import Block, Recording
from pytest_gpuperf.capture.spans import Span, Spans
from pytest_gpuperf.capture.temporaries import buffers_for_temporaries
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.arguments import Address, Argument, Pointer
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.steps import Call, KernelLaunch

GPU, HOST = 0x7F00_0000_0000, 0x5500_0000_0000
FLOAT = np.dtype("f4")


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def launch(*parameters):
    return Launched(LoadedKernel("k", [], []), (1, 1, 1), (1, 1, 1), 0, parameters)


def recorded(*events, resident=(), host=b""):
    def read(span):
        return np.frombuffer(host, "u1") if span.start == HOST else np.zeros(span.size_bytes, "u1")

    recorder = Recorder(SimpleNamespace(at=Spans(resident).at, read=read), {}, [])
    for event in events:
        recorder.note(event)
    return recorder


@pytest.mark.parametrize(("address", "found"), [(9, None), (10, (10, 5)), (14, (10, 5)), (15, None), (21, (20, 2))])
def test_of_spans_that_overlap_the_first_stays(address, found):
    assert Spans([Span(20, 2), Span(10, 5), Span(14, 3), Span(0, 30), Span(15, 0)]).at(address) == found


def test_only_words_that_lead_into_a_block_or_to_its_end_are_pointers():
    data = words(GPU + 8, 4096, GPU + 64, GPU + 65, HOST) + b"tail"
    (step,) = recorded(launch(data), resident=[Span(GPU, 64)]).steps
    pointers = Pointer(0, Address("block 0", 8)), Pointer(16, Address("block 0", 64))
    assert step.call.arguments == (Argument("parameter 1", words(0, 4096, 0, GPU + 65, HOST) + b"tail", pointers),)


@pytest.mark.parametrize(("entry", "is_alike"), [("_Z4mul", True), ("mul", False)])
def test_eight_bytes_may_be_a_functor_with_padding_if_the_kernel_is_cpp(entry, is_alike):
    code = replace(library_code("k"), entry=entry)
    one, other = (KernelLaunch(code, Call((1, 1, 1), (1, 1, 1), 0, (Argument("f", words(n)),))) for n in (1, 2))
    assert (one.outline == other.outline) == is_alike


def test_an_address_that_is_allocated_again_is_another_block():
    once = [Allocated(Span(GPU, 64)), launch(words(GPU)), Freed(GPU)]
    recorder = recorded(*once, launch(words(GPU)), *once)
    assert [step.call.buffer_names for step in recorder.steps] == [["block 0"], [], ["block 1"]]
    assert [(block.before, block.freed_before_step) for block in recorder.blocks] == [(None, 1), (None, 3)]


def test_an_uploaded_table_of_pointers_is_relocated():
    table = words(GPU + 64, GPU + 72, 5)
    (copy,) = recorded(Copied(GPU, HOST, 24), resident=[Span(GPU, 64), Span(GPU + 64, 64)], host=table).steps
    assert [pointer.address for pointer in copy.source.pointers] == [Address("block 1"), Address("block 1", 8)]


def test_the_peak_counts_only_what_the_call_allocates():
    events = [Freed(1), Allocated(Span(2, 10)), Allocated(Span(3, 30)), Freed(2), Allocated(Span(4, 5))]
    assert peak_bytes(events) == 40


def test_temporaries_share_a_buffer_only_one_after_the_other_and_with_like_sizes():
    lives = {"a": (100, 0, 2), "b": (100, 1, 2), "c": (120, 2, None), "d": (9, 2, None), "e": (100, 3, 4)}
    buffers = buffers_for_temporaries(Block(key, Span(0, size), *steps) for key, (size, *steps) in lives.items())
    assert {key: buffer.name for key, buffer in buffers.items()} == {
        **dict.fromkeys("ac", "temporary 1 of 120 bytes"),
        **dict.fromkeys("be", "temporary 1 of 100 bytes"),
        "d": "temporary 1 of 9 bytes",
    }


def test_a_chain_of_a_thousand_launches_needs_two_temporaries():
    blocks = [Block(str(step), Span(0, 4096 + step), step, step + 2) for step in range(1000)]
    assert len(set(buffers_for_temporaries(blocks).values())) == 2


@pytest.mark.parametrize(
    ("offset", "found"),
    [
        pytest.param(8, Span(GPU, 100), id="a tensor in the pool"),
        pytest.param(600, None, id="the pool's free memory"),
        pytest.param(1100, Span(GPU + 1024, 1024), id="a graph's pool, whole"),
        pytest.param(2100, Span(GPU + 2100, 40), id="a known array in another pool"),
        pytest.param(2500, Span(GPU, 4096), id="the rest of that"),
        pytest.param(5000, None, id="a known array that was freed"),
    ],
)
def test_an_address_is_found_as_its_library_allocated_it(offset, found):
    def segment(start, pool):
        blocks = [
            {"address": start, "size": 512, "requested_size": 100, "state": "active_allocated"},
            {"address": start + 512, "size": 512, "requested_size": 300, "state": "inactive"},
        ]
        return {"address": start, "total_size": 1024, "segment_pool_id": pool, "blocks": blocks}

    segments = [segment(GPU, (0, 0)), segment(GPU + 1024, (0, 1))]
    storages = [Span(GPU + 1024, 100), Span(GPU + 2100, 40), Span(GPU + 5000, 8)]
    allocations = Allocations(Spans([Span(GPU, 4096)]).at, storages, segments)
    assert allocations.at(GPU + offset) == found


def test_a_view_with_negative_strides_has_its_storage_before_it():
    view = SimpleNamespace(
        dtype=FLOAT, __cuda_array_interface__={"data": (GPU, False), "shape": (4,), "strides": (-8,)}
    )
    assert device_array(view) == DeviceArray(GPU, (4,), (-8,), FLOAT, Span(GPU - 24, 28))


@pytest.mark.parametrize("value", [None, 3.0, np.ones(3), "text"])
def test_what_is_not_on_a_gpu_is_no_device_array(value):
    assert device_array(value) is None


@pytest.mark.parametrize(
    ("shape", "strides", "name", "compared"),
    [
        ((2, 3), (12, 4), "y", None),
        ((2, 3), (4, 8), "<memory of y>", [True] * 6),
        ((2, 2), (12, 4), "<memory of y>", [True, True, False] * 2),
    ],
)
def test_a_result_with_strides_is_compared_where_it_lies(monkeypatch, shape, strides, name, compared):
    monkeypatch.setattr(LoadedKernel, "code", lambda kernel: library_code("k"))
    recorder = recorded(Allocated(Span(GPU, 24)), launch(words(GPU)))
    (block,) = recorder.blocks
    block.after = np.zeros(24, "u1")
    block.results.append(("y", DeviceArray(GPU, shape, strides, FLOAT, block.span)))
    declared = Buffer("y", Role.OUT, shape, "float32", 4 * shape[0] * shape[1])
    captured = Assembler([declared]).of_call(Recording(tuple(recorder.steps), (block,)), "f", [], [declared])
    assert [buffer.name for buffer in captured.program.buffers] == [name]
    assert [list(output.where) for output, _ in captured.real_results.values()] == ([compared] if compared else [])


@pytest.fixture
def image(compiler):
    return lambda name, steps: vendor_code(compiler, Kernel(twice_source(steps, name=name), name)).cubin


def test_a_kernel_with_an_unknown_handle_is_found_by_its_name_unless_that_is_in_doubt(image):
    modules = Modules()
    kernel = modules.kernel(1, "twice")
    with pytest.raises(CaptureError, match="loaded before pytest"):
        kernel.code()
    for _ in range(2):
        modules.add(Module(image("twice", 20000)))
    assert (kernel.code().kernel, kernel.code().is_closed) == ("twice", False)
    modules.add(Module(image("twice", 22000)))
    with pytest.raises(CaptureError, match="nothing shows which of them ran"):
        kernel.code()


def test_a_module_is_loaded_again_only_if_its_kernels_name_is_in_doubt(image):
    own, other = Module(image("twice", 20000)), Module(image("twice", 22000))
    asked = []

    def load_again(handle):
        asked.append(handle)
        modules.add_handle(2, [own], parent=handle)

    modules = Modules(load_again)
    kernel = modules.kernel(1, "twice")
    modules.add(own)
    code = kernel.code()
    assert asked == []
    modules.add(other)
    assert [kernel.code(), kernel.code()] == [code, code]
    assert asked == [1]


def test_a_closed_librarys_kernel_is_known_by_its_name_too(image):
    modules = [Module(image("nvjet_tst_128x128", 20000))]
    assert LoadedKernel("nvjet_tst_128x128", modules, modules).code().is_closed
