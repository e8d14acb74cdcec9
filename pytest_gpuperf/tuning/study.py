"""A search's trials: proposed in this process, and kept, once finished, in Optuna's storage for all who share it.

An unfinished trial is never stored, so Ctrl-C or a killed worker leaves nothing to clean up.
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import optuna
from optuna.samplers import BaseSampler
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, Trial, TrialState, create_trial

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.tuning.sampler import ExhaustedError
from pytest_gpuperf.tuning.space import Point, Space
from pytest_gpuperf.workload.tunable import Chosen

_LONGEST_PROBLEM = 1000


@dataclass(frozen=True)
class Result:
    settings: Chosen
    ratio: float  # of its time to the vendor build's; infinite if it failed
    code: str | None = None  # tells its machine code and launches from others'
    outcome: str = "timed"  # or "dropped" early, "repeated" code, or "unbuilt", "wrong" or "crashed"
    problem: str | None = None
    seconds: float = 0.0  # of its worker's time


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _without_passwords(text: str) -> str:
    return re.sub(r"(://[^:/@\s]*:)\S*@", r"\1***@", text)


class Archive:
    """`place` is a database's URL, or the path of a journal file."""

    def __init__(self, place: str | Path, name: str) -> None:
        self._place, self._read = place, set[int]()
        self.shown = _without_passwords(str(place))
        with self._explained():
            if isinstance(place, Path):
                place.parent.mkdir(parents=True, exist_ok=True)
            storage = JournalStorage(JournalFileBackend(str(place))) if isinstance(place, Path) else place
            self._study = optuna.create_study(study_name=name, storage=storage, load_if_exists=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with _quietly():
                yield
        except Exception as error:  # each database's driver has errors of its own
            remedy = "If the file is damaged, delete it" if isinstance(self._place, Path) else "Check the URL"
            raise InputError(
                f"cannot keep the trials in {self.shown}: {_without_passwords(str(error.__cause__ or error))}\n"
                f"{remedy}, or choose another place with --gpuperf-tune-storage."
            ) from None

    def add(self, trial: FrozenTrial) -> None:
        with self._explained():
            self._study.add_trial(trial)

    def news(self) -> list[FrozenTrial]:
        with self._explained():
            finished = self._study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.FAIL))
        unread = [trial for trial in finished if trial.number not in self._read]
        self._read.update(trial.number for trial in unread)
        return unread


class Study:
    def __init__(self, space: Space, sampler: BaseSampler, archive: Archive | None = None) -> None:
        self._space, self._archive = space, archive
        with _quietly():
            self._own = optuna.create_study(sampler=sampler)
        self._pending: dict[Point, Trial] = {}
        self.results: dict[Point, Result] = {}
        self.catch_up()

    def catch_up(self) -> None:
        """With earlier runs, and with other workers. Their `where` may have allowed more."""
        for trial in self._archive.news() if self._archive else ():
            point = self._space.point(trial.params)
            if point not in self.results and point not in self._pending and self._space.allows(point):
                ratio = math.inf if trial.value is None else trial.value
                facts = {name: trial.user_attrs[name] for name in ("code", "outcome", "problem", "seconds")}
                self.results[point] = Result(self._space.settings(point), ratio, **facts)
                self._own.add_trial(trial)

    def suggest(self, settings: Chosen) -> None:
        """It is proposed before anything that the sampler chooses, unless it has been tried."""
        if (point := self._space.point(settings)) not in self.results:
            self._own.enqueue_trial(self._space.params(point), skip_if_exists=True)

    def propose(self) -> Chosen | None:
        """None once nothing is left."""
        try:
            trial = self._own.ask(self._space.distributions)
        except ExhaustedError:
            return None
        point = self._space.point(trial.params)
        self._pending[point] = trial
        return self._space.settings(point)

    def record(self, result: Result) -> None:
        point = self._space.point(result.settings)
        self.results[point] = result
        state, value = (TrialState.FAIL, None) if result.problem else (TrialState.COMPLETE, result.ratio)
        with _quietly():
            self._own.tell(self._pending.pop(point), value, state)
        if self._archive:
            problem = result.problem and result.problem[:_LONGEST_PROBLEM]
            facts = {"code": result.code, "outcome": result.outcome, "problem": problem, "seconds": result.seconds}
            params, distributions = self._space.params(point), self._space.distributions
            self._archive.add(
                create_trial(state=state, value=value, params=params, distributions=distributions, user_attrs=facts)
            )
