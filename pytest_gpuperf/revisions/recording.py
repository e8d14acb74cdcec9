"""Has a child store its tests' binaries, and tells why any are missing."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pytest_gpuperf.baselines.base import NO_SUCH_TEST, MissingBaseline
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.files import write_atomically
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.revisions.child import Result
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.verdicts import Verdict

_IMPORT_OR_SKIP = "could not import"  # how pytest.importorskip starts its reason


def copy_files(paths: Iterable[Path], source: Path, target: Path) -> None:
    for path in paths:
        write_atomically(target / path.relative_to(source), path.read_bytes())


def copy_recipes(baselines: Path, folder: Path) -> None:
    """A child that records into `folder` looks for them there."""
    copy_files(Store(baselines).recipe_paths(), baselines, folder)


def _is_within(test: str, node: str) -> bool:
    return node in (test, "", ".") or test.startswith((f"{node}::", f"{node}/"))


def _reason_for(test: str, reasons: Mapping[str, str]) -> str | None:
    return next((reason for node, reason in reasons.items() if _is_within(test, node)), None)


def why_missing(test: str, result: Result, hardware: Sequence[Hardware], advice: str) -> MissingBaseline | None:
    """None if the test passed, so that all it had to record is there."""
    calls = [call for call in result.calls if call.id == test]
    if any(call.verdict == Verdict.WRONG for call in calls):
        return MissingBaseline("its results are wrong")
    if any(build.withheld for call in calls for build in call.builds):
        return MissingBaseline("it was not recorded, as the card was disturbed")
    if others := {call.hardware for call in calls} - {each.name for each in hardware}:
        return MissingBaseline(f"it ran on other hardware, {min(others)}", is_error=True)
    if failure := _reason_for(test, result.failed):
        return MissingBaseline(f"it fails:\n{failure}\n{advice}", is_error=True)
    if skip := _reason_for(test, result.skipped):
        if skip.startswith(_IMPORT_OR_SKIP):
            return MissingBaseline(f"it is skipped: {skip}\n{advice}", is_error=True, is_lasting=True)
        return MissingBaseline(f"it is skipped: {skip}", is_lasting=True)
    return None if test in result.passed else NO_SUCH_TEST


def same_device_as(result: Result) -> list[str]:
    """The option that keeps a later run from going on without the GPU."""
    return ["--gpuperf-device=gpu"] if any(call.gpu for call in result.calls) else []


def telling_line(log: str) -> str:
    """Of pytest's or a set-up's log, the one line that best says what went wrong."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    return next((line for line in lines if "error" in line.lower() and "while loading" not in line), lines[0])


def gating_pipelines_only(settings: Settings) -> list[str]:
    """The option that leaves out `optimized` where it only advises. With recipes, it gates."""
    if settings.pipelines or Store(settings.baselines).recipe_paths():
        return []
    return ["--gpuperf-pipelines=vendor"]
