"""Plants faults in the kernels of `kernels/`, and counts those that the default checks catch. It needs no GPU."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from mutation import suite
from mutation.edits import RULES, draw
from tabulate import tabulate

CAUGHT, ONLY_BITS, NEEDS_OTHER_INPUT = "caught", "missed: only bits differ", "missed: needs other input"
NO_CHANGE, NOT_COMPILED, NOT_RUN = "no change found", "does not compile", "not run"
OUTCOMES = CAUGHT, NEEDS_OTHER_INPUT, ONLY_BITS, NO_CHANGE, NOT_COMPILED, NOT_RUN


def run_suite(arguments):
    """The reports of each test's calls, by the test's name."""
    choices = {
        "MUTANTS": arguments.mutants,
        "MUTANTS_SEED": arguments.seed,
        "INPUT_SEEDS": arguments.input_seeds,
        "PLAIN_INPUTS": arguments.plain,
    }
    environment = os.environ | {name: str(choice) for name, choice in choices.items()}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = ["--gpuperf-pipelines=vendor", "--gpuperf-timeout=3", f"--gpuperf-json={report}"]
        command = [sys.executable, "-m", "pytest", suite.__file__, "-n", arguments.jobs, *options]
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL)
        calls = defaultdict(list)
        for call in json.loads(report.read_text())["tests"]:
            calls[call["id"].partition("::")[2]].append(call)
    return calls


def outcome_of(calls):
    builds = [build for call in calls for build in call["builds"]]
    last = calls[-1]
    if last["verdict"] not in ("wrong", "crashed"):
        return NO_CHANGE if last["verdict"] == "passed" and all(build["checked_on"] for build in builds) else NOT_RUN
    if last["name"].startswith(suite.CHECK):
        return CAUGHT if builds[-1]["code_hash"] else NOT_COMPILED
    if last["name"].startswith(suite.ORIGINAL):
        sys.exit(f"an unmutated kernel failed: {last}")
    return ONLY_BITS if last["name"].startswith(suite.BITS) else NEEDS_OTHER_INPUT


def row(label, outcomes):
    counts = Counter(outcomes)
    changing = counts[CAUGHT] + counts[NEEDS_OTHER_INPUT] + counts[ONLY_BITS]
    share = f"{counts[CAUGHT] / changing:.1%}" if changing else ""
    return [label, len(outcomes), *(counts[outcome] for outcome in OUTCOMES), share]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mutants", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0, help="chooses the mutants")
    parser.add_argument("--input-seeds", type=int, default=20, help="for each unmutated kernel")
    parser.add_argument("--plain", action="store_true", help="standard normal inputs, and a mask on the stencil")
    parser.add_argument("--jobs", default="auto")
    arguments = parser.parse_args()

    calls, by_kind = run_suite(arguments), {kind: [] for kind in RULES}
    for number, mutant in enumerate(draw(suite.SOURCES, arguments.mutants, arguments.seed)):
        its_calls = calls[f"test_mutant[{number}]"]
        outcome = outcome_of(its_calls)
        by_kind[mutant.kind].append(outcome)
        if outcome not in (CAUGHT, NOT_COMPILED):
            print(f"{outcome}: {mutant.kind}: {mutant.describe(suite.SOURCES[mutant.file])}")
    rows = [row(kind, outcomes) for kind, outcomes in by_kind.items()]
    rows.append(row("all", [outcome for outcomes in by_kind.values() for outcome in outcomes]))
    print(f"\n{tabulate(rows, ['kind', 'mutants', *OUTCOMES, 'share caught'], 'github')}\n")
    originals = Counter(its[0]["verdict"] for test, its in calls.items() if test.startswith("test_original"))
    print("Unmutated:", ", ".join(f"{count} {verdict}" for verdict, count in originals.items()))


if __name__ == "__main__":
    main()
