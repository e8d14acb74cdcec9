import json
import shlex

import pytest
from markdown_it import MarkdownIt
from support.project import twice_test

from pytest_gpuperf.report.markdown import as_markdown
from pytest_gpuperf.report.summary import RunReport
from pytest_gpuperf.verdicts import BuildReport, CallReport


def test_the_table_has_every_figure_and_the_last_line_names_the_next_command(project, traces):
    project.tests(twice_test(call="flops=4e8, bytes_moved=2e8"))
    project.gate().says("gpuperf: 1 new. To record the new and the improved: pytest --gpuperf-update=new")
    project.update().says("Next: git add baselines")
    project.kernel(22000)
    run = project.gate("-k", "twice or other", "--gpuperf-md=out/report.md")
    run.says("median", "speed-up", "vs baseline", "registers", "spill bytes", "GB/s", "TFLOP/s")
    last = next(line for line in run.output.splitlines() if line.startswith("gpuperf: 1 regressed"))
    assert shlex.split(last.partition("slowdown: ")[2])[:2] == ["pytest", "--gpuperf-update"]
    assert "-k 'twice or other'" in last
    assert last in (project.path / "out" / "report.md").read_text()
    assert run.build()["gb_per_s"] == pytest.approx(2e8 / 220e3, rel=0.01)
    assert run.build()["tflop_per_s"] == pytest.approx(4e8 / 220e6, rel=0.01)


def test_the_json_report_has_the_documented_fields(project, traces):
    project.gate()
    report = json.loads((project.path / "report.json").read_text())
    (test,) = report["tests"]
    assert (report["format"], test["id"], test["hardware"]) == (1, "test_it.py::test_twice", "trace-1-132sm")
    vendor, optimized = test["builds"]
    assert (vendor["name"], vendor["speedup"], vendor["checked_on"], vendor["fallback"]) == ("vendor", 1, "gpu", None)
    resources = {key: optimized[key] for key in ("code_hash", "registers", "spill_bytes")}
    assert optimized["kernels"] == [{"name": "twice", "share": None, "is_slower": False, **resources}]


def test_users_text_stays_text_in_markdown():
    hostile = r"t.py::t[a|b <img src=x> *c* _d_ `e` [f](g) \| &lt; ~~h~~]"
    build = BuildReport(f"{hostile}/vendor", "wrong", notes=("```\n<script>",))
    markdown = as_markdown(RunReport([CallReport(hostile, None, "h", "wrong", (build,))], True, [], "baselines"))
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert hostile in [child.content for child in inline]
    assert any("<script>" in token.content for token in tokens if token.type == "fence")
