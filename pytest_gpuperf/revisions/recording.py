"""Has a child store its tests' binaries, and tells why any are missing."""

from collections.abc import Iterable
from pathlib import Path

from pytest_gpuperf.baselines.base import Gap
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.files import write_atomically
from pytest_gpuperf.revisions.child import Result
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.verdicts import Verdict


def copy_files(paths: Iterable[Path], source: Path, target: Path) -> None:
    for path in paths:
        write_atomically(target / path.relative_to(source), path.read_bytes())


def copy_recipes(baselines: Path, folder: Path) -> None:
    """A child that records into `folder` looks for them there."""
    copy_files(Store(baselines).recipe_paths(), baselines, folder)


def _is_within(test: str, node: str) -> bool:
    return node in (test, "", ".") or test.startswith((f"{node}::", f"{node}/"))


def gap_of(test: str, result: Result) -> Gap | None:
    """None if the test was recorded, or does not exist there."""
    calls = [call for call in result.calls if call.id == test]
    if any(call.verdict == Verdict.WRONG for call in calls):
        return Gap("its results are wrong")
    if any(build.withheld for call in calls for build in call.builds):
        return Gap("it was not recorded, as the card was disturbed")
    for node, reason in result.failed.items():
        if _is_within(test, node):
            return Gap(f"it fails:\n{reason}", is_error=True)
    for node, reason in result.skipped.items():
        if _is_within(test, node):
            return Gap(f"it is skipped: {reason}", is_lasting=True)
    return None


def first_error(log: str) -> str:
    """The one line that best says what went wrong."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    return next((line for line in lines if "error" in line.lower() and "while loading" not in line), lines[0])


def gating_pipelines_only(settings: Settings) -> list[str]:
    """The option that leaves out `optimized` where it only advises. With recipes, it gates."""
    if settings.pipelines or Store(settings.baselines).recipe_paths():
        return []
    return ["--gpuperf-pipelines=vendor"]
