"""`gpuperf show`."""

import argparse
from itertools import groupby

from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.cli.output import say, say_table, with_progress
from pytest_gpuperf.cli.stored import Place, Selection, Stored, in_order
from pytest_gpuperf.errors import InputError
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
            "time": f"{stored.time} ({spread}; {entry.cache} cache; method {timing.method})",
            "recorded with": ", ".join(f"{name} {value}" for name, value in sorted(timing.environment.items())),
        }
        if timing.busy_us is not None:
            timed["the GPU's work"] = f"{timing.busy_us:.1f} us"
        if reference := timing.reference_build:
            timed["ratio"] = f"{reference.ratio:.4g} times as long as {reference.build}"
    arrays = ", ".join(f"{buffer.name} ({buffer.role} {buffer.layout})" for buffer in program.buffers)
    code = {"code_hash": program.code_hash} if program.code_hash else {}
    return {**timed, **code, **facts(program, entry.toolkit, stored.arch), "arrays": arrays}


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    store, selection = Store(settings.baselines), Selection.of(arguments, settings.root)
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
                say(*(f"  {line}" for line in sass.listing(builds[place].entry.program, settings.cache_dir)))
            say("")
    return int(selection.saw_damage)
