"""Says how well the cost model ranks the layouts that benchmarks/layouts.py timed. Needs no GPU.

python benchmarks/cost_model.py table.json          # with the rates that the model has
python benchmarks/cost_model.py table.json --fit    # prints better ones
"""

import argparse
import json
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import msgspec
import numpy as np
from layouts import job_of
from scipy import optimize
from tabulate import tabulate

from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.targets import target_of
from pytest_gpuperf.pipelines.restructure import original_of
from pytest_gpuperf.sass.cost.options import Pricer
from pytest_gpuperf.sass.cost.timing import Card, Rates
from pytest_gpuperf.sass.nest.ops import parallel_of
from pytest_gpuperf.sass.restructure.pipeline import LAYOUTS
from pytest_gpuperf.sass.restructurer import Restructurer
from pytest_gpuperf.sass.routes import lifting

HOPPER = Hardware("Hopper", "sm_90", 132)
_CYCLES_PER_US = 1980
# The weights of the errors in a kernel's overall time, and of a rate's distance from its first guess.
_LEVEL_WEIGHT, _GUESS_WEIGHT = 1.5, 0.4


@dataclass
class Timed:
    """One kernel's layouts."""

    name: str
    vendor_us: float
    names: list
    parts: list
    times_us: np.ndarray


def _still_fits(row, restructurer):
    """The table may be from before a pass was changed."""
    kernel, copies = restructurer.forms.get(tuple(row["form"])), row["settings"].get("copies")
    return kernel is not None and (copies is None or len(copies) == len(parallel_of(kernel).box))


def surveyed(name, rows, cache_dir):
    job, _ = job_of(name, HOPPER, cache_dir)
    kept, parts = [], []
    with lifting():
        restructurer = Restructurer(original_of(job, 0, job.sites[0].kernel), cache_dir)
        for row in rows:
            if "kind" in row and "us" in row and _still_fits(row, restructurer):
                pricer = Pricer(restructurer.forms, tuple(row["form"]), restructurer.card)
                parts.append(pricer.parts(msgspec.convert(row["settings"], LAYOUTS[row["kind"]])))
                kept.append(row)
    return Timed(name, rows[0]["us"], [row["name"] for row in kept], parts, np.array([row["us"] for row in kept]))


def predicted_us(kernel, rates):
    card = Card(HOPPER.sm_count, target_of(HOPPER.arch).sm, rates)
    return np.array([card.cycles(*parts) for parts in kernel.parts]) / _CYCLES_PER_US


def _errors(kernel, rates):
    """What counts is the order within a kernel, and most of all among its fastest layouts."""
    predicted = predicted_us(kernel, rates)
    errors = np.log(predicted / kernel.times_us)
    weights = np.maximum(kernel.times_us.min() / kernel.times_us, predicted.min() / predicted) ** 2
    level = np.average(errors, weights=weights)
    return [*(errors - level) * np.sqrt(weights / weights.sum() * len(errors)), _LEVEL_WEIGHT * level]


def fitted(kernels):
    guesses = asdict(Rates())

    def rates_at(steps):
        return Rates(*(guess * math.exp(step) for guess, step in zip(guesses.values(), steps, strict=True)))

    def residuals(steps):
        rates = rates_at(steps)
        return [*(error for kernel in kernels for error in _errors(kernel, rates)), *_GUESS_WEIGHT * steps]

    found = rates_at(optimize.least_squares(residuals, np.zeros(len(guesses)), loss="soft_l1", f_scale=0.15).x)
    return replace(found, **{name: float(f"{value:.3g}") for name, value in asdict(found).items()})


def report(kernels, rates):
    rows = []
    for kernel in kernels:
        chosen = predicted_us(kernel, rates).argmin()
        speedups = kernel.vendor_us / kernel.times_us
        rows.append([kernel.name, speedups[chosen], speedups.max(), kernel.names[chosen]])
    rows.append(["geometric mean", *(geometric_mean(row[column] for row in rows) for column in (1, 2)), ""])
    return tabulate(rows, ["kernel", "ranked first", "best timed", "the first"], "github", floatfmt=".2f")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    table = json.loads(arguments.table.read_text())["kernels"]
    table = {name: rows for name, rows in table.items() if any("kind" in row for row in rows)}
    with tempfile.TemporaryDirectory() as cache_dir, ProcessPoolExecutor() as pool:
        kernels = list(pool.map(partial(surveyed, cache_dir=Path(cache_dir)), table, table.values()))
    kernels = [kernel for kernel in kernels if kernel.parts]
    rates = fitted(kernels) if arguments.fit else Rates()
    print(f"{report(kernels, rates)}\n\n{rates}")


if __name__ == "__main__":
    main()
