"""The launches of kernels/test_textbook.py, for benchmarks that run outside pytest."""

import inspect
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_gpuperf import Out

sys.path.insert(0, str(Path(__file__).parents[1] / "kernels"))
import test_textbook
from conftest import activations


class _Collector:
    """Stands in for the fixture."""

    def __init__(self, rng):
        self.rng, self.launches, self.reference = rng, [], None

    def __call__(self, launches, reference=None, **_):
        self.launches = launches if isinstance(launches, list) else [launches]
        self.reference = reference


def call_of(name, rng):
    """What the test gives to the fixture: its `launches` and its `reference`."""
    test, collector = getattr(test_textbook, f"test_{name}"), _Collector(rng)
    fixtures = {"gpuperf": collector, "activations": activations.__wrapped__(collector)}
    test(*(fixtures[parameter] for parameter in inspect.signature(test).parameters))
    return collector


def launches_of(name, rng):
    return call_of(name, rng).launches


def _only(name, rng):
    (launch,) = launches_of(name, rng)
    return launch


def _attention_scores(rng):
    launch = launches_of("attention", rng)[0]
    q, k, scores, *sizes = launch.args
    return replace(launch, args=(q, k, Out(scores.shape, scores.dtype), *sizes))


def _attention_values(rng):
    launch = launches_of("attention", rng)[-1]
    weights, *others = launch.args
    return replace(launch, args=(rng.random(weights.shape, weights.dtype), *others))


NAMES = [name.removeprefix("test_") for name in vars(test_textbook) if name.startswith("test_")]
# Of one kernel each.
LAUNCHES = {name: partial(_only, name) for name in NAMES if name != "attention"}
LAUNCHES |= {"attention_scores": _attention_scores, "attention_values": _attention_values}
