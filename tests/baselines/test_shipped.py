import pytest

# The kernels' references. pytester would forget them, and they cannot load twice.
from scipy import ndimage, sparse, special  # noqa: F401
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
        variants = {build for build in builds if "/" in build and ("test_fused" in test or "[torch]" in test)}
        assert builds - variants == {"vendor", "optimized"}
    needing_torch = [test for test in first if "test_long" in test or "[torch]" in test]
    assert others == [first, {test: builds for test, builds in first.items() if test not in needing_torch}]


@pytest.mark.parametrize("hardware", [pytest.param("h100-80gb-hbm3-132sm", marks=pytest.mark.nightly), "h200-132sm"])
@pytest.mark.parametrize("numerics", ["unchecked", pytest.param("cpu", marks=pytest.mark.nightly)])
def test_the_cards_baselines_match_on_another_machine_and_python(project, restructuring, request, hardware, numerics):
    """They were recorded under Python 3.12, with another host compiler and a system-wide toolkit.

    Running the kernels takes minutes, and `make gpuperf` already does that, with one card's recipes.
    """
    if numerics == "cpu":
        request.getfixturevalue("cpu")
    kernels = str(REPOSITORY / "kernels")
    run = project.gate(kernels, "-m", "not fused", "--gpuperf-device=cpu", f"--gpuperf-against={hardware}")
    assert run.status == 0, run.output
    builds = [build for test in run.tests for build in test["builds"]]
    assert {(build["verdict"], build["fallback"]) for build in builds} == {("unchanged", None)}
    recipes = [build["recipe"] for build in builds if build["recipe"]]
    assert len(recipes) == len(list((REPOSITORY / "baselines" / hardware).glob("recipes/*")))
    assert not any(recipe["outdated"] for recipe in recipes)
