import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_gpuperf import InOut, Out
from pytest_gpuperf.equivalence import Tolerance, find_mismatch, max_ulps
from pytest_gpuperf.gate.diagnose import diagnose
from pytest_gpuperf.gate.expect import Expectation
from pytest_gpuperf.model.buffers import POISONS

DEFAULT = Tolerance()
X = np.random.default_rng(0).standard_normal(200_000)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_rounding_passes_and_a_real_error_does_not_at_any_scale(dtype, scale):
    expected = X * scale
    actual = expected.astype(dtype)
    assert find_mismatch(actual, expected, DEFAULT) is None
    actual[150_000] += dtype(scale / 4)
    assert find_mismatch(actual, expected, DEFAULT).index == 150_000


def test_a_long_float32_sum_with_cancellation_passes():
    terms = np.random.default_rng(1).standard_normal((8192, 500), dtype=np.float32)
    assert find_mismatch(terms.cumsum(0)[-1], terms.sum(0, dtype="f8"), DEFAULT) is None


def test_dropped_low_bits_and_tiny_outputs_set_to_zero_do_not():
    x = X.astype("f4")
    assert find_mismatch((x.view("u4") & 0xFFFFE000).view("f4"), x, DEFAULT)
    assert find_mismatch(np.zeros_like(x), x * 1e-9, DEFAULT)


def test_a_few_huge_values_hide_no_error_in_the_rest():
    expected = np.where(np.arange(X.size) % 10 == 0, 1e30, X)
    assert find_mismatch(np.where(expected < 1e29, 0, expected).astype("f4"), expected, DEFAULT)


@pytest.mark.parametrize(
    ("actual", "expected", "agree"),
    [
        (np.float32("nan"), np.nan, True),
        (np.float32("nan"), 1.0, False),
        (np.float32(1), np.nan, False),
        (np.float32("inf"), np.inf, True),
        (np.float32(1), np.inf, False),
        (np.float32("-inf"), np.inf, False),
        (np.float16("inf"), 1e6, True),
        (np.int64(2**62), 2**62 + 1, False),
        (np.uint8(255), -1, False),
        (np.int32(3), 3.0, True),
        (np.int32(3), 3.5, False),
    ],
)
def test_special_values(actual, expected, agree):
    assert (find_mismatch(np.array([actual]), np.array([expected]), DEFAULT) is None) == agree


def test_given_tolerances_replace_the_defaults():
    actual, expected = np.float32([1, 100.5]), np.float32([1, 100])
    assert find_mismatch(actual, expected, Tolerance(rtol=0, atol=0.5)) is None
    assert find_mismatch(actual, expected, Tolerance(rtol=0.004, atol=0)).allowed == pytest.approx(0.4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ulps_count_the_values_between(dtype):
    one = np.array([1, -1], dtype)
    assert max_ulps(one, one) == 0
    assert max_ulps(one, np.nextafter(np.nextafter(one, dtype(2)), dtype(2))) == 2


def problems(kernel, output, reference=None):
    """`kernel` writes into each poisoned buffer in turn."""
    runs = [np.full(output.shape, 0, output.dtype) for _ in POISONS]
    for run, poison in zip(runs, POISONS, strict=True):
        run.view("u1")[...] = poison
        kernel(run)
    return " ".join(diagnose("y", runs, Expectation(output, DEFAULT, reference), None).problems)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "u1", "c8"])
def test_unwritten_and_accumulated_outputs_are_told_apart(dtype):
    assert "element (1, 2) of `y" in problems(lambda y: np.put(y, range(5), 1), Out((2, 3), dtype))
    assert "depends on what it held before" in problems(lambda y: np.add(y, 2, out=y), Out(3, dtype))


def test_what_lies_outside_the_mask_is_not_looked_at():
    masked = Out(3, "f4", where=[True, False, True])
    assert not problems(lambda y: np.put(y, [0, 2], 1), masked, np.float32([1, 9, 1]))
    assert "element 2" in problems(lambda y: np.put(y, [0], 1), masked)


def test_results_that_vary_beyond_the_tolerance_are_a_race():
    values = iter([1, 2, 3])
    assert "differs from run to run" in problems(lambda y: y.fill(next(values)), InOut(np.zeros(2, "f4")))
