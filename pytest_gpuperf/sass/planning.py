"""The cached routes to a kernel's plan and to its restructured code. The work is done in a process of its own."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from pytest_gpuperf.errors import CompileError, LifterFaultError, LiftError
from pytest_gpuperf.sass.child import in_child
from pytest_gpuperf.sass.plans import Offer, Original, Plan, Restructured
from pytest_gpuperf.sass.routes import LIMIT_S, cache_key, lifting
from pytest_gpuperf.sass.screening import why_not_restructurable
from pytest_gpuperf.toolchain.cache import cached
from pytest_gpuperf.toolchain.tools import leash_of_at_most


def _key(original: Original, offer: Offer | None = None) -> object:
    return cache_key(original.cubin, (replace(original, cubin=b""), offer and offer.name))


def _planned(original: Original, cache_dir: Path) -> bytes:
    """Its choice is built at once, while the nest is at hand."""
    from pytest_gpuperf.sass.restructurer import Restructurer

    try:
        with lifting():
            restructurer = Restructurer(original, cache_dir)
            plan = restructurer.plan()
    except LifterFaultError:
        raise
    except LiftError as error:
        return msgspec.json.encode(Plan(why_not=str(error)))
    if choice := plan.choice:
        with suppress(LiftError), lifting():  # whoever asks for the build gets that error
            cached(cache_dir, _key(original, choice), lambda: msgspec.json.encode(restructurer.build(choice)))
    return msgspec.json.encode(plan)


def _built(original: Original, offer: Offer, cache_dir: Path) -> bytes:
    from pytest_gpuperf.sass.restructurer import Restructurer

    with lifting():
        return msgspec.json.encode(Restructurer(original, cache_dir).build(offer))


def plan_of(original: Original, cache_dir: Path) -> Plan:
    """Raises LiftError if the lifter is not installed."""

    def make() -> bytes:
        if reason := why_not_restructurable(original, cache_dir):
            return msgspec.json.encode(Plan(why_not=reason))
        with leash_of_at_most(LIMIT_S).held():
            return in_child(_planned, original, cache_dir.absolute())

    key = _key(original)
    try:
        return msgspec.json.decode(cached(cache_dir, key, make), type=Plan)
    except (LiftError, CompileError) as error:
        return Plan(why_not=str(error), has_failed=True)


def restructured(original: Original, offer: Offer, cache_dir: Path) -> Restructured:
    """Raises LiftError."""
    data = cached(cache_dir, _key(original, offer), lambda: in_child(_built, original, offer, cache_dir.absolute()))
    return msgspec.json.decode(data, type=Restructured)
