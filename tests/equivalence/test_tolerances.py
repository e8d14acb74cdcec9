import numpy as np
import pytest
import scipy.special
from ml_dtypes import bfloat16, finfo, float8_e4m3fn, float8_e5m2

from pytest_gpuperf.equivalence.compare import find_mismatch
from pytest_gpuperf.equivalence.distance import least_rtol, max_ulps
from pytest_gpuperf.equivalence.tolerance import FLOAT_TYPES, Bounds, Tolerance

X = np.random.default_rng(0).standard_normal(200_000)
FLOATS = [np.float16, bfloat16, np.float32, np.float64]


def mismatch(actual, expected, before=None, **limits):
    return find_mismatch(actual, Bounds(expected, actual.dtype, Tolerance(**limits), before=before))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize("name", FLOAT_TYPES)
def test_the_table_of_types_is_true(name):
    known = finfo(name)
    assert (FLOAT_TYPES[name].epsilon, FLOAT_TYPES[name].smallest) == (
        float(known.eps),
        float(known.smallest_subnormal),
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_rounding_passes_and_a_real_error_does_not_at_any_scale(dtype, scale):
    expected = X * scale
    actual = expected.astype(dtype)
    assert mismatch(actual, expected) is None
    actual[150_000] += dtype(scale / 4)
    assert mismatch(actual, expected).index == 150_000


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("wrong", [9, np.nan])
def test_a_mask_hides_only_what_is_outside_it(dtype, wrong):
    where = np.arange(X.size) % 100 > 0
    bounds = Bounds(X, np.dtype(dtype), Tolerance(), where)
    actual = np.where(where, X, wrong).astype(dtype)
    assert find_mismatch(actual, bounds) is None
    actual[150_001] = wrong
    found = find_mismatch(actual, bounds)
    assert (found.index, found.count) == (150_001, 1)


def test_a_long_float32_sum_with_cancellation_passes():
    terms = np.random.default_rng(1).standard_normal((8192, 500), dtype=np.float32)
    assert mismatch(terms.cumsum(0)[-1], terms.sum(0, dtype="f8")) is None


def test_dropped_low_bits_and_tiny_outputs_set_to_zero_do_not():
    x = X.astype("f4")
    assert mismatch((x.view("u4") & 0xFFFFE000).view("f4"), x)
    assert mismatch(np.zeros_like(x), x * 1e-9)


def test_a_few_huge_values_hide_no_error_in_the_rest():
    expected = np.where(np.arange(X.size) % 10 == 0, 1e30, X)
    assert mismatch(np.where(expected < 1e29, 0, expected).astype("f4"), expected)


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
    assert (mismatch(np.array([actual]), np.array([expected])) is None) == agree


def test_given_tolerances_replace_the_defaults():
    actual, expected = np.float32([1, 100.5]), np.float32([1, 100])
    assert mismatch(actual, expected, rtol=0, atol=0.5) is None
    assert mismatch(actual, expected, rtol=0.004, atol=0).allowed == pytest.approx(0.4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ulps_count_the_values_between(dtype):
    one = np.array([1, -1], dtype)
    assert max_ulps(one, one) == 0
    assert max_ulps(one, np.nextafter(np.nextafter(one, dtype(2)), dtype(2))) == 2


def test_the_least_rtol_is_the_one_that_just_passes_also_near_zero():
    actual = (X + 1e-6).astype("f4")
    least = least_rtol(actual, Bounds(X, actual.dtype, Tolerance()))
    assert max_ulps(actual, X.astype("f4")) > 10_000
    assert least == pytest.approx(1e-6, rel=0.2)
    assert mismatch(actual, X, rtol=1.01 * least) is None
    assert mismatch(actual, X, rtol=0.99 * least)


@pytest.mark.parametrize("dtype", [float8_e4m3fn, float8_e5m2])
def test_fp8_may_be_one_step_off_and_no_more(dtype):
    expected = (16 + 40 * np.abs(X)).astype(dtype)
    assert mismatch((expected.view("u1") + 1).view(dtype), expected.astype("f8")) is None
    assert mismatch((expected.view("u1") + 3).view(dtype), expected.astype("f8")).count == X.size


SCORES = normal(256, 256)
SCATTERED = np.random.default_rng(1).random(SCORES.shape)
ROWS, COLUMNS = np.indices(SCORES.shape)
IS_SMALL = {
    "causal mask": (np.where(ROWS >= COLUMNS, SCORES, -1e9), ROWS >= COLUMNS),
    "scattered mask": (np.where(SCATTERED < 0.5, SCORES, -1e4), SCATTERED < 0.5),
    "nearly all masked": (np.where(SCATTERED < 0.002, SCORES, -3e38), SCATTERED < 0.002),
    "added mask": (SCORES - 1e4 * (SCATTERED > 0.3), SCATTERED <= 0.3),
    "two added masks": (SCORES - 1e9 * (SCATTERED > 0.3) - 1e9 * (SCATTERED > 0.6), SCATTERED <= 0.3),
    "large rows": (SCORES * np.where(ROWS % 2, 1e6, 1), ROWS % 2 == 0),
    "large columns": (SCORES * np.where(COLUMNS % 8, 1e9, 1), COLUMNS % 8 == 0),
    "large end of a flat array": ((SCORES * np.where(ROWS > 25, 1e5, 1)).ravel(), (ROWS <= 25).ravel()),
    "graded rows": (SCORES * np.logspace(-1, 9, 256)[:, None], ROWS < 40),
}


@pytest.mark.parametrize("case", IS_SMALL)
def test_large_values_set_no_tolerance_for_the_rest(case):
    expected, is_small = IS_SMALL[case]
    assert mismatch(expected.astype("f4"), expected) is None
    assert mismatch(np.where(is_small, 1.002 * expected, expected).astype("f4"), expected)


def product(a, b):
    a, b = a.astype("f4"), b.astype("f4")
    return a @ b, a.astype("f8") @ b


def gelu_by_tanh(x):
    def gelu(x):
        return x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))

    return gelu(x.astype("f4")), gelu(x.astype("f4").astype("f8"))


def outer_product_of_sums():
    sums, weights = product(normal(4096, 512), normal(512, seed=1)), normal(64, seed=2).astype("f4")
    return [np.outer(each, weights) for each in sums]


def through_fft(image):
    return [np.fft.irfft2(np.fft.rfft2(image.astype(dtype))) for dtype in ("f4", "f8")]


def sigmoid_by_tanh(x):
    return (1 + np.tanh(x.astype("f4") / 2)) / 2, scipy.special.expit(x.astype("f4").astype("f8"))


def both(function, x, **options):
    return function(x.astype("f4"), **options), function(x.astype("f4").astype("f8"), **options)


CANCELS = {
    "product": lambda: product(normal(256, 2048), normal(2048, 256, seed=1)),
    "rows of two sizes": lambda: product(SCORES * np.where(ROWS % 2, 1e6, 1), normal(256, 100, seed=1)),
    "triangle": lambda: [np.tril(each) for each in product(SCORES, normal(256, 256, seed=1))],
    "outer product of sums": outer_product_of_sums,
    "gelu on a sweep": lambda: gelu_by_tanh(np.linspace(-8, 8, 100_000)),
    "gelu on a sweep in rows": lambda: gelu_by_tanh(np.linspace(-6, 6, 65536).reshape(256, 256)),
    "gelu on wide draws": lambda: gelu_by_tanh(3 * SCORES),
    "saturated sigmoid": lambda: sigmoid_by_tanh(10 * SCORES),
    "gelu with a bias for each column": lambda: gelu_by_tanh(SCORES + 4 * normal(256, seed=1)),
    "log-softmax where one class leads": lambda: both(scipy.special.log_softmax, SCORES + 16 * (COLUMNS == 0), axis=1),
    "elu on small rows": lambda: both(lambda x: np.exp(x) - 1, SCORES * np.where(ROWS % 2, 1, 1e-5)),
    "running sums that end at zero": lambda: both(np.cumsum, SCORES[:, :8] - SCORES[:, :8].mean(1)[:, None], axis=1),
    "a stop band": lambda: both(lambda x: np.fft.rfft(x).real, np.fft.irfft(SCORES[:, :64] * 100, 256)),
    "black and white image": lambda: through_fft(255.0 * (ROWS > 100) * (SCATTERED < 0.9)),
}


@pytest.mark.parametrize(("small", "fields"), [(1, 2), (1, 3), (2, 7), (16, 128), (20, 100)])
@pytest.mark.parametrize("records", [64, 5000])
def test_small_fields_of_a_flat_array_are_judged_by_their_own_scale(small, fields, records):
    is_small = np.arange(records * fields) % fields < small
    expected = normal(is_small.size) * np.where(is_small, 1, 1e4)
    assert mismatch(expected.astype("f4"), expected) is None
    assert mismatch((expected * np.where(is_small, 1.05, 1)).astype("f4"), expected).is_in_small_region


@pytest.mark.parametrize("case", CANCELS)
def test_right_results_that_cancel_in_places_pass(case):
    assert mismatch(*CANCELS[case]()) is None


@pytest.mark.parametrize(("dtype", "step"), [("f8", 1e-12), ("f4", 2e-5), ("f4", 2e-6), ("f2", 1e-3), (bfloat16, 1e-3)])
@pytest.mark.parametrize("taken", [0, -1, 0.5, 2])
def test_an_update_in_place_is_judged_by_its_size(dtype, step, taken):
    before, change = X.astype(dtype), step * np.sign(normal(X.size, seed=1))
    expected = before.astype("f8") + change
    assert mismatch(expected.astype(dtype), expected, before) is None
    wrong = (before.astype("f8") + taken * change).astype(dtype)
    assert mismatch(wrong, expected, before).before is not None
    rtol = FLOAT_TYPES[wrong.dtype.name].rtol
    assert mismatch(wrong, expected, before, rtol=0.9 * rtol)
    assert mismatch(wrong, expected, before, rtol=1.1 * rtol) is None


def test_an_update_in_many_small_steps_passes():
    before = X.astype("f4")
    actual, expected = before.copy(), before.astype("f8")
    for _ in range(100):
        actual -= np.float32(1e-5) * actual
        expected -= 1e-5 * expected
    assert mismatch(actual, expected, before) is None


def test_a_stencil_that_rounds_in_every_step_passes():
    before = (300 + np.sin(np.linspace(0, 2 * np.pi, 256))).astype("f4")
    actual, expected = before, before.astype("f8")
    for _ in range(100):
        actual, expected = (0.8 * u + 0.1 * np.roll(u, 1) + 0.1 * np.roll(u, -1) for u in (actual, expected))
    assert mismatch(actual, expected, before) is None


def test_a_step_left_out_shows_where_all_weights_are_one():
    ones = np.ones(1000, "f4")
    assert mismatch(ones, ones - 1e-5 * np.sign(X[:1000]), ones)


def test_a_round_trip_in_place_passes():
    actual, expected = through_fft(SCORES.astype("f4"))
    assert mismatch(actual, expected, SCORES.astype("f4")) is None
