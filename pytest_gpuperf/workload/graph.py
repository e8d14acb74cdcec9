"""Launches that are replayed as one CUDA graph."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.workload.function import Invocation
from pytest_gpuperf.workload.kernel import Launch, launch_list

__tracebackhide__ = True  # as in kernel.py


def as_graph(launches: Launch | Sequence[Launch]) -> list[Launch]:
    """The same launches, to be captured once and replayed as one CUDA graph."""
    if isinstance(launches, Invocation):
        raise InputError(
            "as_graph() takes launches, not a callable: capture its graph yourself, and pass what replays it"
        )
    given = launch_list(launches, "the argument of as_graph()")
    marked = {launch: replace(launch, in_graph=True) for launch in given}
    return [marked[launch] for launch in given]
