"""Has a child store its tests' binaries, and tells why any are missing."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pytest_gpuperf.baselines.base import NO_SUCH_TEST, MissingBaseline
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.files import write_atomically
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.revisions.child import ChildResult
from pytest_gpuperf.verdicts import Verdict, split_id

_IMPORT_OR_SKIP = "could not import"  # how pytest.importorskip starts its reason
_NO_PARAMETERS = "NOTSET"  # in the id of the test that pytest puts in the place of an empty list of them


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


def why_missing(
    test: str, result: ChildResult, hardware: Sequence[Hardware], advice: str, *, is_unedited: bool
) -> MissingBaseline | None:
    """None if the test passed, so that all it had to record is there. `is_unedited` is said of its file."""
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
    if test in result.passed:
        return None
    if is_unedited and not _has_any_case(test, result.collected):  # as when its cases are the files of a build
        return MissingBaseline(f"its file is the same, but gives no case of it.\n{advice}", is_error=True)
    return NO_SUCH_TEST


def _has_any_case(test: str, collected: Iterable[str]) -> bool:
    function = split_id(test)[0]
    return any(split_id(other)[0] == function and _NO_PARAMETERS not in other for other in collected)
