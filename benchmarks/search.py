"""Replays searches over the tables that spaces.py measured, with no GPU, and counts the trials that they need."""

import argparse
import json
import math
from collections import deque
from pathlib import Path
from statistics import median

import numpy as np
import optuna
from tabulate import tabulate

from pytest_gpuperf.pipelines.knobs import Knob
from pytest_gpuperf.tuning.sampler import Learner
from pytest_gpuperf.tuning.space import Space
from pytest_gpuperf.tuning.study import Result, Study

TABLES = sorted((Path(__file__).parent / "tables").glob("*.json"))
NEAR = 1.02
MOST_TRIALS = 400


class Table:
    """`ratios` are times over the vendor build's, by point, the last knob varying fastest. A failure is null."""

    def __init__(self, path: Path) -> None:
        data = json.loads(path.read_text())
        self.space = Space([Knob(name, tuple(choices)) for name, choices in data["knobs"].items()])
        self.ratios = np.array([ratio or math.inf for ratio in data["ratios"]]).reshape(self.space.sizes)
        self.is_near = self.ratios <= NEAR * self.ratios.min()

    def random(self, seed: int) -> int:
        """It never repeats a point. Like the others, it starts from the defaults."""
        order = [0, *np.random.default_rng(seed).permutation(range(1, self.ratios.size))]
        return int(self.is_near.flat[order].argmax()) + 1

    def learner(self, seed: int, ahead: int = 1) -> float:
        """`ahead` proposals are being compiled at any time, with their results still unknown."""
        study, building = Study(self.space, Learner(self.space, seed)), deque()
        study.suggest({})
        for trials in range(1, MOST_TRIALS + 1):
            building.extend(study.propose() for _ in range(ahead - len(building)))
            point = self.space.point(settings := building.popleft())
            if self.is_near[point]:
                return trials
            ratio = float(self.ratios[point])
            study.record(Result(settings, ratio, problem="failed" if ratio == math.inf else None))
        return math.inf

    def tpe(self, seed: int) -> float:
        """A point that it proposes again is not counted again."""
        study, seen = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), set()
        study.enqueue_trial(self.space.params(self.space.point({})))
        for _ in range(MOST_TRIALS):
            trial = study.ask(self.space.distributions)
            seen.add(point := self.space.point(trial.params))
            if self.is_near[point]:
                return len(seen)
            study.tell(trial, float(self.ratios[point]))
        return math.inf


def row(path: Path, seeds: int) -> list[str]:
    table = Table(path)
    searches = (table.random, table.tpe, table.learner, lambda seed: table.learner(seed, ahead=16))
    counts = [median(map(search, range(seeds))) for search in searches]
    shown = [f"{count:g}" if count < math.inf else "not found" for count in counts]
    return [path.stem, str(table.ratios.size), str(table.is_near.sum()), *shown, f"{counts[2] / counts[0]:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    seeds = parser.parse_args().seeds
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    headers = ["kernel", "points", "within 2%", "random", "Optuna's TPE", "ours", "ours, 16 ahead", "ours over random"]
    print(tabulate([row(path, seeds) for path in TABLES], headers, "github", disable_numparse=True))
