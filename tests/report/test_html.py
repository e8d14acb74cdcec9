"""The HTML report, in a real browser."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from support.project import twice_test

from pytest_gpuperf.report import charts
from pytest_gpuperf.report.html import as_html
from pytest_gpuperf.report.summary import RunReport
from pytest_gpuperf.verdicts import BuildReport, CallReport, Peaks

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Texts of a chart that lie partly outside it.
CLIPPED = """[...document.querySelectorAll("svg text")].filter(text => {
  const [inner, outer] = [text, text.closest("svg")].map(element => element.getBoundingClientRect());
  return inner.left < outer.left - 1 || inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs a browser: apt install chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def show(browser):
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))

    def load(path):
        page.goto(path.as_uri())
        assert (requests, errors) == ([path.as_uri()], [])
        return page

    yield load
    page.close()


def test_a_regression_is_pictured_in_one_file_that_loads_nothing_else(project, traces, show):
    project.tests(twice_test(call="flops=4e8"), twice_test("test_copy", n=2048, call="bytes_moved=2e8"))
    project.update()
    project.kernel(22000, spoil="__syncthreads();")
    project.gate("--gpuperf-html=my report/index.html")
    page = show(project.path / "my report" / "index.html")
    for name in ("Time against the baseline", "Speed-ups", "A roofline", "Bandwidth"):
        assert page.get_by_role("img", name=name).locator("circle, rect").count() >= 2
    assert "3,000 GB/s" in page.get_by_role("img", name="A roofline").text_content()
    page.get_by_role("link", name="test_copy").click()
    assert page.locator(":target > summary").inner_text() == "test_it.py::test_copy regressed"
    pictures = page.locator(":target").get_by_role("img", name="distribution")
    assert pictures.count() == 2
    stored, today = (pictures.first.locator(f".dashed.{kind}").bounding_box()["x"] for kind in ("stored", "today"))
    assert today > stored + 200
    barrier = page.locator(":target ins", has_text="BAR.SYNC").last
    assert not barrier.is_visible()
    page.locator(":target summary", has_text="machine code of optimized").click()
    assert barrier.is_visible()
    assert page.evaluate(CLIPPED) == []
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_users_text_stays_text(tmp_path, show):
    hostile = "t.py::t[\"'><img src=x onerror=alert(1)></title></svg><script>alert(1)</script>&lt;]"
    times = {
        "median_us": 2.0,
        "samples_us": (2.0,),
        "tflop_per_s": 5e-7,
        "speedup": 1.0,
        "ratio": 1.0,
        "method": hostile,
    }
    build = BuildReport(hostile, "regressed", notes=(hostile,), sass_diff=(f"+{hostile}",), **times)
    call = CallReport(hostile, hostile, hostile, "regressed", (build,), flops=1, array_bytes=1, peaks=Peaks(1, 1, 1, 1))
    (tmp_path / "r.html").write_text(as_html(RunReport([call], True, [hostile], hostile, [hostile])))
    page = show(tmp_path / "r.html")
    assert page.locator("img, script").count() == 0
    assert page.locator("h2").inner_text() == hostile


def test_with_no_gpu_no_time_is_drawn(project, show):
    project.update()
    project.kernel(22000)
    project.tests(twice_test(), "def test_invalid(gpuperf): gpuperf(None)")
    project.gate("--gpuperf-html=r.html")
    page = show(project.path / "r.html")
    assert (page.locator("svg").count(), page.locator("ins").count() > 0) == (0, True)
    assert "No GPU" in page.inner_text("body")


@pytest.mark.parametrize("samples", [[5.0], [5.0] * 24, [5.0, 5.1] * 12 + [2000.0]])
def test_samples_that_are_all_equal_or_far_apart_are_drawn(samples):
    chart = charts.distributions([charts.Series("today", "today", samples)])
    assert "nan" not in chart.replace("faint", "")
    assert ("1 off the chart" in "".join(ElementTree.fromstring(chart).itertext())) == (2000 in samples)


@pytest.mark.gpu
def test_no_kernel_beats_the_measured_peaks(project, gpu):
    project.kernel(0)
    project.tests(twice_test(n=1 << 26, call="bytes_moved=2 * x.nbytes"))
    build = project.gate("--gpuperf-html=r.html").ends("new").build()
    peaks = json.loads((project.path / "report.json").read_text())["tests"][0]["peaks"]
    assert 0.3 < build["gb_per_s"] / peaks["copy_gb_per_s"] < 1.1
    lanes = gpu.hardware.sm_count * 128  # no SM has more
    assert 0.3 < peaks["float32_tflop_per_s"] / (2 * lanes * int(gpu.environment["max_sm_clock_mhz"]) / 1e6) < 1.01
    assert peaks["float64_tflop_per_s"] < peaks["float32_tflop_per_s"]
