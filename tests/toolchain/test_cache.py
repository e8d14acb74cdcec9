import os

import pytest

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.settings import parse_size
from pytest_gpuperf.toolchain import cache

BLOCK = 4096


def fill(folder, keys):
    """Each entry takes one block, and is a second younger than the last."""
    for key in keys:
        before = set(folder.glob("*/*"))
        cache.cached(folder, key, lambda: b"made")
        (path,) = set(folder.glob("*/*")) - before
        os.utime(path, (key, key))


def kept(folder, keys):
    return [key for key in keys if cache.cached(folder, key, lambda: b"made again") == b"made"]


def test_the_least_recently_used_go_first(tmp_path):
    fill(tmp_path, range(10))
    assert kept(tmp_path, [0]) == [0]
    cache.trim(tmp_path, 8 * BLOCK)
    assert kept(tmp_path, range(10)) == [0, 5, 6, 7, 8, 9]


def test_the_folder_is_listed_once_and_then_only_when_it_is_full(tmp_path, monkeypatch):
    listed, entries = [], cache._entries
    monkeypatch.setattr(cache, "_entries", lambda folder: listed.append(key) or entries(folder))
    for key in range(10):
        fill(tmp_path, [key])
        cache.trim(tmp_path, 8 * BLOCK)
    assert (listed, len(list(tmp_path.glob("*/*")))) == ([0, 8], 7)


def test_nothing_but_entries_is_deleted(tmp_path):
    others = [tmp_path / name for name in ("notes.txt", "db/notes.txt", f"studies/{'a' * 64}", "ab")]
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    fill(tmp_path, range(3))
    cache.trim(tmp_path, 1)
    assert (kept(tmp_path, range(3)), [path.read_text() for path in others]) == ([], ["mine"] * 4)


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert cache.cached(tmp_path / "file/cache", 1, lambda: b"made") == b"made"
    cache.trim(tmp_path / "file/cache", BLOCK)


@pytest.mark.parametrize(("text", "size"), [("500MB", 5e8), ("4 GiB", 4 << 30), ("1,5g", 1.5e9), ("2TB", 2e12)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["4", "0GB", "-1GB", "many GB", "infGB"])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(InputError, match="is not a size"):
        parse_size(text)
