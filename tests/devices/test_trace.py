import re
import subprocess
import sys
from importlib.metadata import files

import pytest
from cuda.pathfinder import DynamicLibNotFoundError, find_nvidia_header_directory

from pytest_gpuperf.devices.cuda import cupti, trace


@pytest.mark.parametrize(
    ("spans", "ticks"),
    [([], 0), ([(20, 25), (1, 4)], 8), ([(1, 10), (5, 12)], 11), ([(1, 10), (2, 3), (9, 11)], 10), ([(7, 0)], 0)],
)
def test_overlapping_work_counts_once(spans, ticks):
    assert trace.covered(spans) == ticks


class StandIn:
    """CUPTI, with every function succeeding and no record unless a test says otherwise."""

    def __init__(self, **functions):
        vars(self).update({"cuptiActivityGetNextRecord": lambda *_: 1, **functions})

    def __getattr__(self, name):
        return lambda *_: 0


def drop_one(context, stream, dropped):
    dropped._obj.value = 1


@pytest.mark.parametrize(
    ("functions", "ticks"),
    [({}, 0), ({"cuptiActivityFlushAll": lambda _: 1}, None), ({"cuptiActivityGetNumDroppedRecords": drop_one}, None)],
)
def test_a_partial_trace_is_none(monkeypatch, functions, ticks):
    monkeypatch.setattr(trace, "_cupti", lambda: trace._Cupti(StandIn(**functions)))
    with trace.tracing() as take:
        assert take() == ticks


def test_ctrl_c_in_a_callback_is_not_lost(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    callbacks, hook = [], sys.unraisablehook
    library = StandIn(
        cuptiActivityRegisterCallbacks=lambda *both: callbacks.extend(both),
        cuptiActivityFlushAll=lambda _: callbacks[1](None, 0, None, 0, 0),
        cuptiActivityGetNextRecord=interrupted,
    )
    monkeypatch.setattr(trace, "_cupti", lambda: trace._Cupti(library))
    with pytest.raises(KeyboardInterrupt), trace.tracing() as take:
        take()
    assert sys.unraisablehook is hook


@pytest.mark.parametrize("error", [DynamicLibNotFoundError("cupti"), RuntimeError("Failed to dlopen")])
def test_without_a_cupti_that_loads_nothing_is_traced(monkeypatch, error):
    def missing(name):
        raise error

    monkeypatch.setattr(cupti, "load_nvidia_dynamic_lib", missing)
    monkeypatch.setattr(cupti, "library", cupti.library.__wrapped__)
    monkeypatch.setattr(trace, "_cupti", trace._cupti.__wrapped__)
    with trace.tracing() as take:
        assert take is None


def test_records_are_read_as_cuptis_header_lays_them_out():
    header = next(file.locate() for file in files("nvidia-cuda-cupti") if file.name == "cupti_activity.h")
    folders = [header.parent, *map(find_nvidia_header_directory, ("cudart", "nvcc"))]
    records = re.findall(r"} (CUpti_Activity(?:Kernel|Memcpy|Memset)\d+);", header.read_text())
    assert len(records) >= 3
    facts = [f"offsetof({r}, {f}) == {getattr(trace.Record, f).offset}" for r in records for f in ("start", "end")]
    facts += [f"offsetof({r}, copyKind) == {trace.Record.copy_kind.offset}" for r in records if "Memcpy" in r]
    constants = {
        "KIND_MEMCPY": trace.COPY,
        "KIND_MEMSET": trace.FILL,
        "KIND_CONCURRENT_KERNEL": trace.KERNEL,
        **{f"MEMCPY_KIND_{n}": k for n, k in zip(("ATOA", "ATOD", "DTOA", "DTOD"), trace.WITHIN_DEVICE, strict=True)},
        "FLAG_FLUSH_FORCED": trace._FORCED,
    }
    facts += [f"CUPTI_ACTIVITY_{name} == {value}" for name, value in constants.items()]
    source = "#include <cstddef>\n#include <cupti_activity.h>\n" + "".join(f"static_assert({f});\n" for f in facts)
    command = ["g++", "-std=c++17", "-fsyntax-only", "-xc++", "-", *(f"-I{folder}" for folder in folders)]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
