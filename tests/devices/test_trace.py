import re
import subprocess
from importlib.metadata import files

import pytest
from cuda.pathfinder import DynamicLibNotFoundError, find_nvidia_header_directory

from pytest_gpuperf.devices.cuda import trace


@pytest.mark.parametrize(
    ("spans", "ticks"),
    [([], 0), ([(20, 25), (1, 4)], 8), ([(1, 10), (5, 12)], 11), ([(1, 10), (2, 3), (9, 11)], 10), ([(7, 0)], 0)],
)
def test_overlapping_work_counts_once(spans, ticks):
    assert trace.covered(spans) == ticks


def test_without_cupti_nothing_is_traced(monkeypatch):
    def missing(name):
        raise DynamicLibNotFoundError(name)

    monkeypatch.setattr(trace, "load_nvidia_dynamic_lib", missing)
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
        "MEMCPY_KIND_DTOD": trace.WITHIN_DEVICE,
        "FLAG_FLUSH_FORCED": trace._FORCED,
    }
    facts += [f"CUPTI_ACTIVITY_{name} == {value}" for name, value in constants.items()]
    source = "#include <cstddef>\n#include <cupti_activity.h>\n" + "".join(f"static_assert({f});\n" for f in facts)
    command = ["g++", "-std=c++17", "-fsyntax-only", "-xc++", "-", *(f"-I{folder}" for folder in folders)]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
