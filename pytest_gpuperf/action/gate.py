"""The step that runs pytest."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from pytest_gpuperf.action.fetching import base_of
from pytest_gpuperf.action.workflow import TOKEN_VARIABLE, Workflow, log_as_text
from pytest_gpuperf.errors import InputError

_ACCEPT_LINE = re.compile(r"^[ \t]*(?:[-*] +)?gpuperf-accept:(.*)$", re.MULTILINE | re.IGNORECASE)
_EXAMPLES = re.compile(r"<!--.*?(-->|\Z)|```.*?(```|\Z)", re.DOTALL)  # as a template may give them


def accepted_patterns(workflow: Workflow) -> list[str]:
    description = (workflow.pull_request or {}).get("body") or ""
    lines = [*workflow.input("accept").splitlines(), *_ACCEPT_LINE.findall(_EXAMPLES.sub("", description))]
    patterns = [line.strip().strip("`") for line in lines]
    return list(filter(None, patterns))


def pytest_arguments(workflow: Workflow, base: str | None) -> list[str]:
    try:
        arguments = ["--gpuperf", *shlex.split(workflow.input("args"))]
    except ValueError as error:
        raise InputError(f"the input `args` cannot be split into words: {error}") from None
    if base:
        arguments.append(f"--gpuperf-base={base}")
    if set_up := workflow.input("setup"):
        arguments.append(f"--gpuperf-base-setup={set_up}")
    arguments += [f"--gpuperf-accept={pattern}" for pattern in accepted_patterns(workflow)]
    return [
        *arguments,
        *(f"--gpuperf-{kind}={workflow.reports / f'gpuperf.{kind}'}" for kind in ("md", "html", "json")),
    ]


def run(workflow: Workflow) -> int:
    shutil.rmtree(workflow.reports, ignore_errors=True)  # those of an earlier use in this job
    arguments = pytest_arguments(workflow, base_of(workflow, Path.cwd()))
    variables = {name: value for name, value in workflow.variables.items() if name != TOKEN_VARIABLE}
    with log_as_text():
        return subprocess.run([sys.executable, "-P", "-m", "pytest", *arguments], env=variables, check=False).returncode
