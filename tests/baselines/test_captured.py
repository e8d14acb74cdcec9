"""The baselines of captured programs, whose binaries are files of their own."""

import json
import lzma
import os
import shutil
import threading
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA
from support.captured import CARD, baseline_of, captured, entry_of, library_code
from support.project import twice_test

from pytest_gpuperf.baselines import document, limits, zero_runs
from pytest_gpuperf.baselines.format import dumps, loads
from pytest_gpuperf.baselines.snapshot import Snapshot
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.baselines.unused import remove_unused_binaries
from pytest_gpuperf.errors import BaselineError
from pytest_gpuperf.toolchain import cache

TEST, OTHER_TEST = "test_it.py::test_layer", "test_it.py::test_other"
NORM, SOFTMAX, GELU = map(library_code, ("norm", "softmax", "gelu"))
GEMM = library_code("gemm", is_closed=True)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9000\n"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "baselines", cache_dir=tmp_path / "cache")


def stored_entry(store, test=TEST):
    return store.load(CARD.name, test).calls[""]["vendor"]


def stored_cubins(store):
    return sorted(lzma.decompress(path.read_bytes()) for path in store.binary_paths())


def cubins(*codes):
    return sorted(code.cubin for code in codes)


def forbid(monkeypatch, name):
    monkeypatch.setattr(lzma, name, lambda *_, **__: pytest.fail(f"lzma.{name} was called"))


def test_tests_share_a_binary_which_is_compressed_once(store, monkeypatch):
    store.save(baseline_of(NORM, SOFTMAX, NORM))
    forbid(monkeypatch, "compress")
    store.save(baseline_of(SOFTMAX, test=OTHER_TEST))
    assert stored_cubins(store) == cubins(NORM, SOFTMAX)
    assert stored_entry(store).with_binaries().program == captured(NORM, SOFTMAX, NORM)


def test_an_unchanged_program_is_recognised_with_nothing_decompressed(store, monkeypatch):
    store.save(baseline_of(NORM, GEMM))
    forbid(monkeypatch, "LZMADecompressor")
    assert stored_entry(store).program.stored_identity == captured(NORM, GEMM).stored_identity


def test_hand_written_launches_keep_their_binaries_inline_beside_a_captured_call(store):
    old = loads((DATA / "baseline-format-1.json").read_bytes())
    store.save(replace(old, calls=old.calls | {"layer": {"vendor": entry_of(captured(NORM))}}))
    assert stored_cubins(store) == cubins(NORM)
    assert loads(store.paths()[0].read_bytes()).calls[""] == old.calls[""]


@pytest.mark.parametrize("name", ["layer", None], ids=["captured", "rebuilt"])
def test_a_closed_binary_goes_to_the_cache_only(store, name):
    program = captured(NORM, GEMM, name=name)
    store.save(replace(baseline_of(), calls={"": {"vendor": entry_of(program)}}))
    assert stored_cubins(store) == cubins(NORM)
    assert json.loads(store.paths()[0].read_bytes())["binaries"] == {}
    assert stored_entry(store).with_binaries().program == program


def test_a_closed_binary_that_was_trimmed_keeps_its_hash_through_a_rewrite_and_can_come_back(store, tmp_path):
    store.save(baseline_of(NORM, GEMM))
    cache.trim(tmp_path / "cache", 0)
    entry = stored_entry(store).with_binaries()
    assert [code.cubin for code in entry.program.codes] == [NORM.cubin, b""]
    store.save(replace(baseline_of(), calls={"": {"vendor": entry}, "more": {"vendor": entry_of(captured(GELU))}}))
    store.keep_closed(captured(GEMM))
    assert stored_entry(store).with_binaries().program == captured(NORM, GEMM)


def test_keeping_a_closed_binary_again_only_marks_it_as_used(store, tmp_path, monkeypatch):
    store.keep_closed(captured(NORM, GEMM))
    (path,) = tmp_path.glob("cache/*/*")
    os.utime(path, (0, 0))
    forbid(monkeypatch, "compress"), forbid(monkeypatch, "LZMADecompressor")
    store.keep_closed(captured(NORM, GEMM))
    assert path.stat().st_mtime > 0


def test_a_damaged_closed_binary_counts_as_gone_and_is_kept_anew(store, tmp_path):
    store.save(baseline_of(GEMM))
    (path,) = tmp_path.glob("cache/*/*")
    path.write_bytes(lzma.compress(NORM.cubin))
    assert not stored_entry(store).with_binaries().program.codes[0].is_at_hand
    store.keep_closed(captured(GEMM))
    assert stored_entry(store).with_binaries().program == captured(GEMM)


# What is done to the file, what the error says, and whether reading the baseline is enough to find it.
DAMAGE = {
    "missing": (lambda data: None, "it is missing.*Restore it", True),
    "empty": (lambda data: b"", "it is empty.*Restore it", True),
    "cut": (lambda data: data[:700], "cut off.*delete the baseline", True),
    "pointer": (lambda data: POINTER, "git lfs pull", True),
    "not compressed": (lzma.decompress, "not an xz file", True),
    "overwritten": (lambda data: data[:700] + bytes(9) + data[709:], "damaged.*Restore it", False),
    "swapped": (lambda data: lzma.compress(GELU.cubin), "other code", False),
    "longer": (lambda data: lzma.compress(NORM.cubin + bytes(9)), "other code", False),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_binary_is_named_with_the_remedy_and_recording_again_replaces_it(store, kind):
    damage, message, shows_at_once = DAMAGE[kind]
    store.save(baseline_of(NORM))
    (path,) = store.binary_paths()
    damaged = damage(path.read_bytes())
    path.unlink()
    if damaged is not None:
        path.write_bytes(damaged)
    read = (lambda: stored_entry(store)) if shows_at_once else stored_entry(store).with_binaries
    with pytest.raises(BaselineError, match=f"{path.name}.*{message}"):
        read()
    store.save(baseline_of(NORM))
    assert stored_cubins(store) == cubins(NORM)


def test_no_baseline_is_written_without_its_binaries(store):
    store.save(baseline_of(NORM))
    renamed = replace(store.load(CARD.name, TEST), test=OTHER_TEST)
    folder = store.binary_paths()[0].parent
    shutil.rmtree(folder)
    with pytest.raises(BaselineError, match="it is missing"):
        store.save(renamed)
    folder.write_text("a file where the folder belongs")
    with pytest.raises(BaselineError, match="The file is as it was"):
        store.save(baseline_of(GELU, test=OTHER_TEST))
    assert store.load(CARD.name, OTHER_TEST) is None


def test_a_launch_takes_one_short_line():
    codes = [library_code(f"kernel{number}") for number in range(50)]
    few, many = dumps(baseline_of(*codes)), dumps(baseline_of(*codes * 20))
    assert many.count(b"\n") - few.count(b"\n") == 950
    assert len(many) - len(few) < 950 * 300


@given(st.lists(st.binary(max_size=3) | st.integers(0, 40).map(bytes)).map(b"".join))
def test_counted_zeros_read_back(data):
    assert zero_runs.from_hex(zero_runs.to_hex(data)) == data


def with_huge_binaries(build):
    for kernel in build["kernels"]:
        kernel["binary_bytes"] = 250 << 20


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda build: build["kernels"][0].update(binary_bytes=1 << 40), "limit of 256 MB"),
        (with_huge_binaries, "limit of 1024 MB"),
        (lambda build: build["captured_launches"][0]["arguments"][0].update(bytes=f"00*{1 << 40}"), "64 MB of zeros"),
        (lambda build: build["captured_launches"][0].update(kernel=5), "a kernel that is not listed"),
        (lambda build: build["kernels"][0].update(binary="../norm"), "damaged"),
    ],
    ids=["a binary", "a build", "zeros", "kernel", "name"],
)
def test_records_that_ask_for_too_much_are_refused(edit, message):
    parsed = json.loads(dumps(baseline_of(*map(library_code, "abcde"))))
    edit(parsed["calls"][""]["vendor"])
    with pytest.raises(document.UnreadableError, match=message):
        loads(json.dumps(parsed).encode())


def test_binaries_past_the_limit_are_not_written(store, monkeypatch):
    monkeypatch.setattr(limits, "LARGEST_BUILD_BYTES", len(NORM.cubin))
    with pytest.raises(BaselineError, match="split the test"):
        store.save(baseline_of(NORM, GELU))
    assert not store.root.exists()


def test_a_remote_worker_gets_the_binaries_and_sends_back_only_new_open_ones(store, tmp_path):
    store.save(baseline_of(NORM))
    remote = Snapshot(store.root, store.files(), cache_dir=tmp_path / "remote cache")
    assert stored_entry(remote).with_binaries().program == captured(NORM)
    remote.save(baseline_of(NORM, GELU, GEMM))
    sent = [written.decode("ascii") for written in remote.take_written()]
    assert len(sent) == 2
    for text in sent:
        store.receive(text.encode())
    assert stored_cubins(store) == cubins(NORM, GELU)
    assert store.files() == remote.files()
    assert stored_entry(remote).with_binaries().program == captured(NORM, GELU, GEMM)


def test_only_binaries_that_no_project_uses_are_removed(store, tmp_path):
    store.save(baseline_of(NORM, SOFTMAX, GELU))
    Store(store.root, tmp_path / "another project").save(baseline_of(SOFTMAX, test=OTHER_TEST))
    store.save(baseline_of(NORM))
    (attributes := store.binary_paths()[0].with_name(".gitattributes")).touch()
    remove_unused_binaries(store)
    assert stored_cubins(store) == cubins(NORM, SOFTMAX)
    assert attributes.exists()


def test_no_binary_is_removed_beside_an_unreadable_baseline(store):
    store.save(baseline_of(NORM))
    store.paths()[0].write_bytes(POINTER)
    assert remove_unused_binaries(store) == ([], [store.root / CARD.name / "binaries"])
    assert stored_cubins(store) == cubins(NORM)


def test_no_binary_is_removed_while_its_baseline_is_being_written(store, monkeypatch):
    write = Store._write

    def write_then_prune(self, path, data):
        write(self, path, data)
        remove_unused_binaries(Store(store.root))

    monkeypatch.setattr(Store, "_write", write_then_prune)
    store.save(baseline_of(NORM))
    assert stored_cubins(store) == cubins(NORM)


def test_writers_of_the_same_binaries_can_work_at_once(store):
    tests = [f"test_it.py::test_{number}" for number in range(8)]
    writers = [threading.Thread(target=store.save, args=[baseline_of(NORM, GELU, test=test)]) for test in tests]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [stored_entry(store, test).with_binaries().program for test in tests] == [captured(NORM, GELU)] * 8


def test_updates_and_pruning_remove_unused_binaries_and_gating_does_not(project, traces):
    store, vendor = Store(project.path / "baselines"), "--gpuperf-pipelines=vendor"
    project.tests(twice_test())
    store.save(baseline_of(NORM, GELU))
    store.save(baseline_of(NORM))
    project.gate(vendor)
    assert stored_cubins(store) == cubins(NORM, GELU)
    project.update(vendor).says("Removed 1 binary that no baseline uses", f"{TEST} no longer exists")
    assert stored_cubins(store) == cubins(NORM)
    project.run("--gpuperf-prune", vendor).ends("unchanged")
    assert not (store.root / CARD.name / "binaries").exists()
