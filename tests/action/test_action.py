import os
import re
import shutil
import subprocess

import pytest
import yaml
from support import REPOSITORY
from support.github import TOKEN, Runner, comments_api, pull_request
from support.project import twice_test

from pytest_gpuperf.action import gate, publish
from pytest_gpuperf.action.fetching import base_of
from pytest_gpuperf.action.workflow import Workflow, annotate
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.revisions.git import Repository

AWKWARD = "$(touch${IFS}pwned)`touch${IFS}pwned`;'\"<b>"
GUIDE_WORKFLOW = re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/guides/ci.md").read_text(), re.S)[1]


@pytest.fixture
def api():
    with comments_api() as server:
        yield server


@pytest.fixture
def runner(tmp_path, api, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return Runner(tmp_path, api)


def workflow_of(runner, event, **inputs):
    runner.receive(event)
    given = {"token": TOKEN, "comment": "true", "name": "gpuperf"} | inputs
    return Workflow(runner.variables | {f"GPUPERF_INPUT_{name.upper()}": value for name, value in given.items()})


def shallow_clone(project, branch, folder):
    project.git("clone", "--depth=1", f"--branch={branch}", project.path.as_uri(), str(folder))
    return folder


def test_a_pull_request_is_gated_against_its_base_and_one_comment_follows_it(project, history, runner, api, tmp_path):
    marked = f"@pytest.mark.parametrize('_', [0], ids=[{AWKWARD!r}])\n"
    leak_check = "import os; assert 'GPUPERF_INPUT_TOKEN' not in os.environ"
    project.tests(marked + twice_test(after=leak_check).strip().replace("(gpuperf)", "(gpuperf, _)"))
    base = history.commit("On main")
    project.git("switch", "-c", AWKWARD)
    project.kernel(22000)
    head = history.commit("Slower")
    workspace = shallow_clone(project, AWKWARD, tmp_path / "workspace")

    runner.receive(pull_request(base, head))
    has_passed, log = runner.run_action(workspace)
    assert not has_passed
    (comment,) = api.comments
    assert f"1 regressed against {base[:8]}" in comment["body"], log
    assert comment["body"].endswith(runner.summary.read_text())
    assert "<svg" in (tmp_path / "gpuperf-reports" / "gpuperf.html").read_text()

    runner.variables["GIT_TEST_ASSUME_DIFFERENT_OWNER"] = "1"  # as in a container
    runner.receive(pull_request(base, head, f"It is needed.\r\n\r\ngpuperf-accept: {AWKWARD}\r\n"))
    has_passed, log = runner.run_action(workspace)
    assert has_passed, log
    (comment,) = api.comments
    assert "## Accepted" in comment["body"]
    assert "aside" not in log
    assert not list(tmp_path.rglob("pwned"))


def test_a_token_that_cannot_comment_fails_nothing(runner, api, capsys):
    assert publish.run(workflow_of(runner, pull_request("a", "b"), token="read-only")) == 0
    assert api.comments == []
    assert re.match(r"::warning .*403.*pull-requests: write", capsys.readouterr().out)
    assert "before it could write a report" in runner.summary.read_text()


def test_each_job_finds_its_own_comment_on_any_page(runner, api):
    api.comments += [{"id": number, "body": "Looks good"} for number in range(150)]
    for name in ("h100", "h200 -->", "h100"):
        publish.run(workflow_of(runner, pull_request("a", "b"), name=name))
        api.comments.append({"id": len(api.comments), "body": f"> {api.comments[150]['body']}"})
    assert sum(comment["body"].startswith("<!-- gpuperf") for comment in api.comments) == 2


@pytest.mark.parametrize(("event", "inputs"), [({"before": "0"}, {}), (pull_request("a", "b"), {"comment": "false"})])
def test_with_no_comment_wanted_there_is_still_a_summary(runner, api, event, inputs):
    publish.run(workflow_of(runner, event, **inputs))
    assert (api.comments, runner.summary.read_text()[:9]) == ([], "# gpuperf")


def test_each_event_has_its_base(project, history, runner, tmp_path):
    first = history.commit("First")
    project.git("switch", "-c", "feature")
    head = history.commit("Feature")
    project.git("switch", "main")
    second = history.commit("Second")
    project.git("switch", "-c", "merged")
    project.git("merge", "--no-ff", "feature", "-m", "Merge")
    clone = shallow_clone(project, "merged", tmp_path / "clone")

    def base(event, **inputs):
        return base_of(workflow_of(runner, event, **inputs), clone)

    assert base(pull_request(first, head)) == second
    assert base(pull_request(first, "the merge itself")) == first
    assert base({"merge_group": {"base_sha": first}}) == first
    assert base({"before": first, "repository": {"default_branch": "main"}}) == first
    assert base({"before": "0" * 40, "repository": {"default_branch": "main"}}) is None
    assert base({"before": first, "repository": {"default_branch": "feature"}}) == head
    assert base({}, base="origin/main") == second
    assert base(pull_request(first, head), base="none") is None
    with pytest.raises(InputError, match="cannot fetch the base, --upload-pack=x"):
        base({}, base="--upload-pack=x")
    with pytest.raises(InputError, match="the base is checked out"):
        base(pull_request(Repository(clone).commit("HEAD"), first))

    runner.variables["GITHUB_EVENT_NAME"] = "pull_request_target"
    assert base(pull_request(first, head)) == second
    for inputs in ({}, {"base": "none"}):
        with pytest.raises(InputError, match="the pull request's code is not checked out"):
            base(pull_request(first, "a commit of a fork"), **inputs)


def test_the_bases_own_commit_of_a_submodule_is_fetched(project, history, runner, tmp_path):
    inner, from_a_folder = tmp_path / "inner", ("-c", "protocol.file.allow=always")
    project.git("init", "-b", "main", str(inner))
    for subject in ("Old", "New"):
        project.git("-C", str(inner), "commit", "--allow-empty", "-m", subject)
    project.git(*from_a_folder, "submodule", "add", inner.as_uri(), "library")
    project.git("-C", "library", "checkout", "HEAD~")
    pinned, base = project.git("-C", "library", "rev-parse", "HEAD").strip(), history.commit("Old library")
    project.git("-C", "library", "checkout", "main")
    head = history.commit("New library")
    clone = shallow_clone(project, "main", tmp_path / "clone")
    project.git("-C", str(clone), *from_a_folder, "submodule", "update", "--init", "--depth=1")
    assert not Repository(clone / "library").has(pinned)
    base_of(workflow_of(runner, pull_request(base, head)), clone)
    assert Repository(clone / "library").has(pinned)


def test_slowdowns_are_accepted_only_by_what_a_reviewer_sees(runner):
    body = "<!--\ngpuperf-accept: *\n-->\nSee gpuperf-accept: x\n - GPUPERF-ACCEPT: `test_a[1]` \ngpuperf-accept:\n"
    body += "```\ngpuperf-accept: test_example\n```"
    workflow = workflow_of(runner, pull_request("a", "b", body), accept="test_b\ntest_c")
    assert gate.accepted_patterns(workflow) == ["test_b", "test_c", "test_a[1]"]


def test_a_message_cannot_start_a_command_of_its_own(capsys):
    annotate("error", "100%\n::add-mask::x")
    assert capsys.readouterr().out == "::error title=gpuperf::100%25%0A::add-mask::x\n"


def test_no_expression_is_pasted_into_a_script_of_the_action():
    steps = yaml.safe_load((REPOSITORY / "action.yml").read_text())["runs"]["steps"]
    assert [step["name"] for step in steps if "${{" in step.get("run", "")] == []


def test_the_guides_workflow_is_short():
    assert len(GUIDE_WORKFLOW.splitlines()) <= 15


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_guides_workflow_and_our_own_pass_actionlint(tmp_path):
    workflows = tmp_path / ".github" / "workflows"
    shutil.copytree(REPOSITORY / ".github", tmp_path / ".github")
    shutil.copy(REPOSITORY / "action.yml", tmp_path)
    (tmp_path / ".git").mkdir()
    (workflows / "guide.yml").write_text(GUIDE_WORKFLOW)
    (workflows / "guide-local.yml").write_text(re.sub(r"\S+/pytest-gpuperf@\S+", "./", GUIDE_WORKFLOW))
    done = subprocess.run(["actionlint"], cwd=tmp_path, env=os.environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
