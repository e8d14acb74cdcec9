import json
import subprocess
import sys

import pytest
from support import REPOSITORY

from pytest_gpuperf.baselines.store import Store

STORE = Store(REPOSITORY / "baselines")


def test_each_shipped_hardware_has_every_kernel_under_both_pipelines():
    found = {name: {} for name in ("h100-80gb-hbm3-132sm", "h200-132sm", "no-gpu-sm_90")}
    for path, baseline in STORE.readable(STORE.paths()):
        found.get(path.parent.name, {})[baseline.test] = set(baseline.calls[""])
    first, *others = found.values()
    assert len(first) >= 14
    for test, builds in first.items():
        variants = {build for build in builds if "/" in build and "test_fused" in test}
        assert builds - variants == {"vendor", "optimized"}
    needing_torch = [test for test in first if "test_long" in test or "[torch]" in test]
    assert others == [first, {test: builds for test, builds in first.items() if test not in needing_torch}]


@pytest.mark.parametrize("hardware", ["h100-80gb-hbm3-132sm", "h200-132sm"])
def test_the_cards_baselines_match_on_another_machine_and_python(hardware, tmp_path):
    """They were recorded under Python 3.12, with another host compiler and a system-wide toolkit."""
    options = [
        "--gpuperf",
        "--gpuperf-device=cpu",
        f"--gpuperf-against={hardware}",
        f"--gpuperf-json={tmp_path}/r.json",
    ]
    subprocess.run([sys.executable, "-m", "pytest", *options, "kernels", "-m", "not fused"], cwd=REPOSITORY, check=True)
    builds = [build for test in json.loads((tmp_path / "r.json").read_text())["tests"] for build in test["builds"]]
    assert {(build["verdict"], build["fallback"]) for build in builds} == {("unchanged", None)}
    recipes = [build["recipe"] for build in builds if build["recipe"]]
    assert len(recipes) == len(list((REPOSITORY / "baselines" / hardware).glob("recipes/*")))
    assert not any(recipe["outdated"] for recipe in recipes)
