"""Stored recipes, as the code, the toolkit and the tests change around them."""

import json

import pytest
from support.project import tunable_test

from pytest_gpuperf import cli
from pytest_gpuperf.devices.protocol import Conditions

STEPS = {"STEPS": [20000, 10000]}


@pytest.fixture(autouse=True)
def tuned(project, traces, only_macros):
    project.kernel("STEPS")
    project.tests(tunable_test(STEPS))
    project.tune("--gpuperf-update")


def edit(project, change):
    document = json.loads(project.recipe_path.read_text())
    change(document["recipes"][""])
    project.recipe_path.write_text(json.dumps(document))


def test_a_slowdown_of_the_recipe_alone_fails(project):
    project.kernel("(STEPS == 10000 ? 12000 : STEPS)")
    run = project.gate().ends("regressed", fails=True)
    assert (run.build()["verdict"], run.build("optimized")["verdict"]) == ("unchanged", "regressed")


def test_a_recipe_that_has_become_wrong_fails(project):
    project.kernel("STEPS", "(STEPS == 10000 ? 3 : 2)")
    project.run().ends("wrong", fails=True)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"STEPS": 5}, "it sets STEPS = 5, and the choices are now 20000, 10000"),
        ({"gone.unroll": 4}, "no such setting with today's code and launch"),
        ({"ptxas --gone": True}, "no such setting with this toolkit"),
        ({"ptxas --apply-controls": "gone.acf"}, "gone.acf"),
    ],
)
def test_one_that_no_longer_applies_is_reported_and_kept(project, settings, reason):
    edit(project, lambda recipe: recipe.update(settings=settings))
    before = project.recipe_path.read_bytes()
    run = project.gate().ends("regressed", fails=True)
    run.says("no longer applies", reason, "pytest --gpuperf-tune test_it.py::test_twice")
    assert not run.build("optimized")["recipe"]["is_applied"]
    project.update().says("no longer applies")
    project.gate().ends("unchanged").says("no longer applies")
    assert project.gate("--gpuperf-strict").status == 1
    assert project.recipe_path.read_bytes() == before
    assert project.tune().build("optimized")["recipe"]["is_applied"]


def test_so_is_one_that_no_longer_compiles(project):
    project.kernel("STEPS", spoil='static_assert(STEPS > 10000, "too few");')
    project.gate().says("no longer applies", "too few")


def test_one_from_other_code_or_another_toolkit_still_applies_with_a_note(project):
    assert "still applies" not in project.gate().output
    project.kernel("STEPS + 1")
    project.gate("--gpuperf-strict").ends("passed").says("still applies, but was found for other code")
    edit(project, lambda recipe: recipe["found_for"].update(toolkit="12.9.41"))
    project.gate().says("still applies, but was found with CUDA 12.9.41")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(project, encoding):
    project.recipe_path.write_bytes(project.recipe_path.read_text().replace("\n", "\r\n").encode(encoding))
    project.gate("--gpuperf-strict").ends("unchanged")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda text: "", "it is empty"),
        (lambda text: text[:100], "cannot read the recipe"),
        (lambda text: f"<<<<<<< ours\n{text}=======\n{text}>>>>>>> theirs\n", "conflict"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2"),
        (lambda text: text.replace('"STEPS": 10000', '"STEPS": [1]'), "STEPS is [1]"),
        (lambda text: text.replace('"specialize"', '"vendor"'), "takes no settings"),
    ],
)
def test_a_damaged_file_fails_its_test_and_is_left_alone(project, spoil, reason):
    project.recipe_path.write_text(text := spoil(project.recipe_path.read_text()))
    for mode in ("--gpuperf", "--gpuperf-tune"):
        project.run(mode).ends("invalid", fails=True).says(project.recipe_path.name, reason)
    assert project.recipe_path.read_text() == text


def test_the_doctor_reads_them_too(project, capsys):
    project.recipe_path.write_text("{")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pytest_gpuperf.cli.doctor._open_gpu", lambda *arguments: None)
        assert cli.main(["doctor"]) == 1
    assert "cannot read the recipe" in capsys.readouterr().out


def test_with_no_gpu_a_cards_recipe_is_built_and_gated(project, cpu):
    options = "--gpuperf-device=cpu", "--gpuperf-strict"
    assert project.gate(*options).ends("unchanged").build("optimized")["recipe"]["settings"] == {"STEPS": 10000}
    project.update(options[0])
    project.kernel("(STEPS == 10000 ? 12000 : STEPS)")
    project.gate(*options).ends("untimed", fails=True)


def test_a_renamed_test_keeps_its_recipe_and_a_deleted_ones_is_pruned(project):
    project.tests(tunable_test(STEPS, name="test_renamed"))
    assert project.run("--gpuperf-prune").ends("unchanged").build("optimized")["recipe"]["is_applied"]
    project.update("--gpuperf-prune")
    assert "test_renamed" in project.recipe_path.name
    project.tests(tunable_test(STEPS, name="test_other", n="2048"))
    project.gate().says(f"--gpuperf-prune removes baselines/trace-1-132sm/recipes/{project.recipe_path.name}")
    project.run("--gpuperf-prune")
    assert not list(project.path.glob("baselines/*/recipes/*"))


def test_with_no_gpu_a_renamed_test_keeps_the_cards_recipe_after_an_update(project):
    project.update("--gpuperf-device=cpu")
    project.tests(tunable_test(STEPS, name="test_renamed"))
    project.update("--gpuperf-device=cpu", "--gpuperf-prune")
    assert project.gate("--gpuperf-device=cpu").ends("unchanged").build("optimized")["recipe"]["is_applied"]


def test_a_search_on_a_disturbed_card_leaves_it_alone(project, traces):
    before, quiet = project.recipe_path.read_bytes(), traces.sample
    traces.sample = lambda *arguments: quiet(*arguments) + 50_000
    traces.state = Conditions(("another process is at work",))
    project.run("--gpuperf-tune").says("no recipe was written, as another process is at work")
    assert project.recipe_path.read_bytes() == before


def test_a_search_says_what_it_replaces_and_what_it_could_not_try(project):
    edit(project, lambda recipe: recipe.update(settings={"nvcc --ftz": "true"}))
    project.tune().says("replaces the recipe nvcc --ftz = true", "tried only with --gpuperf-tune-fast-math")
