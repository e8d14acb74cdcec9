"""The step that writes the job summary, and keeps one comment on the pull request up to date."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPException
from itertools import count
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from pytest_gpuperf.action.workflow import Workflow, annotate
from pytest_gpuperf.model.hashing import short_hash

_PER_PAGE = 100  # the most that the API gives
_TIMEOUT_S = 30
_HOW_TO_ACCEPT = "\nTo accept a slowdown, add a line `gpuperf-accept: PATTERN` to the pull request's description.\n"
_NO_REPORT = "# gpuperf\n\nThe gate ended before it could write a report. The job's log says why.\n"


@dataclass(frozen=True)
class Comments:
    """Those of a repository's pull requests."""

    url: str
    token: str

    def _ask(self, method: str, path: str, body: str | None = None) -> Any:
        data = None if body is None else json.dumps({"body": body}).encode()
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        request = Request(f"{self.url}/issues/{path}", data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        with urlopen(request, timeout=_TIMEOUT_S) as response:
            return json.load(response)

    def _on(self, number: int) -> Iterator[dict[str, Any]]:
        for page in count(1):
            comments = self._ask("GET", f"{number}/comments?per_page={_PER_PAGE}&page={page}")
            yield from comments
            if len(comments) < _PER_PAGE:
                return

    def keep(self, number: int, marker: str, text: str) -> None:
        """A reply that quotes the comment does not start with its marker."""
        body = f"{marker}\n{text}"
        own = next((comment for comment in self._on(number) if (comment["body"] or "").startswith(marker)), None)
        if own:
            self._ask("PATCH", f"comments/{own['id']}", body)
        else:
            self._ask("POST", f"{number}/comments", body)


def _comment(workflow: Workflow, number: int, text: str) -> None:
    variables = workflow.variables
    comments = Comments(
        f"{variables['GITHUB_API_URL']}/repos/{variables['GITHUB_REPOSITORY']}", workflow.input("token")
    )
    try:
        comments.keep(number, f"<!-- gpuperf {short_hash(workflow.input('name'))} -->", text)
    except (OSError, HTTPException, ValueError) as error:
        annotate(
            "warning",
            f"The report is only in the job summary, as no comment could be written: {error}. "
            "That needs `pull-requests: write`, which a pull request from a fork does not get.",
        )


def run(workflow: Workflow) -> int:
    report = workflow.reports / "gpuperf.md"
    text = report.read_text(encoding="utf-8") if report.exists() else _NO_REPORT
    if workflow.pull_request and "--gpuperf-accept=" in text:
        text += _HOW_TO_ACCEPT
    text += f"\n[The run, with the full report among its artifacts]({workflow.run_url})\n"
    with Path(workflow.variables["GITHUB_STEP_SUMMARY"]).open("a", encoding="utf-8") as summary:
        summary.write(text)
    if workflow.pull_request and workflow.input("comment").lower() == "true":
        _comment(workflow, workflow.pull_request["number"], text)
    return 0
