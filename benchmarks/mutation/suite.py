"""The tests that `mutants.py` runs. Each ends at its first failure, so the name of its last call tells the outcome."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from mutation.cases import CASES, Inputs
from mutation.edits import draw

KERNELS = Path(__file__).resolve().parents[2] / "kernels"
HEADER = "tuned/warp.cuh"
SOURCES = {file: (KERNELS / file).read_text() for file in [*CASES, HEADER]}
# The scale and the offset of inputs: ordinary, huge, tiny, and far from zero on each side.
RANGES = [(1, 0), (100, 0), (1e-3, 0), (1, -200), (1, 200)]
# Names of calls begin with these.
CHECK, ORIGINAL, OTHER_INPUT, BITS = "check", "original", "other input", "bits"


def pytest_generate_tests(metafunc):
    if "mutant" in metafunc.fixturenames:
        mutants = draw(SOURCES, int(os.environ["MUTANTS"]), int(os.environ["MUTANTS_SEED"]))
        metafunc.parametrize("mutant", mutants, ids=map(str, range(len(mutants))))
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(int(os.environ["INPUT_SEEDS"])))


def inputs(folder, seed=0, shape=0, scale=1, offset=0):
    return Inputs(folder, np.random.default_rng(seed), shape, scale, offset, os.environ["PLAIN_INPUTS"] == "True")


def files_that_use(file):
    if file == HEADER:
        return [user for user in CASES if Path(HEADER).name in SOURCES[user]]
    return [file]


def output_of(gpuperf, launches, name):
    """Whatever it holds."""
    kept = []

    def keep(output):
        kept.append(output.copy())
        return True

    gpuperf(launches, name=name, check=keep)
    return kept[0]


def has_bits_of(original):
    return lambda output: output.tobytes() == original.tobytes()


@pytest.mark.parametrize("file", CASES)
def test_original(gpuperf, file, seed):
    launches, expected = CASES[file](inputs(KERNELS, seed))
    gpuperf(launches, **expected)


def test_mutant(gpuperf, mutant, tmp_path):
    folder = shutil.copytree(KERNELS, tmp_path / "kernels")
    (folder / mutant.file).write_text(mutant.applied_to(SOURCES[mutant.file]))
    files = files_that_use(mutant.file)
    for file in files:
        launches, expected = CASES[file](inputs(folder))
        gpuperf(launches, name=f"{CHECK} {file}", **expected)

    # It has survived. Does it change a result on any input: beyond the tolerance, or else in any bit?
    probes = {}
    for shape, (scale, offset), file in itertools.product((0, 1), RANGES, files):
        probe = f"{file}, shape {shape}, times {scale}, plus {offset}"
        launches, _ = CASES[file](inputs(KERNELS, shape=shape, scale=scale, offset=offset))
        original = output_of(gpuperf, launches, f"{ORIGINAL} {probe}")
        launches, expected = CASES[file](inputs(folder, shape=shape, scale=scale, offset=offset))
        gpuperf(launches, name=f"{OTHER_INPUT} {probe}", **expected | {"reference": original})
        probes[probe] = launches, original
    for probe, (launches, original) in probes.items():
        gpuperf(launches, name=f"{BITS} {probe}", check=has_bits_of(original))
