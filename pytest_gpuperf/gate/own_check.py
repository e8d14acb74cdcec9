"""Runs a function that a test gave with `check=`."""

from collections.abc import Sequence

import numpy as np

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.gate.expect import OwnCheck
from pytest_gpuperf.workload.arrays import Array


def own_check_problems(name: str, runs: Sequence[Array], check: OwnCheck) -> list[str]:
    """Every run must pass."""
    refusals = [refusal for run in runs if (refusal := _refusal(name, run, check))]
    if not refusals:
        return []
    share = "" if len(refusals) == len(runs) else ", though not in every run"
    return [f"`{name}` fails the test's own check{share}: {refusals[0]}"]


def _refusal(name: str, run: Array, check: OwnCheck) -> str | None:
    try:
        answer = check(run.copy())  # which it may sort
    except (AssertionError, IndexError) as error:  # a wrong output, used as indices, can be out of range
        return f"{type(error).__name__}: {str(error).strip()}"
    if not isinstance(answer, bool | np.bool_):
        advice = ", as .all() does" if isinstance(answer, np.ndarray) else ", even after asserts"
        raise InputError(f"the check for `{name}` returned a {type(answer).__name__}: return True or False{advice}")
    return None if answer else "it returned False"
