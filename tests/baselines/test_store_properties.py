import json
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import DATA

from pytest_gpuperf.baselines.document import UnreadableError
from pytest_gpuperf.baselines.format import Baseline, Entry, Timing, dumps, loads
from pytest_gpuperf.baselines.replay import plan_replay
from pytest_gpuperf.baselines.store import Store, file_name
from pytest_gpuperf.gate.changes import build_changes
from pytest_gpuperf.model.arguments import Address, Argument, Pointer, Tiling
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Attributes, Call, Code, Copy, Fill, KernelLaunch, Variable

SAMPLE = (DATA / "baseline-format-1.json").read_bytes()
TEXT, COUNT = st.text(max_size=12), st.integers(0, 2**40)
IDS = st.lists(
    st.sampled_from(["/", "..", "\\", "::", ".py", "[", "A", "a", "é", "\0", " ", "CON", "x" * 400]) | TEXT
).map("".join)
DIM3 = st.tuples(*[st.integers(1, 2**31)] * 3)
CODES = st.builds(Code, TEXT, TEXT, st.binary(), TEXT, COUNT, st.none() | COUNT, st.none() | COUNT, COUNT, COUNT)
SHAPES = st.lists(COUNT, max_size=3).map(tuple)
SPANS = st.sampled_from([0, 64, 128])
TILINGS = st.builds(Tiling, st.just("float16"), SHAPES, SHAPES, SHAPES, SHAPES, SPANS, SPANS, st.booleans())
TIMINGS = st.builds(Timing, st.lists(st.floats(1e-3, 1e9), min_size=1).map(tuple), TEXT, st.dictionaries(TEXT, TEXT))


@st.composite
def programs(draw):
    buffer = st.builds(
        Buffer, TEXT, st.sampled_from(Role), SHAPES, TEXT, COUNT, st.none() | st.binary(min_size=1), st.none() | TEXT
    )
    buffers = {buffer.name: buffer for buffer in draw(st.lists(buffer, min_size=1, max_size=3))}
    whole_arrays = st.builds(Argument.pointing_at, TEXT, st.sampled_from(sorted(buffers)))
    addresses = st.sampled_from(list(buffers.values())).flatmap(
        lambda buffer: st.builds(Address, st.just(buffer.name), st.integers(0, buffer.size_bytes))
    )
    pointers = st.lists(st.builds(Pointer, st.integers(0, 8), addresses, st.none() | TILINGS), max_size=2).map(tuple)
    structs = st.builds(Argument, TEXT, st.binary(min_size=136, max_size=140), pointers)
    arguments = st.lists(st.builds(Argument, TEXT, st.binary()) | whole_arrays | structs, max_size=4).map(tuple)
    attributes = st.builds(Attributes, st.booleans(), st.booleans(), st.none() | DIM3)
    launches = st.builds(KernelLaunch, CODES, st.builds(Call, DIM3, DIM3, COUNT, arguments, attributes))

    variables = st.builds(Variable, st.just(0), TEXT, TEXT, COUNT)
    memory_steps = st.lists(
        st.builds(Fill, addresses | variables, st.binary(min_size=1), st.just(0))
        | st.builds(Copy, addresses | variables, addresses, st.just(0))
        | structs.flatmap(lambda value: st.builds(Copy, variables, st.just(value), st.just(len(value.data)))),
        max_size=2,
    )
    steps = draw(st.permutations(draw(st.lists(launches, min_size=1, max_size=2)) + draw(memory_steps)))
    return Program.of(steps, buffers.values(), draw(memory_steps))


ENTRIES = st.builds(Entry, programs(), st.sampled_from(["cold", "warm"]), st.none() | TEXT, st.none() | TIMINGS)
CALLS = st.dictionaries(TEXT, st.dictionaries(TEXT, ENTRIES, max_size=2), max_size=2)


@settings(max_examples=50)
@given(st.builds(Baseline, IDS, st.builds(Hardware, IDS.map(lambda text: text[:99]), st.just("sm_90"), COUNT), CALLS))
def test_what_is_saved_loads_equal_stays_inside_its_folder_and_saves_to_the_same_bytes(baseline):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "baselines"))
        store.save(baseline)
        (path,) = (path for path in Path(folder).rglob("*") if path.is_file())
        assert path.parent.parent == store.root
        loaded = store.load(baseline.hardware.name, baseline.test)
        assert loaded == baseline
        assert dumps(loaded) == path.read_bytes()


@example({"t.py::t[a/b]", "t.py::t[c/b]", "t.py::t[../..]", "t.py::t[A]", "t.py::t[a]", "x" * 400, "x" * 401})
@given(st.sets(IDS, max_size=20))
def test_every_test_id_gets_a_safe_file_name_of_its_own(ids):
    names = {file_name(test).lower() for test in ids}
    assert len(names) == len(ids)
    assert all(set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-.") for name in names)
    assert all(len(name) < 120 and name[0] not in ".-" and name.count(".") == 1 for name in names)


@given(st.integers(0, len(SAMPLE) - 2))
def test_a_file_cut_anywhere_is_refused(size):
    with pytest.raises(UnreadableError, match=r"cut off|empty"):
        loads(SAMPLE[:size])


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=1000)
@given(st.data(), JSON, st.booleans())
def test_any_edit_is_refused_in_words_or_gives_a_baseline_that_can_be_compared(data, value, removes):
    document, today = json.loads(SAMPLE), loads(SAMPLE).calls[""]["vendor"]
    holder, key = data.draw(st.sampled_from(list(places(document))))
    holder[key] = value
    if removes:
        del holder[key]
    with suppress(UnreadableError):
        for entry in (
            entry for builds in loads(json.dumps(document).encode()).calls.values() for entry in builds.values()
        ):
            assert plan_replay(entry, today.program, "cold").entry is entry
            assert build_changes(entry.program, today.program, (None, None), "sm_90", in_full=True)
