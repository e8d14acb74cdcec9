import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from pytest_gpuperf.report import sweeps
from pytest_gpuperf.report.families import families_of
from pytest_gpuperf.report.formats import as_terminal
from pytest_gpuperf.report.html import as_html
from pytest_gpuperf.report.markdown import as_markdown
from pytest_gpuperf.report.markdown_page import escaped
from pytest_gpuperf.report.notes import causes, notes
from pytest_gpuperf.report.summary import RunReport
from pytest_gpuperf.report.table import table
from pytest_gpuperf.verdicts import BuildReport, CallReport, split_id

SHAPES = """
@pytest.mark.parametrize("n", range(256, 21 * 256, 256))
def test_twice(gpuperf, n):
    x = gpuperf.rng.standard_normal(n, dtype=np.float32)
    gpuperf(Kernel("twice.cu", "twice")(n // 256, 256, (x, Out(n, np.float32), n)), reference=2 * x)
"""


def call(test, verdict="unchanged", ratio=None, *, notes=(), hardware="h", **more):
    has_failed = verdict in ("regressed", "wrong") and not more.get("accepted")
    build = BuildReport("vendor", verdict, failed=has_failed, acceptable=True, ratio=ratio, notes=notes, **more)
    return CallReport(test, None, hardware, verdict, (build,))


def run_of(calls, **more):
    return RunReport(calls, True, [], "baselines", **more)


def test_one_regression_across_twenty_shapes_takes_at_most_forty_lines(project, traces, pytester, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("CI", "true")  # where pytest repeats each failure's whole message
    project.tests(SHAPES)
    project.update()
    project.kernel(22000)
    result = pytester.runpytest_inprocess("--gpuperf", "--junitxml=junit.xml")
    assert len(result.outlines) <= 40, result.stdout.str()
    result.assert_outcomes(failed=20)
    result.stdout.re_match_lines([r"test_it.py::test_twice, 20 cases +vendor .* \+\d+\.\d%, worst .* 20 regressed$"])
    assert result.stdout.str().count("registers: ") == 1
    failures = ElementTree.parse(project.path / "junit.xml").findall(".//failure")
    assert ["registers: " in failure.text for failure in failures] == [True] * 20

    verbose = project.gate("-v", "-k", "256 or 512 or 768")
    assert verbose.output.count("To make this the baseline") >= len(verbose.tests) >= 4
    assert "cases" not in verbose.output


def test_a_failure_of_the_tests_own_is_never_folded_away(project, traces):
    project.tests(SHAPES.replace("    x =", "    assert n != 512, 'my own check'\n    x =").replace("21 *", "7 *"))
    project.kernel(factor=3)
    project.gate().says("my own check", "wrong, as are 4 more", "test_twice, 5 of 5 cases")


def test_a_folded_row_has_the_geometric_mean_and_the_worst_case():
    calls = [
        call("t.py::t[1]", median_us=10, registers=16),
        call("t.py::t[2]", "regressed", 2.0, median_us=100, registers=40),
        call("t.py::t[3]", "regressed", 16.0, median_us=100, registers=32),
        call("t.py::t[4]", "improved", 0.5, median_us=1000, registers=16),
    ]
    (row,) = table(families_of(calls, fold=True)).rows
    change, verdicts = "+100.0%, worst +1500.0% at [3]", "2 regressed, 1 improved, 1 unchanged"
    assert row == ["t.py::t, 4 cases", "vendor", "100.0 us", change, "40", verdicts]
    assert len(table(families_of(calls[:3], fold=True)).rows) == 3


def test_what_needs_action_comes_first_under_what_was_accepted():
    calls = [
        call("t.py::fine"),
        call("t.py::new", "new"),
        call("t.py::accepted", "regressed", 2.0, accepted=True),
        call("t.py::slow", "regressed", 1.1),
        call("t.py::slower", "regressed", 1.5),
        call("t.py::wrong", "wrong"),
    ]
    in_order = ["accepted", "wrong", "slower", "slow", "accepted", "new", "fine"]
    assert re.findall(r"t\.py::(\w+)", "\n".join(as_terminal(run_of(calls)))) == in_order
    assert re.findall(r"t\.py::(\w+)", as_markdown(run_of(calls))) == ["wrong", *in_order]


def test_cases_that_fail_in_different_ways_are_told_apart():
    notes = ["`y` differs, worst at index 3", "`y` differs, worst at index 77", "`x` changed", "`x` changed"]
    calls = [call(f"t.py::t[{index}]", "wrong", notes=(note,)) for index, note in enumerate(notes)]
    assert [cause.headings for cause in causes(families_of(calls, fold=True))] == [
        ["t.py::t, 2 of 4 cases; the worst is [0]"],
        ["t.py::t, 2 of 4 cases"],
    ]


def test_slowdowns_are_told_apart_by_their_kind_and_not_by_their_details():
    notes = [("time: 1 us",), ("mean time: 2 us", "local memory: 0 -> 8"), ("time: 3 us", "peak temporary memory: 9")]
    calls = [call(f"t.py::t[{index}]", "regressed", notes=notes[index % 3]) for index in range(6)]
    assert [len(cause.calls) for cause in causes(families_of(calls, fold=True))] == [4, 2]


@pytest.mark.parametrize("folds", [True, False])
@pytest.mark.parametrize(
    ("name", "more"),
    [
        pytest.param("test_{}", {}, id="plain"),
        pytest.param("test_{}", {"accepted": True}, id="accepted"),
        pytest.param("test[{}]", {}, id="parameters"),
        pytest.param("test_" + "é*&" * 700 + "_{}", {"sass_diff": ("+FADD",) * 2000}, id="long"),
    ],
)
def test_the_markdown_of_a_thousand_tests_fits_a_comment_and_names_the_worst(name, more, folds):
    calls = []
    for index in range(1000):
        ratio, notes = 9.0 if index == 777 else 1.1, (f"time: {index} us\n" * 9,)
        calls.append(
            call(f"t.py::{name.format(index)}", "regressed", ratio, notes=notes, hardware=f"h{index % 3}", **more)
        )
    remarks = [f"remark {index} " * 20 for index in range(1000)]
    markdown = as_markdown(run_of(calls, folds=folds, shows_sass=True, remarks=remarks))
    assert len(markdown.encode()) < 60_000
    assert re.search(r"The worst is .*777.*\+800\.0%", markdown)
    assert re.search(r"^\| .*777", markdown, re.M)
    assert "more notes do not fit here" in markdown
    assert MarkdownIt().parse(markdown)[-1].content.startswith("gpuperf: 1000 regressed")


def test_passing_tests_give_way_to_failing_ones():
    calls = [call(f"t.py::test_{index}", median_us=1.0) for index in range(5000)]
    calls += [call(f"t.py::test_slow_{index}", "regressed", 1.1) for index in range(300)]
    markdown = as_markdown(run_of(calls))
    assert markdown.count("| t.py::test_slow_") == 300
    assert re.search(r"[\d,]+ more rows do not fit here.\n\n</details>", markdown)


@pytest.mark.parametrize("text", ["t[@team]", "t[:tada:]"])
def test_an_id_mentions_nobody_and_draws_no_emoji(text):
    assert escaped(f"t.py::{text}").replace("\N{WORD JOINER}", "|") in (r"t.py::t\[@|team\]", r"t.py::t\[:|tada:\]")


def test_brackets_in_a_path_and_colons_in_a_case_are_not_misread():
    assert split_id("a[1]/t.py::C::t[ns::k[2]]") == ("a[1]/t.py::C::t", "[ns::k[2]]")


@pytest.mark.parametrize(
    ("cases", "swept"),
    [
        ("64 8 512", [("", [8, 64, 512])]),
        ("f16-8 f16-64 f32-8 f32-64", [("f16-*", [8, 64]), ("f32-*", [8, 64])]),
        ("1-8 1-16 1-32", [("1-*", [8, 16, 32])]),
        ("small large", [("", None)]),
        ("0 1 2", [("", None)]),
        ("8-8 16-16 32-32", [("", None)]),
    ],
)
def test_the_swept_parameter_is_found_in_the_ids(cases, swept):
    calls = [call(f"t.py::t[{case}]") for case in cases.split()]
    assert [(sweep.held, sweep.values) for sweep in sweeps.sweeps_of(calls)] == swept


def test_the_html_plots_both_times_against_the_parameter():
    calls = [call(f"t.py::t[{n}]", "regressed", 2.0, median_us=2.0 * n, baseline_samples_us=(n,)) for n in (100, 1, 10)]
    chart = re.search(r'<svg[^>]*"Time against the parameter".*?</svg>', as_html(run_of(calls)))[0]
    dots = {dot[0].text: dot.attrib for dot in ElementTree.fromstring(chart).findall(".//{*}circle")}
    across = [float(dots[f"vendor [{n}]: {2 * n}.00 us"]["cx"]) for n in (1, 10, 100)]
    assert across[2] - across[1] == pytest.approx(across[1] - across[0], abs=0.2) != 0
    assert float(dots["vendor [10]: 20.00 us"]["cy"]) < float(dots["vendor, baseline [10]: 10.00 us"]["cy"])


def test_a_build_that_fell_back_does_not_repeat_the_vendors_cause():
    vendor = BuildReport("vendor", "regressed", failed=True, code_hash="a", notes=("registers: 32 -> 40",))
    builds = vendor, replace(vendor, name="optimized", fallback="no gain")
    assert notes(CallReport("t.py::test_it", None, "h", "regressed", builds)) == [
        "vendor: regressed",
        "  registers: 32 -> 40",
        "optimized: regressed (fell back)",
        "  fell back to the vendor's code: no gain",
    ]
