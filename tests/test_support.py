"""What keeps the suite fast must not make it lie."""

import threading

import pytest
from support.caches import link_compiled_code
from support.turns import turn

from pytest_gpuperf.toolchain.cache import cached


@pytest.mark.parametrize(
    ("edited", "expected"),
    [("toolchain/compiler.py", b"new"), ("sass/llvm/helpers.ll", b"new"), ("report/html.py", b"old")],
)
def test_compiled_code_is_kept_until_the_code_that_made_it_changes(tmp_path, edited, expected):
    source = tmp_path / "package" / edited
    source.parent.mkdir(parents=True)
    for run in ("old", "new"):
        source.write_text(run)
        link_compiled_code(tmp_path / run, tmp_path / "kept", tmp_path / "package")
        found = cached(tmp_path / run, "the same inputs", run.encode)
    assert found == expected
    assert len(list((tmp_path / "kept").iterdir())) == 1


@pytest.mark.parametrize(
    ("first_is_alone", "second_is_alone", "overlap"), [(False, False, True), (True, False, False), (False, True, False)]
)
def test_only_tests_that_are_not_alone_overlap(tmp_path, first_is_alone, second_is_alone, overlap):
    started = threading.Event()

    def second():
        with turn(tmp_path, is_alone=second_is_alone):
            started.set()

    with turn(tmp_path, is_alone=first_is_alone):
        threading.Thread(target=second).start()
        assert started.wait(30 if overlap else 0.2) == overlap
    assert started.wait(30)
