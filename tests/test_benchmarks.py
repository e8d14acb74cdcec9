"""The benchmarks measure on a GPU. What they compare can be checked without one."""

import re
import subprocess
import sys
from statistics import median

import numpy as np
import pytest
from mutation.edits import draw, mutants_of
from mutation.suite import SOURCES
from search import TABLES, Table
from support import REPOSITORY
from support.building import builds_of
from workloads import BLOCK, SOURCE, WORKLOADS

from pytest_gpuperf import Kernel, Out
from pytest_gpuperf.toolchain import sass


def test_another_edition_of_a_workload_is_changed_code_with_the_same_instructions(compiler, tmp_path):
    def program(edition):
        arguments = Out(4, "f4"), np.ones(4, "f4"), None, 4
        names = sorted({workload.kernel for workload in WORKLOADS.values()})
        launches = [Kernel(SOURCE, name, defines={"EDITION": edition})(1, BLOCK, arguments) for name in names]
        return builds_of(compiler, launches, pipelines=("vendor",))["vendor"].program

    first, second = program(1), program(2)
    assert not {code.code_hash for code in first.codes} & {code.code_hash for code in second.codes}
    assert sass.listing(first, tmp_path) == sass.listing(second, tmp_path)


def test_mutants_edit_code_and_leave_comments_and_templates_alone():
    source = "template <int N = 1>  // i < 2\nvoid f() { if (i < n) __syncthreads(); }\n"
    assert [mutant.describe(source) for mutant in mutants_of("f.cu", source)] == [
        "f.cu:2: void f() { if (i <= n) __syncthreads(); }",
        "f.cu:2: void f() { if (i < n) ; }",
    ]


def test_a_seed_chooses_distinct_mutants_of_every_file():
    mutants = draw(SOURCES, 300, seed=1)
    assert mutants == draw(SOURCES, 300, seed=1) != draw(SOURCES, 300, seed=2)
    assert len(set(mutants)) == 300
    assert {mutant.file for mutant in mutants} == set(SOURCES)


@pytest.mark.nightly
def test_mutants_are_caught_and_their_originals_pass():
    command = [sys.executable, REPOSITORY / "benchmarks" / "mutants.py", "--mutants=40", "--input-seeds=1"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"^\| all .* (\S+)% ", output, re.MULTILINE)[1]) >= 85
    assert output.endswith("Unmutated: 18 passed\n")


def table_case(path):
    """The matrix product's space takes four times as long as all the others together."""
    marks = [pytest.mark.nightly] if path.stem == "matmul" else []
    return pytest.param(path, marks=marks, id=path.stem)


@pytest.mark.parametrize("path", [table_case(path) for path in TABLES])
def test_the_search_needs_at_most_half_the_trials_of_a_random_one(path):
    table, seeds = Table(path), range(50)
    assert median(map(table.learner, seeds)) <= median(map(table.random, seeds)) / 2


@pytest.mark.parametrize(
    "script",
    [
        "build_time",
        "captured",
        "cost_model",
        "fused",
        "layouts",
        "mutants",
        "peers",
        "restructuring",
        "scale",
        "search",
        "shipped",
        "spaces",
        "speedups",
        "subjects",
        "trust",
        "tuned",
    ],
)
def test_each_script_starts(script):
    command = [sys.executable, REPOSITORY / "benchmarks" / f"{script}.py", "--help"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.startswith("usage:")
