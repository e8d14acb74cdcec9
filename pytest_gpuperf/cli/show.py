"""`gpuperf show`."""

import argparse
from dataclasses import replace
from itertools import groupby

from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.cli.output import say, say_table, with_progress
from pytest_gpuperf.cli.stored import Place, Selection, Stored, in_order, not_at_hand
from pytest_gpuperf.errors import BaselineError, InputError
from pytest_gpuperf.gate.changes import facts
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.toolchain import sass

_FIGURES = ("median", "registers", "spill bytes")


def _row(place: Place, stored: Stored) -> list[str]:
    return [place.label, place.build, stored.time, *stored.resources, stored.method, stored.entry.toolkit or ""]


def _details(stored: Stored) -> dict[str, str]:
    entry, program = stored.entry, stored.entry.program
    timed = {}
    if timing := entry.timing:
        spread = (
            f"{len(timing.samples_us)} samples, from {min(timing.samples_us):.2f} to {max(timing.samples_us):.2f} us"
        )
        timed = {
            "time": f"{stored.time} ({spread}; {entry.cache} cache; method {timing.how})",
            "recorded with": ", ".join(f"{name} {value}" for name, value in sorted(timing.environment.items())),
        }
        if timing.busy_us is not None:
            timed["the GPU's work"] = f"{timing.busy_us:.1f} us"
    of_callable = {name: value for name, value in stored.callable_facts.items() if value}
    if closed := [code.kernel for code in program.codes if code.is_closed]:
        of_callable["closed library code"] = ", ".join(closed)
    arrays = ", ".join(f"{buffer.name} ({buffer.role} {buffer.layout})" for buffer in program.buffers)
    code = {"code_hash": program.code_hash} if program.code_hash else {}
    return {**timed, **of_callable, **code, **facts(program, entry.toolkit, stored.arch), "arrays": arrays}


def _listing(stored: Stored, settings: Settings) -> list[str]:
    """Raises BaselineError."""
    program = stored.code_of(stored.entry.program.codes)
    at_hand = tuple(launch for launch in program.launches if launch.code.is_at_hand)
    lines = sass.listing(replace(program, steps=at_hand), settings.cache_dir)
    if reason := not_at_hand(program):
        lines.append(f"not listed, as {reason}")
    return lines


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    store = Store(settings.baselines, cache_dir=settings.cache_dir)
    selection = Selection.of(arguments, settings.root)
    paths = (path for path in with_progress(store.paths(), "reading baselines") if selection.takes(store, path))
    builds = selection.builds(store, paths)
    if not builds and not selection.saw_damage:
        advice = "gpuperf show lists what it has" if store.paths() else "Record some with pytest --gpuperf-update"
        raise InputError(f"{store.root} has no baselines{selection}. {advice}.")
    for hardware, places in groupby(in_order(builds), key=lambda place: place.hardware):
        say(f"hardware: {hardware}")
        if not arguments.test and not arguments.sass:
            rows = [_row(place, builds[place]) for place in places]
            say_table(["test", "build", *_FIGURES, "method", "toolkit"], rows, _FIGURES)
            say("")
            continue
        for place in places:
            say(
                f"{place.label}, {place.build}",
                *(f"  {name}: {value}" for name, value in _details(builds[place]).items()),
            )
            if arguments.sass:
                try:
                    say(*(f"  {line}" for line in _listing(builds[place], settings)))
                except BaselineError as error:
                    selection.report(error)
            say("")
    return int(selection.saw_damage)
