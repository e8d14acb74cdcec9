"""An output that differs in every run is judged a few runs at a time."""

import itertools
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock
from weakref import WeakValueDictionary

import numpy as np
import pytest

from pytest_gpuperf import Out
from pytest_gpuperf.devices.poisoned_runs import Run, observe_runs
from pytest_gpuperf.equivalence import tolerance
from pytest_gpuperf.equivalence.tolerance import Tolerance
from pytest_gpuperf.errors import DeviceFaultError
from pytest_gpuperf.gate import checker as checker_module
from pytest_gpuperf.gate.checker import Checker
from pytest_gpuperf.gate.expect import Expectation
from pytest_gpuperf.model.poisons import ALL_ONES, HIGH, LOW, ORDINARY, POISONS, ZERO
from pytest_gpuperf.verdicts import Verdict

SIZE = 100
LAST_DIGITS = itertools.cycle(range(100))


@pytest.fixture(autouse=True)
def _every_output_is_large(monkeypatch):
    monkeypatch.setattr(checker_module, "_KEPT_BYTES", 0)


class Bench:
    def __init__(self):
        self.poisons, self.most_copies = [], 0
        self._copies = WeakValueDictionary()

    def observe(self, program, most_bytes):
        def run_with(poison):
            data = program.run(poison).view("u1").copy()
            data = self._copies.setdefault(data.tobytes(), data)
            self.poisons.append(poison)
            self.most_copies = max(self.most_copies, len(self._copies))
            return Run({"y": data})

        return observe_runs(run_with, most_bytes)


def program_of(run):
    """`run` gives its output for a poison."""
    return SimpleNamespace(run=run, is_replayable=True, launches=[])


def checker_of(dtype="f4", reference=1.0, check=None):
    wanted = None if check else np.full(SIZE, reference, dtype)
    return Checker(Bench(), {"y": Expectation(Out(SIZE, dtype), Tolerance(rtol=1e-3), wanted, check)})


def ones_with_rounding():
    return np.full(SIZE, 1 + next(LAST_DIGITS) * 1e-6, "f4")


def test_each_poison_runs_once_and_at_most_four_copies_are_held():
    checker = checker_of()
    findings = [checker.examine(program_of(lambda poison: ones_with_rounding())) for _ in range(3)]
    assert [(finding.failure, finding.repeatable) for finding in findings] == [(None, False)] * 3
    assert checker.bench.poisons == [ALL_ONES, ORDINARY, ALL_ONES, HIGH, LOW, ZERO] * 3
    assert checker.bench.most_copies == 4
    assert findings[0].ulps_from_vendor == 0 < findings[1].ulps_from_vendor


@pytest.mark.parametrize("approximations", [(), ("MUFU.EX2",)], ids=["exact", "emulated"])
def test_the_scale_of_the_reference_and_of_the_vendors_output_is_found_once(monkeypatch, approximations):
    observe = Bench.observe
    monkeypatch.setattr(Bench, "observe", lambda *given: replace(observe(*given), approximations=approximations))
    monkeypatch.setattr(tolerance, "scale_of", scale_of := Mock(wraps=tolerance.scale_of))
    checker = checker_of()
    for value in (1.00001, 1.00002, 1.00003):
        assert checker.examine(program_of(lambda poison, value=value: np.full(SIZE, value, "f4"))).failure is None
    assert scale_of.call_count == 2


def test_a_repeatable_output_takes_no_sixth_run():
    checker = checker_of()
    assert checker.examine(program_of(lambda poison: np.ones(SIZE, "f4"))).repeatable
    assert checker.bench.poisons == list(POISONS[:-1])


@pytest.mark.parametrize("harmful", [ORDINARY, HIGH, LOW, ZERO])
def test_any_poison_can_show_a_fault(harmful):
    checker = checker_of()
    finding = checker.examine(program_of(lambda poison: ones_with_rounding() * (2 if poison is harmful else 1)))
    assert finding.failure is Verdict.WRONG
    assert "depends on what it held before" in finding.problems[0]
    assert not checker.vendor_outputs


def test_a_crash_in_the_last_run_is_a_crash():
    def program(poison):
        if poison is ZERO:
            raise DeviceFaultError("an illegal address")
        return ones_with_rounding()

    checker = checker_of()
    assert checker.examine(program_of(program)).failure is Verdict.CRASHED
    assert not checker.vendor_outputs


def test_bytes_that_are_free_to_vary_may_match_all_poisons_but_one():
    checked = []
    checker = checker_of("u1", check=lambda y: checked.append(y[0]) or True)
    finding = checker.examine(program_of(lambda poison: np.full(SIZE, 7 if poison is LOW else poison.byte, "u1")))
    assert finding.failure is None
    assert checked == [0xFF, 0x42, 0x7B, 7, 0]


def test_with_a_check_an_unwritten_element_still_shows():
    checker = checker_of("u1", check=lambda y: True)
    finding = checker.examine(program_of(lambda poison: np.full(SIZE, poison.byte, "u1")))
    assert "element 0 of `y` was never written" in finding.problems[0]


@pytest.mark.parametrize(("copies", "sizes"), [(0, [3, 3, 3, 3]), (1, [4, 4]), (2, [5, 3]), (3, [6])])
def test_an_observation_comes_in_parts_only_under_a_limit(copies, sizes):
    def observe(most_bytes):
        return observe_runs(lambda poison: Run({"y": np.full(SIZE, poison.byte, "u1")}), most_bytes)

    parts = [observe(copies * SIZE)]
    while parts[-1].rest:
        parts.append(parts[-1].rest())
    assert [len(part.poisons) for part in parts] == sizes
    whole = observe(None)
    assert whole.poisons == POISONS
    assert [run[0] for run in whole.outputs["y"]] == [poison.byte for poison in POISONS]
