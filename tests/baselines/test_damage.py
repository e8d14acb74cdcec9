"""Baseline files as people and version control leave them."""

import base64
import codecs
import json
import lzma
import os
import time

import pytest
from support import DATA

from pytest_gpuperf.baselines import document
from pytest_gpuperf.baselines.format import dumps, loads
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.errors import BaselineError

SAMPLE = (DATA / "baseline-format-1.json").read_bytes()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9000\n"


def with_binaries(data, binaries):
    return json.dumps(json.loads(data) | {"binaries": binaries}).encode()


DAMAGE = {
    "cut": (lambda data: data[:700], "cut off", "Restore it"),
    "empty": (lambda data: b"", "it is empty", "Restore it"),
    "conflict": (
        lambda data: data.replace(b' "format"', b'<<<<<<< HEAD\r\n=======\r\n>>>>>>> b\r\n "format"'),
        "conflict markers",
        "Keep one side",
    ),
    "pointer": (lambda data: POINTER, "Git LFS pointer", "git lfs pull"),
    "newer": (lambda data: data.replace(b'"format": 1', b'"format": 4'), "format 4", "Upgrade"),
    "no binary": (lambda data: with_binaries(data, {}), "is missing", "Restore it"),
    "no launches": (lambda data: data.replace(b'"launches"', b'"other"'), "lacks 'launches'", "Restore it"),
    "other JSON": (lambda data: b"[1, 2]", "not a baseline", "Restore it"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_baseline_fails_its_test_with_the_remedy_and_stays_as_it_is(project, kind):
    damage, *phrases = DAMAGE[kind]
    project.update("--gpuperf-pipelines=vendor")
    ((path, data),) = project.baselines.items()
    path.write_bytes(damage(data))
    project.run("--gpuperf-update", "--gpuperf-prune").ends("invalid", fails=True).says(path.name, *phrases)
    assert path.read_bytes() == damage(data)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SAMPLE.replace(b"\n", b"\r\n"),
        SAMPLE.decode().replace("\n", "\r\n").encode("utf-16"),
        SAMPLE.rstrip(),
    ],
    ids=["BOM and CRLF", "UTF-16", "no last newline"],
)
def test_a_baseline_saved_another_way_reads_as_clean(saved):
    assert loads(saved) == loads(SAMPLE)


def test_a_baseline_with_crlf_and_a_bom_is_not_rewritten(project):
    project.update()
    ((path, data),) = project.baselines.items()
    path.write_bytes(saved := codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"))
    project.update().ends("unchanged")
    assert path.read_bytes() == saved


def bomb(count, size):
    text = base64.b64encode(lzma.compress(bytes(size), preset=0)).decode()
    return with_binaries(SAMPLE, {document.binary_id(bytes(size)) + " " * copy: text for copy in range(count)})


def greedy_header():
    """A few bytes that ask the decompressor for 4 GB."""
    return with_binaries(SAMPLE, {"0": base64.b64encode(b"\x5d" + b"\xff" * 12 + bytes(20)).decode()})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: (path.touch(), os.truncate(path, 1 << 40)), "over the limit of 64 MB"),
        (lambda path: path.write_bytes(b"[" * 1_000_000), "deeper than the limit of 16"),
        (lambda path: path.write_bytes(SAMPLE[:-2] + b', "x": ' + b"[" * 16 + b"]" * 16 + b"}"), "limit of 16"),
        (lambda path: path.write_bytes(bomb(1, 300 << 20)), "more than the limit of 256 MB"),
        (lambda path: path.write_bytes(greedy_header()), "is damaged .Memory usage limit"),
        (lambda path: path.write_bytes(b'{"format": ' + b"9" * 1_000_000 + b"}"), "damaged"),
        (os.mkfifo, "not a plain file"),
        (lambda path: path.symlink_to("/dev/zero"), "not a plain file"),
        (lambda path: path.symlink_to("nowhere"), "No such file"),
    ],
    ids=["size", "deep", "nested", "bomb", "greedy", "long number", "pipe", "endless", "dangling"],
)
def test_a_file_past_a_limit_is_refused_quickly(tmp_path, make, message):
    store = Store(tmp_path)
    (tmp_path / "card").mkdir()
    make(store.path("card", "test"))
    started = time.process_time()
    with pytest.raises(BaselineError, match=message):
        store.load("card", "test")
    assert time.process_time() - started < 3


def test_what_could_not_be_read_back_is_not_written(tmp_path, monkeypatch):
    baseline = loads(SAMPLE)
    monkeypatch.setattr(document, "LARGEST_FILE_BYTES", len(dumps(baseline)) - 1)
    with pytest.raises(BaselineError, match="would pass the limits"):
        Store(tmp_path).save(baseline)
    assert list(tmp_path.iterdir()) == []
