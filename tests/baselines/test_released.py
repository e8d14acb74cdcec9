"""What earlier releases stored, as they stored it. tests/data/README.md says how it was made."""

import json
import shutil

import pytest
from support import DATA

from pytest_gpuperf.baselines import format as baseline_format
from pytest_gpuperf.baselines import recipes

RELEASED = DATA / "released"
BASELINES = sorted(RELEASED.glob("*/baselines/*/*.json"))
RECIPES = sorted(RELEASED.glob("*/baselines/*/recipes/*.json"))


def as_left_by(project, commit):
    project.write("twice.cu", (RELEASED / "twice.cu").read_bytes())
    project.write("test_it.py", (RELEASED / commit / "its_tests.py").read_bytes())
    shutil.copytree(RELEASED / commit / "baselines", project.path / "baselines")


def test_there_is_a_sample_of_each_format():
    assert {json.loads(path.read_text())["format"] for path in BASELINES} == {1, 2}
    assert {json.loads(path.read_text())["format"] for path in RECIPES} == {1}


@pytest.mark.parametrize("path", BASELINES + RECIPES, ids=lambda path: path.name)
def test_a_file_opens_whole_and_is_written_again_byte_for_byte(path):
    module = recipes if path in RECIPES else baseline_format
    assert module.dumps(module.loads(path.read_bytes())) == path.read_bytes()


@pytest.mark.parametrize(
    ("commit", "verdicts"),
    [("f7af1f5", ["unchanged"] * 3), ("5758726", ["unchanged", "passed", "passed", "unchanged"])],
)
def test_the_same_tests_get_the_same_verdicts_and_an_update_takes_their_times_again(project, traces, commit, verdicts):
    as_left_by(project, commit)
    stored = project.baselines
    run = project.gate("--gpuperf-strict")
    assert (run.verdicts, run.status) == (verdicts, 0), run.output
    with_code = [build for test in run.tests for build in test["builds"] if build["code_hash"]]
    assert {build["verdict"] for build in with_code} == {"unchanged"}
    assert project.baselines == stored

    project.update()
    updated = project.baselines
    assert updated.keys() == stored.keys()
    for path, data in updated.items():
        old, new = (baseline_format.loads(each).entries for each in (stored[path], data))
        assert [entry.program.fingerprint for entry in new] == [entry.program.fingerprint for entry in old]
        assert all(entry.timing.is_isolated for entry in new)
    project.update()
    assert project.baselines == updated


def test_a_recipe_builds_the_code_that_it_was_found_for(project, traces):
    as_left_by(project, "5758726")
    recipe = project.gate("-k", "test_tuned").build("optimized")["recipe"]
    assert (recipe["settings"], recipe["is_applied"], recipe["outdated"]) == ({"STEPS": 10000}, True, None)


def test_an_export_is_replaced_by_one_with_the_same_manifest(project, traces):
    as_left_by(project, "5758726")
    released = (RELEASED / "5758726" / "manifest.json").read_bytes()
    manifest = project.write("fast/manifest.json", released)
    project.run("--gpuperf-export=fast", "-k", "test_tuned").says("Exported 1 kernel")
    assert manifest.read_bytes() == released


def test_the_json_report_keeps_its_fields(project, traces, only_macros):
    as_left_by(project, "5758726")
    project.tune("-k", "test_tuned", "--gpuperf-html=report.html")
    released, today = (
        json.loads((folder / "report.json").read_text()) for folder in (RELEASED / "5758726", project.path)
    )

    def fields(report):
        (test,), (search,) = report["tests"], report["tuning"]
        build = test["builds"][1]
        parts = [report, test, test["peaks"], build, build["kernels"][0], build["recipe"], search]
        return {(index, name) for index, part in enumerate(parts) for name in part}

    assert today["format"] == released["format"]
    assert fields(released) <= fields(today)
