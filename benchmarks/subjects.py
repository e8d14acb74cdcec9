"""Gates each kind of subject in subject_suite.py: untouched, slowed down and made wrong. Needs a GPU and PyTorch."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tabulate import tabulate

SUITE = Path(__file__).with_name("subject_suite.py")
INI = """[pytest]
gpuperf_pipelines = vendor
gpuperf_capture_callables = false
gpuperf_pipeline_commands =
    own = {nvcc} -cubin -arch={{arch}} -DSTEPS={steps} -DFACTOR={factor} {{flags}} {{source}} -o {{output}}
"""


def verdicts(folder: Path, only: str, flag: str, slowdown: int = 0, factor: int = 2) -> dict[str, str]:
    """By subject, from fresh processes."""
    from pytest_gpuperf.toolchain.nvcc import find_nvcc

    (folder / "pytest.ini").write_text(
        INI.format(nvcc=find_nvcc(None).path, steps=20000 + 1000 * slowdown, factor=factor)
    )
    found = {}
    for options, build in ((["-k", "not own"], "vendor"), (["-k", "own", "--gpuperf-pipelines=vendor,own"], "own")):
        if only and (only == "own_pipeline") != (build == "own"):
            continue
        options += [f"test_subjects.py::test_{only}"] if only else []
        (folder / "report.json").unlink(missing_ok=True)
        command = [sys.executable, "-m", "pytest", flag, "--gpuperf-json=report.json", *options]
        environment = os.environ | {"SLOWDOWN": str(slowdown), "FACTOR": str(factor)}
        subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        for test in json.loads((folder / "report.json").read_text())["tests"]:
            own = next((each for each in test["builds"] if each["name"] == build), test)
            found[test["id"].partition("::test_")[2]] = own["verdict"]
            print(flag, slowdown, factor, test["id"], test["verdict"], *own["notes"][:2], file=sys.stderr)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--untouched", type=int, default=20, help="runs in a row")
    parser.add_argument("--slower", type=int, default=3, help="runs with a slowdown")
    subjects = re.findall(r"^def test_(\w+)", SUITE.read_text(), re.MULTILINE)
    parser.add_argument("--only", default="", choices=subjects, help="one subject")
    arguments = parser.parse_args()
    plan = {"wrong": (1, 0, 3), "slower": (arguments.slower, 1, 2), "untouched": (arguments.untouched, 0, 2)}
    counts: dict[str, dict[str, Counter]] = defaultdict(lambda: defaultdict(Counter))
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(SUITE, Path(name, "test_subjects.py"))
        verdicts(Path(name), arguments.only, "--gpuperf-update")
        for column, (runs, *edit) in plan.items():
            for _ in range(runs):
                for subject, verdict in verdicts(Path(name), arguments.only, "--gpuperf", *edit).items():
                    counts[subject][column][verdict] += 1
    rows = [
        [subject, *(", ".join(f"{count} {verdict}" for verdict, count in seen[column].items()) for column in plan)]
        for subject, seen in counts.items()
    ]
    print(tabulate(rows, ["subject", *plan], "github"))


if __name__ == "__main__":
    main()
