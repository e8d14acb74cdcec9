"""What a step is told, all through its environment, so that no text of a pull request reaches a shell."""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

TOKEN_VARIABLE = "GPUPERF_INPUT_TOKEN"


@dataclass(frozen=True)
class Workflow:
    variables: Mapping[str, str]

    def input(self, name: str) -> str:
        return self.variables.get(f"GPUPERF_INPUT_{name.upper()}", "").strip()

    @cached_property
    def event(self) -> dict[str, Any]:
        event: dict[str, Any] = json.loads(Path(self.variables["GITHUB_EVENT_PATH"]).read_bytes())
        return event

    @property
    def pull_request(self) -> dict[str, Any] | None:
        return self.event.get("pull_request")

    @property
    def reports(self) -> Path:
        """Outside the checkout."""
        return Path(self.variables["RUNNER_TEMP"], "gpuperf-reports")

    @property
    def run_url(self) -> str:
        return "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}".format_map(self.variables)


def annotate(level: str, message: str) -> None:
    one_line = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    print(f"::{level} title=gpuperf::{one_line}", flush=True)


@contextmanager
def log_as_text() -> Iterator[None]:
    """The runner would obey a line of the log that looks like a command, as a test's id may."""
    token = uuid.uuid4().hex
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"::{token}::", flush=True)
