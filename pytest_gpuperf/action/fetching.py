"""Finds the commit that a workflow's run is to be judged against, and fetches it into a shallow checkout."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_gpuperf.action.workflow import Workflow
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.revisions.checkout import submodules_of
from pytest_gpuperf.revisions.git import Repository, git

NO_BASE = "none"
_FETCH_ADVICE = (
    "Only a branch, a tag or a whole hash can be fetched. For any other revision, check out with fetch-depth: 0."
)


def with_git_settings(variables: Mapping[str, str], settings: Sequence[tuple[str, str]]) -> dict[str, str]:
    """The variables that add these to the ones that git already takes from its environment."""
    first = int(variables.get("GIT_CONFIG_COUNT") or 0)
    added = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings, first):
        added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return added


def base_of(workflow: Workflow, folder: Path) -> str | None:
    """None if the checkout's own baselines are to judge."""
    if workflow.variables.get("GITHUB_EVENT_NAME") == "pull_request_target":
        _require_the_pull_request(workflow, Repository(folder))
    if workflow.input("base") == NO_BASE:
        return None
    repository = Repository(folder)
    base = workflow.input("base") or _of_the_event(workflow, repository)
    if base == NO_BASE:
        return None
    if "..." in base:
        return base
    if not repository.has(base):
        base = _fetch(base, workflow, repository)
    if workflow.pull_request and repository.commit(base) == repository.commit("HEAD"):
        raise InputError("the base is checked out in place of the pull request")
    _fetch_submodules(repository.commit(base), workflow, repository)
    return base


def _require_the_pull_request(workflow: Workflow, repository: Repository) -> None:
    head = workflow.event["pull_request"]["head"]["sha"]
    if head not in (repository.commit("HEAD"), *_parents_of_head(repository)):
        raise InputError("the pull request's code is not checked out, as is the default under pull_request_target")


def _of_the_event(workflow: Workflow, repository: Repository) -> str:
    event = workflow.event
    if pull_request := workflow.pull_request:
        # What is checked out is usually a merge, and the event may name an older commit than it was made on.
        parents = _parents_of_head(repository)
        return str(parents[0] if parents[1:] == [pull_request["head"]["sha"]] else pull_request["base"]["sha"])
    if merge_group := event.get("merge_group"):
        return str(merge_group["base_sha"])
    default_branch = event.get("repository", {}).get("default_branch")
    if default_branch and workflow.variables.get("GITHUB_REF") != f"refs/heads/{default_branch}":
        return f"refs/heads/{default_branch}"
    before = event.get("before", "")
    return str(before) if before.strip("0") else NO_BASE  # zeros for a branch's first push


def _parents_of_head(repository: Repository) -> list[str]:
    """From the commit itself, as a shallow clone hides them from the other commands."""
    header = repository.text("cat-file", "commit", "HEAD").partition("\n\n")[0]
    return re.findall(r"^parent (\w+)$", header, re.MULTILINE)


def _credentials(workflow: Workflow) -> dict[str, str]:
    """For a checkout that kept none. The empty value first drops those that one did keep."""
    if not workflow.input("token"):
        return {}
    key = f"http.{workflow.variables['GITHUB_SERVER_URL']}/.extraheader"
    secret = base64.b64encode(f"x-access-token:{workflow.input('token')}".encode()).decode()
    return with_git_settings(workflow.variables, [(key, ""), (key, f"Authorization: basic {secret}")])


def _fetch_submodules(commit: str, workflow: Workflow, repository: Repository) -> None:
    """A pull request may have moved one on."""
    for submodule, pinned in submodules_of(repository, commit):
        if not submodule.has(pinned):
            _fetch(pinned, workflow, submodule)
        _fetch_submodules(pinned, workflow, submodule)


def _fetch(revision: str, workflow: Workflow, repository: Repository) -> str:
    options = ["--no-tags", "--no-recurse-submodules"]
    if repository.is_shallow:
        options.append("--depth=1")
    name = revision.removeprefix("origin/")
    try:
        git(repository.top, "fetch", *options, "--end-of-options", "origin", name, variables=_credentials(workflow))
    except InputError as error:
        raise InputError(f"cannot fetch the base, {revision}: {error}\n{_FETCH_ADVICE}") from None
    return repository.commit("FETCH_HEAD")
