"""One more run, with other values at the same addresses, on a simulated driver."""

import numpy as np
import pytest

from pytest_gpuperf.model.other_values import shrinking_of

HEAD = "from pytest_gpuperf import Function\nfrom support import library\n"
STALE = "`result` stays the same when the inputs get other values at the same addresses"


def write(project, body, call="reference=2 * host"):
    project.tests(
        HEAD,
        f"""
def test_it(gpuperf):
    host = gpuperf.rng.standard_normal(4096, dtype="f4")
    twice, once, nought = library.Kernel(), library.Kernel("once", 100, 1), library.Kernel("nought", 100, 0)
    kept, table = {{}}, library.array(host)
    def keeping(key, x):
        if key not in kept:
            kept[key] = twice(x)
        return kept[key]
    def f(x):
        {body}
    gpuperf(Function(f)(host), {call})
""",
    )


@pytest.mark.parametrize("returned", ["keeping(x.span, x)", "once(keeping(x.span, x))"], ids=["idle", "captured"])
def test_a_result_kept_by_address_is_wrong_with_no_baseline(project, simulated, returned):
    write(project, f"return {returned}")
    project.run("--gpuperf-update").ends("wrong", fails=True).says(STALE, "a run at new addresses gives other results")
    assert not project.baselines


def test_a_result_kept_for_good_is_shown_by_the_stored_binary(project, simulated):
    write(project, "return twice(x)")
    project.update()
    write(project, "return once(keeping('any', x))")
    project.gate().ends("wrong", fails=True).says(STALE, "the stored binary gives other results")


def test_with_no_witness_the_report_says_that_nothing_moved(project, simulated):
    write(project, "return once(keeping('any', x))")
    project.gate().ends("new").says("no output changed when its inputs were made")


def test_an_output_that_does_not_depend_on_the_inputs_passes(project, simulated):
    write(project, "return twice(x), nought(x)", "reference=(2 * host, 0 * host)")
    project.update()
    assert "no output changed" not in project.gate("--gpuperf-strict").ends("unchanged").output


def test_a_number_that_the_host_worked_out_is_not_taken_for_a_kept_result(project, simulated):
    write(project, "return twice(library.array([x.item()]))", "reference=2 * host[:1]")
    assert "no output changed" not in project.gate().ends("new").output


def test_a_witness_that_holds_such_a_number_does_not_convict(project, simulated):
    write(project, "x.item(); return once(x)", "reference=host")
    project.update()
    write(project, "return once(table if x.item() else x)", "reference=host")
    assert "no output changed" not in project.gate().ends("unchanged").output


def test_a_result_whose_shape_depends_on_the_values_passes(project, simulated):
    write(project, "return twice(x.part(0, 4 if x.item() == host[0] else 3)), nought(x)", "reference=(2 * host[:4], 0)")
    project.gate().ends("new")


def test_a_kept_result_is_wrong_beside_a_baseline_with_no_binaries(project, simulated):
    write(project, "return twice(x)")
    simulated.why_not_listening = "a profiler holds CUPTI"
    project.update()
    simulated.why_not_listening = None
    write(project, "return once(keeping(x.span, x))")
    project.gate().ends("wrong", fails=True).says(STALE)


def test_launches_that_were_not_tried_in_the_worker_get_no_other_values(project, simulated):
    write(project, "assert x.item() == host[0] or pytest.exit('other values'); return once(twice(x), stream=7)")
    project.gate().ends("new").says("not captured")


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_value_shrinks_by_about_a_quarter(dtype):
    how = shrinking_of(dtype)
    values = np.array([1, 1.5, -1.75, 96], dtype)
    shrunk = (values.view(f"u{how.width_bytes}") - how.step).view(dtype)
    assert shrunk.astype("f8") / values.astype("f8") == pytest.approx([0.8] * 4, abs=0.08)


def test_only_normal_numbers_shrink():
    how = shrinking_of("complex64")
    assert np.array([how.lowest, how.highest], "u4").view("f4").tolist() == [2.0**-126, np.finfo("f4").max]


@pytest.mark.parametrize("dtype", ["int32", "bool", "float8_e8m0fnu", "struct of 4 bytes (float32 at 0)"])
def test_what_may_be_an_index_or_a_scale_keeps_its_values(dtype):
    assert shrinking_of(dtype) is None
