import itertools
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_gpuperf import InOut, Out
from pytest_gpuperf.equivalence.tolerance import Tolerance
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.gate.blind_spots import blind_spots
from pytest_gpuperf.gate.diagnose import diagnose
from pytest_gpuperf.gate.expect import Expectation
from pytest_gpuperf.model.poisons import POISONS

X = np.random.default_rng(0).standard_normal(10_000)


def problems(kernel, output, reference=None, check=None, **limits):
    """`kernel` writes into each poisoned buffer in turn."""
    runs = [np.full(output.shape, 0, output.dtype) for _ in POISONS]
    for run, poison in zip(runs, POISONS, strict=True):
        poison.fill(run.reshape(-1).view("u1"), output.dtype.name)
        kernel(run)
    return " ".join(diagnose("y", runs, Expectation(output, Tolerance(**limits), reference, check), None).problems)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "u1", "c8"])
def test_unwritten_and_accumulated_outputs_are_told_apart(dtype):
    assert "element (1, 2) of `y" in problems(lambda y: np.put(y, range(5), 1), Out((2, 3), dtype))
    assert "depends on what it held before" in problems(lambda y: np.add(y, 2, out=y), Out(3, dtype))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", bfloat16, "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("keep", [np.fmin, np.fmax])
@pytest.mark.parametrize("near", ["least", "most"])
def test_a_poison_moves_a_minimum_and_a_maximum_of_any_type(dtype, keep, near):
    if np.dtype(dtype).kind in "iu":
        value = int(0.95 * np.iinfo(dtype).max) if near == "most" else int(0.95 * np.iinfo(dtype).min) + 1
    else:
        value = 5e4 if near == "most" else -5e4
    values = np.full(3, value, dtype)
    assert "depends on what it held before" in problems(lambda y: keep(y, values, out=y), Out(3, dtype), values)


@pytest.mark.parametrize("dtype", ["?", "i4", "u4"])
def test_a_poison_moves_a_conjunction(dtype):
    ones = np.ones(3, dtype)
    assert "depends on what it held before" in problems(lambda y: np.bitwise_and(y, ones, out=y), Out(3, dtype), ones)


def test_what_lies_outside_the_mask_is_not_looked_at():
    masked = Out(3, "f4", where=[True, False, True])
    assert not problems(lambda y: np.put(y, [0, 2], 1), masked, np.float32([1, 9, 1]))
    assert "element 2" in problems(lambda y: np.put(y, [0], 1), masked)


def test_results_that_vary_beyond_the_tolerance_are_a_race():
    values = itertools.count(1)
    said = problems(lambda y: y.fill(next(values)), InOut(np.zeros(2, "f4")))
    assert "differs from run to run" in said
    assert "atomics" not in said


def test_a_mask_covers_every_element_of_a_field_that_is_an_array():
    output = Out(2, [("id", "i4"), ("xyz", "f4", 3)], where=[True, False])
    assert not problems(lambda y: y[:1].view("u1").fill(0), output, np.zeros(2, output.dtype))
    assert "(0, 0) of `y.xyz` was never" in problems(lambda y: y["id"].fill(0), output)


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize(("dtype", "rtol"), [("f2", 1e-4), ("f4", 1e-8)])
def test_sums_in_varying_order_are_told_the_tolerance_that_passes(dtype, rtol, has_reference):
    rng = np.random.default_rng(0)
    terms = rng.standard_normal((64, 1024)).astype(dtype)
    reference = terms.sum(0, dtype="f8") if has_reference else None

    def add_in_any_order(y):
        y[:] = sum(rng.permutation(terms), np.zeros(1024, dtype))

    said = problems(add_in_any_order, InOut(terms[0]), reference, rtol=rtol)
    advised = float(re.search(r"atomics .* rtol=(\S+) is a tolerance that passes", said)[1])
    assert not any(problems(add_in_any_order, InOut(terms[0]), reference, rtol=advised) for _ in range(20))
    assert problems(add_in_any_order, InOut(terms[0]), reference, rtol=advised / 10)


def shuffled(y):
    y[:] = np.random.default_rng(int(y.view("u1")[0])).permutation(len(y))


def is_permutation(y):
    y.sort()
    return (y == np.arange(len(y))).all()


def test_a_check_of_ones_own_replaces_the_comparisons():
    assert problems(shuffled, Out(99, "i4"))
    assert not problems(shuffled, Out(99, "i4"), np.zeros(99), is_permutation)


def test_it_sees_every_run_and_leaves_poison_at_work():
    fills = iter([0, 0, 7, 0, 0, 0])
    assert "not in every run" in problems(lambda y: y.fill(next(fills)), Out(1, "i4"), check=is_permutation)
    assert "element 2 of `y` was never" in problems(lambda y: y[:2].fill(0), Out(3, "i4"), check=lambda y: True)


def test_its_failed_assertion_is_shown():
    assert "Mismatched elements" in problems(
        shuffled, Out(9, "i4"), check=lambda y: np.testing.assert_array_equal(y, 0)
    )


@pytest.mark.parametrize("check", [lambda y: None, lambda y: y >= 0, lambda y: y.max()])
def test_it_must_answer_true_or_false(check):
    with pytest.raises(InputError, match="return True or False"):
        problems(shuffled, Out(9, "i4"), check=check)


@pytest.mark.parametrize(
    ("reference", "initial", "limits", "said"),
    [
        (X, None, {}, None),
        (X * (X > 2), None, {}, None),
        (X + 1e-4, X, {}, None),
        (None, None, {}, "only builds were compared"),
        (0 * X, None, {}, "zeros would pass for all of `y`"),
        (X * 1e-6, None, {"atol": 1e-3}, "zeros would pass for all of `y`"),
        (np.where(X > 0, 1, 1e-4), None, {"atol": 1e-3}, r"zeros would pass for about (4[89]|5[012])% of `y`"),
        (X + 1e-4, X, {"rtol": 1e-3}, "the untouched input would pass for all of `y`"),
        (X, X, {}, "the untouched input would pass for all of `y`"),
    ],
)
def test_a_check_that_could_hardly_fail_says_so(reference, initial, limits, said):
    initial = None if initial is None else initial.astype("f4")
    output = Out(X.shape, "f4") if initial is None else InOut(initial)
    notes = list(blind_spots({"y": Expectation(output, Tolerance(**limits), reference, initial=initial)}, {}))
    assert [bool(re.search(said, note)) for note in notes] == ([True] if said else [])
